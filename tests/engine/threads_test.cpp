// These also run alone, under ThreadSanitizer.
#include <future>
#include <set>

#include "engine/execution_pool.hpp"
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

TEST_P(Threads, ThatCallRunShareAFewExecutions) {
  std::mutex mutex;
  std::set<void*> workspaces;
  const Pack pack("test", [&](PackBuilder& builder) {
    const auto body = [&](Tactic& t) {
      t.workspace(8 << 20);
      t.callback([&](const Call& call) {
        std::this_thread::sleep_for(std::chrono::microseconds(300));
        const std::lock_guard lock(mutex);
        workspaces.insert(call.workspace());
      });
    };
    builder.op("slow")
        .input("x")
        .output_like("y", "x")
        .cpu("sleeps", body)
        .cuda("sleeps_too", body);
  });
  const Engine engine =
      build([&](Graph& g) { g.output("y", g.call(pack.op("slow"), {g.input("x", f32, {1})})); });
  workspaces.clear();
  const int most = concurrent_runs(GetParam());
  on_threads(most + 6, [&](int) {
    for (int i = 0; i < 20; ++i) engine.run({{"x", counting({1})}});
  });
  EXPECT_THAT(std::ssize(workspaces), testing::AllOf(testing::Ge(1), testing::Le(most)));
}

// Row i of the table is 4i to 4i + 3, and y is the sum of the rows that the mask leaves.
void define_lookup(Graph& g) {
  const Value ids = g.input("ids", i64, {{"batch", 1, 4, 8}, {"length", 1, 8, 16}});
  const Value mask = g.input("mask", f32, {ids.dim(0), ids.dim(1)}, {{}, 1});
  const Value rows =
      g.call("gather", {g.weight("table"), ids}) * mask.reshape({ids.dim(0), ids.dim(1), 1});
  g.output("y", g.call("reduce_sum", {rows}, {{"axes", std::vector<std::int64_t>{1}}}));
}

TEST_P(Threads, ShareABatcherAndLoseNoRequest) {
  const Engine engine = build(define_lookup, {{"table", counting({100, 4})}});
  const Batcher batcher(std::vector{engine, engine}, {.max_waiting = 40});
  ASSERT_EQ(batcher.batching_obstacle() + batcher.padding_obstacle(), "");
  std::atomic<std::int64_t> accepted = 0;
  std::atomic<std::int64_t> ended = 0;
  std::atomic<std::int64_t> cancelled = 0;
  on_threads(5, [&](int thread) {
    for (int round = 0; round < 25; ++round) {
      std::vector<std::tuple<Future, std::int64_t, Extents, bool>> sent;
      for (int i = 0; i <= round % 12; ++i) try {
          const std::int64_t id = (round + i) % 13 == 0 ? 100 : thread * 20 + i;
          const Extents shape{i == 5 ? 19 : 1, 1 + (round + i) % 16};
          const Future future =
              batcher.submit({{"ids", integers(shape, std::vector(volume(shape), id))}},
                             [&](const Future&) { ++ended; });
          ++accepted;
          sent.emplace_back(future, id, shape, i % 4 == 3 && future.cancel());
        } catch (const QueueFull&) {
          std::this_thread::yield();
        }
      for (const auto& request : sent) {
        const Future& future = std::get<0>(request);
        const auto& [ignored, id, shape, is_cancelled] = request;
        cancelled += is_cancelled ? 1 : 0;
        if (is_cancelled || id == 100) {
          EXPECT_REFUSED(future.get(), is_cancelled ? "was cancelled" : "the index 100 is outside");
          continue;
        }
        const Tensor y = future.get().at("y");
        EXPECT_EQ(y.shape(), Extents({shape[0], 4}));
        EXPECT_THAT(values_of(y.slice(1, 1, 2)), testing::Each((4 * id + 1) * shape[1]));
      }
    }
  });
  batcher.close();
  const BatcherStats stats = batcher.stats();
  EXPECT_EQ(ended, accepted);
  EXPECT_EQ(stats.submitted, accepted);
  EXPECT_EQ(stats.cancelled, cancelled);
  EXPECT_EQ(stats.completed + stats.failed + stats.cancelled, accepted);
  EXPECT_EQ(stats.waiting, 0);
}

TEST_P(Threads, CloseABatcherWhileOthersSubmit) {
  const Batcher batcher(build(define_lookup, {{"table", counting({100, 4})}}));
  std::array<std::vector<Future>, 4> futures;
  on_threads(4, [&](int thread) {
    const auto submit_until_closed = [&] {
      for (int i = 0; i < 2000; ++i) {
        futures[thread].push_back(batcher.submit({{"ids", integers({1, 1}, {2})}}));
        if (thread == 0 && i == 20) batcher.cancel_waiting();
        if (thread < 2 && i == 50) batcher.close();
      }
      batcher.close();
      batcher.submit({});
    };
    EXPECT_REFUSED(submit_until_closed(), "the batcher is closed");
  });
  for (const std::vector<Future>& own : futures) {
    for (const Future& future : own) {
      ASSERT_TRUE(future.wait_for({}));
      if (future.cancel()) continue;
      EXPECT_THAT(values_of(future.get().at("y")), ElementsAre(8, 9, 10, 11));
    }
  }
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
