#include "engine/other_weights.hpp"

#include "bundle/compile.hpp"
#include "engine/open.hpp"
#include "support/layers.hpp"

namespace opweld::test {
namespace {

class OtherWeights : public OnDevice {};
INSTANTIATE_ON_DEVICES(OtherWeights);

TEST_P(OtherWeights, GiveWhatABuildWithThemGives) {
  const Path file = scratch_folder() / "a.engine";
  build(define_layers, layer_weights(0).tensors).save(file);
  const Weights weights = layer_weights(7);
  const Engine engine = open_engine(file, {.weights = weights});
  EXPECT_FALSE(engine.was_built());
  const Tensors inputs{{"x", noise({5, 32}, 0)}};
  EXPECT_EQ(values_of(engine.run(inputs).at("y")),
            values_of(build(define_layers, weights.tensors).run(inputs).at("y")));
}

// A norm's weight of over 1 changes the arguments of the GEMM before it.
GraphData normed_gemms(float gain, float power) {
  const auto define = [](Graph& g) {
    const Value x = g.call("copy", {g.input("x", f32, {{"n", 1, 8, 200}, 64})});
    const Value normed =
        g.call("layer_norm", {g.call("linear", {x, g.weight("a")}), g.weight("gain")});
    g.output("y", g.call("softmax", {g.call("linear", {normed, g.weight("b")})}));
    g.output("z", g.call("pow", {g.call("abs", {x}), g.weight("power")}));
  };
  return graph_from(define,
                    {{{"a", noise({64, 64}, 1)},
                      {"b", noise({64, 64}, 2)},
                      {"gain", floats({64}, std::vector(64, gain))},
                      {"power", floats({}, {power})}}},
                    {});
}

TEST(APrecedent, SparesAGpuPlanTheCompilerUnlessAKernelHoldsAWeight) {
  if (!can_compile()) GTEST_SKIP() << "NVRTC is not installed";
  BuildSettings settings{.target = cuda_target(90), .numerics = {Precision::fp16}};
  const Plan first = build_plan(normed_gemms(1, 2), settings, Store()).plan;
  const Plan fresh = build_plan(normed_gemms(9, 2), settings, Store()).plan;
  ASSERT_THAT(describe_steps(first), HasSubstr("normed_linear"));
  ASSERT_NE(wire::encode(first), wire::encode(fresh));

  settings.precedent = &first;
  const Store empty(scratch_folder());
  const BuiltPlan followed = build_plan(normed_gemms(9, 2), settings, empty);
  EXPECT_THAT(followed.departures, ElementsAre());
  EXPECT_TRUE(empty.list().empty());
  EXPECT_EQ(wire::encode(wire::List<Step>{followed.plan.schedule.steps}),
            wire::encode(wire::List<Step>{fresh.schedule.steps}));
  EXPECT_EQ(build_plan(normed_gemms(9, 0.7F), settings, empty).departures.size(), 1);
}

}  // namespace
}  // namespace opweld::test
