// Builds a one-layer engine from weights in memory, and runs it.
#include <iostream>
#include <opweld/opweld.hpp>

using namespace opweld;

int main() try {
  const Weights weights{{{"dense.weight", Tensor::of<float>({2, 2}, {1, 1, -1, 0})}}};
  const auto define = [](Graph& graph) {
    const Value x = graph.input("x", f32, {{"batch", 1, 8, 64}, 2});
    const Value sums = graph.call("linear", {x, graph.weight("dense.weight", {2, 2})});
    graph.output("y", graph.call("relu", {sums}));
  };
  const Engine engine = open_engine(define, weights);
  const Tensor y = engine.run({{"x", Tensor::of<float>({2, 2}, {1, 2, 3, 4})}}).at("y");

  std::cout << to_string(y) << ':';
  for (const float value : y.to_vector<float>()) std::cout << ' ' << value;
  std::cout << '\n';
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
