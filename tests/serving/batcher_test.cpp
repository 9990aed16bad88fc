#include <malloc.h>

#include <future>

#include "engine/execution_pool.hpp"
#include "support/support.hpp"

namespace opweld::test {
namespace {

// An engine for y = x + 1, whose runs wait while it is shut. So requests pile up behind the first.
class GatedBatcher : public testing::Test {
 protected:
  Engine gated_engine(std::int64_t least_rows = 1) {
    return open_engine(
        [&](Graph& g) {
          g.output("y",
                   g.call(pack_.op("gated"),
                          {g.input("x", f32, {{"rows", least_rows, 4, 4}, {"width", 1, 2, 999}})}));
        },
        {}, {"cpu"});
  }

  // Returns once every lane is held up by a request of its own.
  void shut(const Batcher& batcher) {
    const std::int64_t lanes = concurrent_runs(Device::cpu());
    is_shut_ = true;
    for (int lane = 1; lane <= lanes; ++lane) {
      batcher.submit({{"x", counting({1, 1})}});
      while (held_ < lane) std::this_thread::yield();
    }
    const std::lock_guard lock(mutex_);
    shapes_.clear();
  }
  void open() { is_shut_ = false; }

  std::vector<std::string> shapes() {
    const std::lock_guard lock(mutex_);
    return shapes_;
  }

 private:
  void add_one(const Call& call) {
    const View& x = call.input("x");
    {
      const std::lock_guard lock(mutex_);
      shapes_.push_back(to_string(x.shape));
    }
    held_ += is_shut_ ? 1 : 0;
    while (is_shut_) std::this_thread::yield();
    for (std::int64_t i = 0; i < x.size(); ++i) call.output("y").set(i, x.get(i) + 1);
  }

