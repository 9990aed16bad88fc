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
