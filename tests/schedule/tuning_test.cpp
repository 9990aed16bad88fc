// Which tactic wins is decided here by sleeps far longer than any noise; no test checks a time.
#include <thread>

#include "schedule/scheduler.hpp"
#include "support/support.hpp"

namespace opweld::test {
namespace {

void rest(int milliseconds) {
  std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
}

// Its candidates are how long it sleeps.
class Sleeper final : public Callback {
 public:
  Sleeper(std::vector<std::string> candidates, int& runs)
      : candidates_(std::move(candidates)), runs_(runs) {}
  std::vector<std::string> candidates(const Call&) override { return candidates_; }
  void prepare(const Call&, std::string_view choice) override {
    milliseconds_ = std::stoi(std::string(choice));
  }
  void run(const Call&) override {
    ++runs_;
    rest(milliseconds_);
  }

 private:
  std::vector<std::string> candidates_;
  int& runs_;
  int milliseconds_ = 0;
};

class Timings : public testing::Test {
 protected:
  // The name and choice of the winner among tactics with these candidates.
  std::string choose(const std::map<std::string, std::vector<std::string>>& tactics) {
    const auto declare = [&](PackBuilder& pack) {
      const Declaration op = pack.op("op").input("x").output_like("y", "x");
      for (const auto& tactic : tactics) {
        op.cpu(tactic.first, [&](Tactic& t) {
          t.stateful_callback([&] { return std::make_unique<Sleeper>(tactic.second, runs); });
        });
      }
    };
    runs = 0;
    const Store store(folder);
    Scheduler scheduler(target, Device::cpu(), store, {});
    scheduler.add({.definition = declare_operators("test", declare, "digest")[0],
                   .inputs = {scheduler.place(dense_operand(f32, {4}), Region::Kind::external)}});
    const ResolvedTactic winner = scheduler.finish().steps.at(0).tactics.at(0);
    return winner.name + " " + winner.choice;
  }

  Path folder = scratch_folder();
  Target target = target_of(Device::cpu());
  int runs = 0;
};

TEST_F(Timings, KeepTheFastestTacticAndCandidateAndAreRemembered) {
  EXPECT_EQ(choose({{"a", {"20"}}, {"b", {"30", "0"}}}), "b 0");
  EXPECT_GT(runs, 0);
  EXPECT_EQ(choose({{"a", {"20"}}, {"b", {"30", "0"}}}), "b 0");
  EXPECT_EQ(runs, 0);
}

TEST_F(Timings, FromAnotherDeviceOrOfAnUnknownChoiceAreIgnored) {
  choose({{"a", {"0", "20"}}});
  EXPECT_EQ(choose({{"a", {"1", "20"}}}), "a 1");
  EXPECT_GT(runs, 0);
  EXPECT_EQ(choose({{"renamed", {"1", "20"}}}), "renamed 1");
  EXPECT_GT(runs, 0);
  target.identity[0].value = "another model";
  choose({{"a", {"1", "20"}}});
  EXPECT_GT(runs, 0);
}

TEST_F(Timings, ATacticThatRefusesMadeUpDataComesLastWithAWarning) {
  testing::internal::CaptureStderr();
  EXPECT_EQ(choose({{"a", {"no number"}}, {"b", {"1"}}}), "b 1");
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("the tactic a could not be timed"));
}

// The steps for an operator whose CHW32 tactic is free, and whose linear one takes this long.
std::string steps_with_layout_choice(const std::vector<Axis>& shape, int linear_milliseconds) {
  const Pack pack("test", [&](PackBuilder& builder) {
    builder.op("op")
        .input("x")
        .output_like("y", "x")
        .cpu("blocked", [](Tactic& t) { t.callback([](const Call&) {}); })
        .formats("", "CHW32")
        .cpu("linear",
             [&](Tactic& t) { t.callback([&](const Call&) { rest(linear_milliseconds); }); });
  });
  return to_string(open_engine(
      [&](Graph& g) { g.output("y", g.call(pack.op("op"), {g.input("x", f32, shape)})); }, {},
      {"cpu"}));
}

TEST(Reformats, CountInTheChoice) {
  const std::string small = steps_with_layout_choice({1, 1, 2, 2}, 20);
  EXPECT_THAT(small, HasSubstr("(test::op): blocked"));
  EXPECT_THAT(small, HasSubstr("opweld::reformat"));
  // One channel padded to 32 is 128 MB to write.
  EXPECT_EQ(steps_with_layout_choice({1, 1, 1024, 1024}, 1),
            "op (test::op): linear -> f32[1,1,1024,1024]\n");
}

}  // namespace
}  // namespace opweld::test
