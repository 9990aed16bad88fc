#include "bundle/compile.hpp"
#include "operator/definition.hpp"
#include "opweld/pointwise.hpp"
#include "support/support.hpp"

namespace opweld::test {
namespace {

class Formulas : public OnDevice {};
INSTANTIATE_ON_DEVICES(Formulas);

TEST_P(Formulas, BroadcastAndTakeRunTimeScalars) {
  const Pack pack("test", [](PackBuilder& builder) {
    pointwise(builder.op("axpy").input("x").input("y").attr<float>("a"),
              [](const Scalar& x, const Scalar& y, const Scalar& a) { return a * x + y; });
  });
  const Tensor result =
      pack.op("axpy")({put(counting({2, 1}, i32)), put(counting({3}, f16))}, {{"a", 0.5}})[0];
  EXPECT_EQ(to_string(result), "f32[2,3]");
  EXPECT_THAT(values_of(result), ElementsAre(0, 1, 2, 0.5, 1.5, 2.5));
}

TEST_P(Formulas, AreResolvedOnceWhateverTheirScalars) {
  int resolved = 0;
  const Pack pack("test", [&](PackBuilder& builder) {
    pointwise(builder.op("scale").input("x").attr<float>("by"), [&](const Elements& e) {
      ++resolved;
      return std::vector{e["x"] * e["by"]};
    });
  });
  const auto scale = [&](double by) {
    return values_of(pack.op("scale")({put(floats({1}, {2}))}, {{"by", by}})[0])[0];
  };
  EXPECT_EQ(scale(3), 6);
  const int once = resolved;
  EXPECT_EQ(scale(-0.25), -0.5);
  EXPECT_EQ(resolved, once);
}

TEST_P(Formulas, InAPackRunWithTheKernelsThatItCarries) {
  const Operator& swiglu = demo_pack().op("swiglu");
  const Tensor x = put(floats({2, 2}, {0, 1, 100, -1}));
  EXPECT_THAT(values_of(swiglu({x, x.permute({1, 0})})[0]),
              testing::Pointwise(testing::DoubleNear(1e-4), {0.0, 73.10586, 100.0, 0.268941}));
  if (!can_compile()) GTEST_SKIP() << "this build has no CUDA";
  Request request =
      make_request(definition_of(swiglu)->schema(),
                   {dense_operand(f16, {5, 7, 9}), dense_operand(f16, {5, 7, 9})}, {});
  request.target = cuda_target(90);
  const auto carried = [&] {
    std::vector<std::string> names;
    for (const ResolvedTactic& tactic : definition_of(swiglu)->tactics(request)) {
      if (definition_of(swiglu)->bundle().contains(
              bundle_entry("pointwise", tactic.launches[0].source))) {
        names.push_back(tactic.name);
      }
    }
    return names;
  };
  EXPECT_THAT(carried(), testing::IsSupersetOf({"dense", "any_strides"}));
  request.inputs[1].strides = {1, -5, 70};
  EXPECT_THAT(carried(), ElementsAre("any_strides"));
}

TEST_P(Formulas, GiveSeveralOutputs) {
  const Pack pack("test", [](PackBuilder& builder) {
    pointwise(builder.op("divmod").input("a").input("b").output("quotient").output("remainder"),
              [](const Scalar& a, const Scalar& b) {
                return std::vector{floor_divide(a, b), a % b};
              });
  });
  const std::vector<Tensor> results =
      pack.op("divmod")({put(integers({3}, {7, -7, 7})), put(integers({3}, {2, 2, -2}))});
  EXPECT_THAT(values_of(results[0]), ElementsAre(3, -4, -4));
  EXPECT_THAT(values_of(results[1]), ElementsAre(1, 1, -1));
}

TEST_P(Formulas, RefuseShapesThatDoNotBroadcast) {
  EXPECT_REFUSED(builtins().op("add")({put(counting({2, 3})), put(counting({2}))}),
                 "opweld::add: the shapes do not broadcast: a is f32[2,3], b is f32[2]");
}

}  // namespace
}  // namespace opweld::test
