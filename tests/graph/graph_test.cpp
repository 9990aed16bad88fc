#include "device/target.hpp"
#include "support/support.hpp"

namespace opweld::test {
namespace {

TEST(Graphs, CheckShapesAsEachNodeIsAdded) {
  const Graph graph({{{"mlp.weight", counting({4, 3})}}});
  const Value x = graph.input("x", f32, {{"batch", 1, 2, 8}, 5});
  const auto scope = graph.scope("mlp");
  EXPECT_REFUSED(
      graph.call("linear", {x, graph.weight("weight")}),
      "mlp (opweld::linear): weight does not fit x: weight is f32[4,3], x is f32[batch,5]");
  EXPECT_REFUSED(x.transpose({0, 0}), "order must list each of the 2 axes of x once");
  EXPECT_REFUSED(x.slice(1, 2, 6), "range must lie within axis 1 of x");
  EXPECT_REFUSED(x + Graph().input("z", f32, {5}), "belongs to another graph");
  EXPECT_EQ(to_string(graph), "input x: f32[batch,5]\n");
  EXPECT_EQ(to_string(x.reshape({-1})), "f32[5*batch]");
}

TEST(Graphs, NameAMissingOrMisshapenWeight) {
  const Graph graph({{{"encoder.weight", counting({4, 3}, f16)}}, {}, "model.safetensors"});
  EXPECT_REFUSED(
      graph.weight("encoder.wieght"),
      "the weight encoder.wieght is missing from model.safetensors (did you mean encoder.weight?)");
  EXPECT_REFUSED(graph.weight("encoder.weight", {3, 4}),
                 "the weight encoder.weight is f16[4,3], but the model needs f32[3,4]");
  EXPECT_REFUSED(graph.weight("encoder.weight", {4, 3}, i32), "but the model needs i32[4,3]");
  EXPECT_EQ(to_string(graph.weight("encoder.weight", {4, 3})), "f32[4,3]");
}

TEST(Graphs, TakeTheCallersRangesInPlaceOfTheirOwn) {
  const Graph graph({},
                    {{"x", parse_shape_range("2x5:3x5:99x5")}, {"y", parse_shape_range("1x6")}});
  EXPECT_REFUSED(graph.input("x", f32, {{"batch", 1, 2, 8}}),
                 "the input x: it has 1 axes, but its range has [2,5]");
  const Value x = graph.input("x", f32, {{"batch", 1, 2, 8}, 5});
  EXPECT_EQ(x.dim(0).max(), 99);
  EXPECT_REFUSED(graph.input("y", f32, {1, 5}), "axis 1 cannot be 6:6:6, since it is 5");
  EXPECT_REFUSED(graph.input("z", f32, {{"n", 3, 2, 8}}), "needs 0 <= min <= opt <= max");
  EXPECT_REFUSED(graph.input("x", f32, {1}), "already has an input or output called x");
  EXPECT_REFUSED(graph.input("z", i32, {1}, {{i64}}), "i32 cannot hold every i64");
  EXPECT_REFUSED(graph.input("z", u8, {1}, {{}, 300}), "the fill 300 does not fit u8");
  EXPECT_REFUSED(parse_shape_range("1x1:8"), "write MIN:OPT:MAX");
}

class Passes : public OnDevice {
 protected:
  // Two products of x, each with a separate bias; one is activated; then a residual and a norm.
  static void define(Graph& g, bool exposes_everything) {
    const Value x = g.input("x", f32, {{"rows", 1, 4, 9}, 16});
    int count = 0;
    const auto expose = [&](const Value& value) {
      if (exposes_everything) g.output(std::to_string(++count), value);
      return value;
    };
    const auto product = [&](const Value& input, const char* name) {
      return expose(g.call("linear", {input, g.weight(name)}));
    };
    const Value gate = product(x, "a");
    const Value gated = expose(gate * product(exposes_everything ? g.call("copy", {x}) : x, "b"));
    const Value activated = expose(g.call("relu", {expose(product(gated, "a") + g.weight("row"))}));
    g.output("y", g.call("layer_norm", {expose(x + activated), g.weight("row")}));
  }

