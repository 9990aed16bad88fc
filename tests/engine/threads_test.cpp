// These also run alone, under ThreadSanitizer.
#include <future>

#include "support/layers.hpp"

namespace opweld::test {
namespace {

class Threads : public OnDevice {};
INSTANTIATE_ON_DEVICES(Threads);

void on_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::future<void>> threads(count);
  for (int i = 0; i < count; ++i) threads[i] = std::async(std::launch::async, body, i);
  for (std::future<void>& thread : threads) thread.get();
}

TEST_P(Threads, ShareAnEngineThroughItsPoolAndThroughTheirOwnExecutions) {
  const Engine engine = build(define_layers, layer_weights().tensors);
  std::vector<Tensors> inputs;
  std::vector<Tensor> expected;
  for (const int rows : {1, 7, 64, 200}) {
    inputs.push_back({{"x", noise({rows, 32}, rows)}});
    expected.push_back(engine.run(inputs.back()).at("y"));
  }
  on_threads(6, [&](int thread) {
    Execution own = engine.execution();
    for (int i = thread; i < thread + 24; ++i) {
      const Tensors& given = inputs[i % inputs.size()];
      const Tensor y = (thread % 2 == 0 ? own.run(given) : engine.run(given)).at("y");
      EXPECT_EQ(compare(y, expected[i % inputs.size()]).mismatches, 0);
    }
  });
}

TEST_P(Threads, ThatOpenOneEngineBuildItOnce) {
  std::atomic<int> builds = 0;
  on_threads(4, [&](int) {
    builds += build(define_layers, layer_weights(40).tensors).was_built() ? 1 : 0;
  });
  EXPECT_EQ(builds, 1);
}

}  // namespace
}  // namespace opweld::test
