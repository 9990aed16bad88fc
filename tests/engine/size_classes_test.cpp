#include "engine/plan/size_classes.hpp"

#include "bundle/compile.hpp"
#include "engine/loaded_engine.hpp"
#include "engine/plan/build.hpp"
#include "support/support.hpp"

namespace opweld::test {
namespace {

GraphData projection(const std::vector<Axis>& axes, std::int64_t columns = 2048) {
  Graph graph;
  const Value x = graph.input("x", f16, axes);
  graph.output("y",
               graph.call("linear", {x, graph.constant(noise({columns, 64}, 1).converted(f16))}));
  return state_of(graph);
}

std::vector<std::string> classes_of(const GraphData& graph, const Target& target) {
  std::vector<std::string> names;
  for (const TunedClass& each : size_classes(graph, target)) names.push_back(to_string(each.sizes));
  return names;
}

TEST(SizeClasses, CoverEverySizeAndStartWithTheTypicalOne) {
  const GraphData graph = projection({{"batch", 1, 8, 64}, {"seq", 1, 128, 512}, 64});
  EXPECT_THAT(classes_of(graph, cuda_target(90)),
              testing::UnorderedElementsAre("batch*seq in 1..64", "batch*seq in 65..128",
                                            "batch*seq in 129..256", "batch*seq in 257..512",
                                            "batch*seq in 513..1024", "batch*seq in 1025.."));
  EXPECT_EQ(classes_of(graph, cuda_target(90))[0], "batch*seq in 513..1024");
  EXPECT_EQ(size_classes(graph, target_of(Device::cpu())).size(), 1);
  EXPECT_EQ(size_classes(projection({8, 128, 64}), cuda_target(90)).size(), 1);
}

TEST(SizeClasses, AreFewerWhereNarrowGemmsLeaveTheGpuIdle) {
  EXPECT_THAT(classes_of(projection({{"rows", 1, 1024, 9000}, 64}, 256), cuda_target(90)),
              ElementsAre("rows in 513..1024", "rows in 1025..", "rows in 1..512"));
}

TEST(SizeClasses, SettleOnlyConditionsOnTheirOwnCount) {
  const Dim batch = Dim::symbol("batch", 1, 64);
  const Dim seq = Dim::symbol("seq", 1, 512);
  const SizeClass sizes{batch * seq, 65, 128};
  EXPECT_TRUE(sizes.within(cdiv(batch * seq, 64) <= 2).always());
  EXPECT_TRUE(sizes.within(batch * seq > 128).never());
  for (const Condition& open : {batch * seq <= 100, seq > 1, batch == 1, seq >= 65}) {
    EXPECT_FALSE(sizes.within(open).always()) << to_string(open);
    EXPECT_FALSE(sizes.within(open).never()) << to_string(open);
  }
}

TEST(SizeClasses, ShareTheWeightsAndTheArena) {
  if (!can_compile()) GTEST_SKIP() << "NVRTC is not installed";
  const auto plan_for = [](const Axis& rows) {
    return build_plan(projection({rows, 64}), {cuda_target(80)}, Store()).plan;
  };
  const Plan ranged = plan_for({"rows", 1, 256, 512});
  const Plan fixed = plan_for(512);
  EXPECT_EQ(ranged.classes.size(), 4);
  EXPECT_EQ(ranged.typical_steps().size(), fixed.schedule.steps.size());
  EXPECT_EQ(ranged.constant_bytes, fixed.constant_bytes);
  EXPECT_EQ(ranged.arena_bytes, fixed.arena_bytes);
  for (const std::int64_t rows : {1, 64, 65, 256, 257, 512}) {
    const auto runs = [&](const Step& step) { return step.runs.evaluate({{"rows", rows}}); };
    EXPECT_EQ(std::ranges::count_if(ranged.schedule.steps, runs), 1) << rows;
  }
}

TEST(Fallbacks, EndOnceEveryShapeHasATactic) {
  if (!can_compile()) GTEST_SKIP() << "NVRTC is not installed";
  Graph graph;
  // The caller's own buffers might be misaligned, which only `tiles` takes.
  const Value x = graph.call("relu", {graph.input("x", f16, {1, 2, {"seq", 1, 128, 512}, 32})});
  graph.output("y", graph.call("relu", {graph.call("attention", {x, x, x})}));
  const std::string steps =
      describe_steps(build_plan(state_of(graph), {cuda_target(90)}, Store()).plan);
  EXPECT_THAT(steps, HasSubstr("hopper_short_96"));
  EXPECT_THAT(steps, testing::Not(HasSubstr("tiles")));
}

TEST(SlowSteps, AreNamedByTheBuild) {
  if (!can_compile()) GTEST_SKIP() << "NVRTC is not installed";
  const auto warnings_for = [](std::int64_t size) {
    Graph graph;
    const Value x = graph.input("x", f16, {1, 2, 128, size});
    graph.output("y", graph.call("attention", {x, x, x}));
    return build_plan(state_of(graph), {cuda_target(80)}, Store()).warnings;
  };
  EXPECT_THAT(warnings_for(520), ElementsAre(HasSubstr("last resort warp_per_query")));
  EXPECT_THAT(warnings_for(72), testing::IsEmpty());
}

}  // namespace
}  // namespace opweld::test
