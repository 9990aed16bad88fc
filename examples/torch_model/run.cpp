// Runs block.engine on x.npy, and prints the first element of the result. It links no Python.
#include <cstdio>
#include <opweld/opweld.hpp>

int main() try {
  const opweld::Engine engine = opweld::open_engine("block.engine");
  const opweld::Tensors outputs = engine.run({{"x", opweld::read_npy("x.npy")}});
  std::printf("%.4f\n", outputs.at("output").to_vector<float>()[0]);
} catch (const opweld::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