  std::atomic<bool> is_shut_ = false;
  std::atomic<int> held_ = 0;
  std::mutex mutex_;
  std::vector<std::string> shapes_;
  Pack pack_{"test", [this](PackBuilder& builder) {
               builder.op("gated").input("x").output_like("y", "x").cpu(
                   [this](const Call& call) { add_one(call); });
             }};
};

using testing::UnorderedElementsAre;

TEST_F(GatedBatcher, JoinsEqualShapesThatWaitAndSplitsALargeRequest) {
  const Batcher batcher(gated_engine());
  EXPECT_THAT(batcher.padding_obstacle(), HasSubstr("no input is a mask"));
  shut(batcher);
  const Future first = batcher.submit({{"x", floats({1, 2}, {1, 2})}});
  const Future wider = batcher.submit({{"x", floats({1, 3}, {3, 4, 5})}});
  const Future second = batcher.submit({{"x", floats({2, 2}, {6, 7, 8, 9})}});
  const Future large = batcher.submit({{"x", counting({9, 1})}});
  EXPECT_FALSE(first.wait_for(std::chrono::milliseconds(1)));
  open();
  batcher.close();
  EXPECT_THAT(values_of(first.get().at("y")), ElementsAre(2, 3));
  EXPECT_THAT(values_of(wider.get().at("y")), ElementsAre(4, 5, 6));
  EXPECT_THAT(values_of(second.get().at("y")), ElementsAre(7, 8, 9, 10));
  EXPECT_THAT(values_of(large.get().at("y")), ElementsAre(1, 2, 3, 4, 5, 6, 7, 8, 9));
  EXPECT_THAT(shapes(), UnorderedElementsAre("[3,2]", "[1,3]", "[4,1]", "[4,1]", "[1,1]"));
  // Its memory reaches no other request's.
  EXPECT_EQ(first.get().at("y").buffer().bytes, 8);
}

TEST_F(GatedBatcher, PadsAsTheCallerSaysUnlessThatWastesMuch) {
  const Batcher batcher(gated_engine(), {.pad = {{"x", -1}}});
  shut(batcher);
  const Future narrow = batcher.submit({{"x", floats({1, 1}, {1})}});
  batcher.submit({{"x", counting({1, 999})}});
  const Future wide = batcher.submit({{"x", floats({1, 3}, {3, 4, 5})}});
  open();
  batcher.close();
  EXPECT_THAT(values_of(narrow.get().at("y")), ElementsAre(2));
  EXPECT_THAT(values_of(wide.get().at("y")), ElementsAre(4, 5, 6));
  EXPECT_THAT(shapes(), UnorderedElementsAre("[2,3]", "[1,999]"));
}

TEST_F(GatedBatcher, MakesUpTheRowsThatTheEngineNeeds) {
  const Batcher batcher(gated_engine(3));
  EXPECT_THAT(values_of(batcher.submit({{"x", counting({5, 1})}}).get().at("y")),
              ElementsAre(1, 2, 3, 4, 5));
}

TEST_F(GatedBatcher, SaysWhenItIsFullAndCancellingMakesRoom) {
  const Batcher batcher(gated_engine(), {.max_waiting = 2, .max_waiting_bytes = 100});
  shut(batcher);
  const Future kept = batcher.submit({{"x", counting({1, 1})}});
  EXPECT_THROW(batcher.submit({{"x", counting({1, 25})}}), QueueFull);
  const Future dropped = batcher.submit({{"x", counting({9, 1})}});
  EXPECT_REFUSED(batcher.submit({{"x", counting({1, 1})}}),
                 "queue is full, with 2 requests of 40 bytes");
  EXPECT_TRUE(dropped.cancel());
  EXPECT_THROW(dropped.get(), Cancelled);
  batcher.submit({{"x", counting({1, 1})}});
  EXPECT_EQ(batcher.stats().waiting, 2);
  open();
  batcher.close();
  EXPECT_FALSE(kept.cancel());
  EXPECT_THAT(shapes(), ElementsAre("[2,1]"));
  const BatcherStats stats = batcher.stats();
  EXPECT_EQ(std::tuple(stats.refused, stats.cancelled, stats.completed),
            std::tuple(2, 1, stats.submitted - 1));
  EXPECT_TRUE(0 < stats.latency.p50 && stats.latency.p50 <= stats.latency.p99 &&
              stats.latency.p99 <= stats.latency.max);
}

TEST_F(GatedBatcher, MayBeDroppedByACallback) {
  auto batcher = std::make_unique<Batcher>(gated_engine());
  shut(*batcher);
  std::promise<void> dropped;
  batcher->submit({{"x", counting({1, 1})}}, [&](const Future&) {
    batcher.reset();
    dropped.set_value();
  });
  const Future last = batcher->submit({{"x", counting({1, 1})}});
  open();
  dropped.get_future().wait();
  EXPECT_THAT(values_of(last.get().at("y")), ElementsAre(1));
}

class Batchers : public OnDevice {};
INSTANTIATE_ON_DEVICES(Batchers);

TEST_P(Batchers, DoNotGrowMemoryOverGoodBadAndCancelledRequests) {
  const Batcher batcher(build(
      [](Graph& g) {
        g.output("y",
                 g.call("gather", {g.weight("table"), g.input("ids", i64, {{"rows", 1, 4, 4}})}));
      },
      {{"table", counting({50, 4})}}));
  const auto memory_after = [&](int rounds) {
    for (int round = 0; round < rounds; ++round) {
      std::vector<Future> futures;
      for (int id = 0; id <= 50; ++id)
        futures.push_back(batcher.submit({{"ids", integers({1}, {id})}}));
      futures[49].cancel();
      for (int id = 0; id < 49; ++id) EXPECT_EQ(futures[id].get().at("y").view().get(0), 4 * id);
      EXPECT_REFUSED(futures[50].get(), "the index 50 is outside");
    }
    return mallinfo2().uordblks + mallinfo2().hblkhd;
  };
  const std::size_t before = memory_after(100);
  // A leak of the smallest block for each request would be over 1.6 MB. A lane's first batch takes
  // 0.5.
  EXPECT_LT(memory_after(1000), before + 1'000'000);
}

}  // namespace
}  // namespace opweld::test
