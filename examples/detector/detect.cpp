// usage: detect ENGINE IMAGES.npy
// Prints the best class of the first queries, with its logit and box. It links no Python or
// PyTorch.
#include <algorithm>
#include <iostream>
#include <opweld/opweld.hpp>

int main(int count, char** arguments) try {
  if (count != 3) throw opweld::Error("usage: detect ENGINE IMAGES.npy");
  const opweld::Engine engine = opweld::open_engine(arguments[1]);
  const opweld::Tensors found = engine.run({{"images", opweld::read_npy(arguments[2])}});

  const std::vector<float> logits = found.at("logits").to_vector<float>();
  const std::vector<float> boxes = found.at("boxes").to_vector<float>();
  const std::int64_t classes = found.at("logits").shape().back();
  for (int query = 0; query < 5; ++query) {
    const auto first = logits.begin() + query * classes;
    const auto best = std::max_element(first, first + classes);
    std::cout << best - first << ' ' << *best;
    for (int i = 0; i < 4; ++i) std::cout << ' ' << boxes[4 * query + i];
    std::cout << '\n';
  }
} catch (const opweld::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