  Tensors weights{{"a", noise({16, 16}, 1)}, {"b", noise({16, 16}, 2)}, {"row", noise({16}, 3)}};
};
INSTANTIATE_ON_DEVICES(Passes);

TEST_P(Passes, FuseWithoutChangingTheResult) {
  const Engine fused = build([](Graph& g) { define(g, false); }, weights);
  const Engine plain = build([](Graph& g) { define(g, true); }, weights);
  const auto operators = [](const Engine& engine) {
    std::string names;
    for (const std::string& line : split(to_string(engine), '(')) {
      names += line.starts_with("opweld::") ? line.substr(8, line.find(')') - 8) + " " : "";
    }
    return names;
  };
  // Before sm_90, fp32 GEMMs are cuBLASLt's, which has no epilogue for a gate.
  const bool has_epilogues = !GetParam().is_cuda() || target_of(GetParam()).architecture == 90;
  EXPECT_EQ(operators(fused),
            has_epilogues ? "linear linear layer_norm " : "linear fused linear layer_norm ");
  // On a GPU, the norm joins the formula before it.
  EXPECT_EQ(operators(plain), std::string("linear copy linear multiply linear fused ") +
                                  (GetParam().is_cuda() ? "" : "layer_norm "));
  const Tensors inputs{{"x", noise({7, 16}, 4)}};
  EXPECT_THAT(values_of(fused.run(inputs).at("y")),
              testing::Pointwise(testing::DoubleNear(1e-5), values_of(plain.run(inputs).at("y"))));
}

TEST_P(Passes, ALowerPrecisionKeepsTheTypesOfInputsAndOutputs) {
  const Engine half = build([](Graph& g) { define(g, false); }, weights, Precision::fp16);
  const Engine full = build([](Graph& g) { define(g, false); }, weights);
  EXPECT_THAT(to_string(half), HasSubstr("-> f16[rows,16]"));
  const Tensors inputs{{"x", noise({7, 16}, 4)}};
  const Tensor y = half.run(inputs).at("y");
  EXPECT_EQ(to_string(y), "f32[7,16]");
  EXPECT_THAT(values_of(y),
              testing::Pointwise(testing::DoubleNear(1e-2), values_of(full.run(inputs).at("y"))));
}

TEST_P(Passes, ALowerPrecisionLeavesCastsViewsAndCountsExact) {
  const Tensors outputs = build(
                              [](Graph& g) {
                                const Value x = g.input("x", f32, {2});
                                g.output("view", x.reshape({2, 1}));
                                g.output("cast", g.call("cast", {x}, {{"to", "i32"}}));
                                g.output("count", g.call_all(demo_pack().op("non_zero"), {x})[1]);
                              },
                              {}, Precision::fp16)
                              .run({{"x", floats({2}, {0x1p-40F, 100'001})}});
  EXPECT_THAT(values_of(outputs.at("view")), ElementsAre(0x1p-40, 100'001));
  EXPECT_THAT(values_of(outputs.at("cast")), ElementsAre(0, 100'001));
  EXPECT_THAT(values_of(outputs.at("count")), ElementsAre(2));
}

TEST_P(Passes, AWeightThatOverflowsThePrecisionStaysWide) {
  const Engine engine =
      build([](Graph& g) { g.output("y", g.input("x", f32, {1}) * g.weight("large")); },
            {{"large", floats({1}, {1e6})}}, Precision::fp16);
  EXPECT_THAT(values_of(engine.run({{"x", floats({1}, {3})}}).at("y")), ElementsAre(3e6));
}

TEST_P(Passes, ConstantsAreFolded) {
  const Engine engine = build(
      [](Graph& g) {
        const Value padded =
            g.call(demo_pack().op("circ_pad"), {g.weight("w") + g.weight("w")}, {{"pads", {1, 0}}});
        g.output("y", g.input("x", f32, {3}) + g.call(demo_pack().op("inplace_add"), {padded}));
      },
      {{"w", floats({2}, {1, 2})}});
  EXPECT_EQ(split(to_string(engine), '\n').size(), 2);
  EXPECT_THAT(values_of(engine.run({{"x", counting({3})}}).at("y")), ElementsAre(5, 4, 7));
}

TEST_P(Passes, AnOperatorThatLacksThePrecisionSaysSo) {
  testing::internal::CaptureStderr();
  build(
      [](Graph& g) {
        g.output("y", g.call_all(demo_pack().op("normalize_channels"),
                                 {g.input("x", f32, {1, 1, 1, 1})})[0]);
      },
      {}, Precision::bf16);
  EXPECT_THAT(
      testing::internal::GetCapturedStderr(),
      HasSubstr(
          "demo::normalize_channels does not take bf16 on this device, so it computes in f32"));
}

}  // namespace
}  // namespace opweld::test
