#include "builtins/builtins.hpp"
#include "core/text.hpp"
#include "engine/precision/samples.hpp"
#include "passes/passes.hpp"
#include "support/support.hpp"
#include "tools/check.hpp"

namespace opweld::test {
namespace {

// Has the pass rewrite a graph for sm_90, and runs both forms on the CPU.
class DissolvingNorms : public testing::Test {
 protected:
  Value constant(const Extents& shape, float scale = 1, float shift = 0) {
    std::vector<float> values = noise(shape, ++seed).to_vector<float>();
    for (float& value : values) value = value * scale + shift;
    return graph.constant(floats(shape, values).converted(f16));
  }

  Value input(std::int64_t typical_rows = 5) {
    return graph.call("copy", {graph.input("x", f16, {{"rows", 1, typical_rows, 40000}, 64})});
  }

  // The biases give rows a mean that is far from 0.
  Value product(const Value& x, const Value& residual = {}, std::int64_t width = 64,
                float scale = 0.2F) {
    return graph.call("linear", {x, constant({width, x.dim(1).value()}, scale),
                                 constant({width}, 1, 2), residual});
  }

  Value norm(const Value& x, const Value& residual = {}, const char* kind = "layer_norm") {
    const Extents row{x.dim(1).value()};
    return graph.call(kind, {x, constant(row, 0.5F, 1), constant(row), residual},
                      {{"epsilon", 0.3}});
  }

  static Engine on_cpu(const GraphData& data) {
    return build_in_memory(data, {target_of(Device::cpu()), Device::cpu()}, Store());
  }

  std::int64_t norms_left(const Value& result) {
    graph.output("y", graph.call("copy", {result}));
    rewritten = state_of(graph);
    fuse_norms(rewritten, cuda_target(90), TypicalSize::given, folded);
    const auto run = [](const GraphData& data) {
      return values_of(on_cpu(data).run({{"x", noise({7, 64}, 0).converted(f16)}}).at("y"));
    };
    EXPECT_THAT(run(rewritten),
                testing::Pointwise(testing::DoubleNear(2e-2), run(state_of(graph))));
    return std::count_if(rewritten.nodes.begin(), rewritten.nodes.end(), [](const auto& node) {
      return node.is("layer_norm") || node.is("rms_norm");
    });
  }

  Graph graph;
  GraphData rewritten;
  FoldedNorms folded;
  unsigned seed = 0;
};

TEST_F(DissolvingNorms, LeavesOnlyTheLastOfThoseAfterEachSum) {
  Value x = input();
  x = norm(product(x), x);
  x = norm(x, product(product(x, {}, 128)), "rms_norm");
  x = norm(product(x), x);
  EXPECT_EQ(norms_left(norm(product(x), x)), 1);
}

TEST_F(DissolvingNorms, KeepsTheSumForThoseBeforeEachBranch) {
  Value x = product(input());
  for (const char* kind : {"layer_norm", "rms_norm"}) x = product(product(norm(x, {}, kind)), x);
  EXPECT_EQ(norms_left(x), 0);
}

// Which of the inputs for norms each GEMM of a width has.
std::set<std::string> forms_of(const GraphData& graph, std::int64_t width) {
  std::set<std::string> forms;
  for (const GraphData::Node& node : graph.nodes) {
    if (!node.is("linear|normed_linear") ||
        graph.values[node.input("weight")].operand.shape[0].value() != width)
      continue;
    std::string form;
    for (const char* input : {"x_moments", "residual_moments", "norm_weight"}) {
      if (node.is("normed_linear") && node.input(input) >= 0) form += formatted("{} ", input);
    }
    forms.insert(form);
  }
  return forms;
}

TEST_F(DissolvingNorms, MakesTheEndsOfAStackOfPostNormLayersLikeItsMiddle) {
  Value x = input();
  for (int layer = 0; layer < 3; ++layer) x = norm(product(product(x, {}, 128, 0.1F)), x);
  EXPECT_EQ(norms_left(x), 1);
  EXPECT_THAT(forms_of(rewritten, 128), testing::ElementsAre("x_moments "));
  EXPECT_THAT(forms_of(rewritten, 64), testing::ElementsAre("residual_moments norm_weight "));
}

TEST_F(DissolvingNorms, MakesTheEndsOfAStackOfPreNormLayersLikeItsMiddle) {
  Value x = input();
  for (int layer = 0; layer < 3; ++layer)
    x = product(product(norm(x), {}, 128, 0.1F), x, 64, 0.05F);
  EXPECT_EQ(norms_left(x), 1);
  EXPECT_THAT(forms_of(rewritten, 128), testing::ElementsAre("x_moments "));
  EXPECT_THAT(forms_of(rewritten, 64), testing::ElementsAre("norm_weight "));
}

TEST_F(DissolvingNorms, GivesNoNeutralNormsWhereMostGemmsHaveNone) {
  Value x = norm(product(input()));
  for (int layer = 0; layer < 3; ++layer) x = product(x, {}, 64, 0.05F);
  EXPECT_EQ(norms_left(x), 0);
  EXPECT_THAT(forms_of(rewritten, 64), testing::ElementsAre("", "norm_weight ", "x_moments "));
}

TEST_F(DissolvingNorms, OverflowsNoSoonerThanTheSum) {
  const Value sum = graph.call("linear", {input(), constant({64, 64}, 3000)});
  const Value normed = graph.call("layer_norm", {sum, constant({64}, 1, 6)});
  EXPECT_EQ(norms_left(graph.call("linear", {normed, constant({64, 64}, 0.02F)})), 0);
}

TEST_F(DissolvingNorms, KeepsTheRuleOnAResidualsShape) {
  const Value other = graph.call("copy", {graph.input("other", f16, {{"others", 1, 5, 9}, 64})});
  graph.output("y", graph.call("copy", {product(norm(product(input(), other)))}));
  rewritten = state_of(graph);
  fuse_norms(rewritten, cuda_target(90), TypicalSize::given, folded);
  EXPECT_THAT(to_string(on_cpu(rewritten)), Not(HasSubstr("layer_norm")));
  EXPECT_REFUSED(
      on_cpu(rewritten).run({{"x", counting({7, 64}, f16)}, {"other", counting({6, 64}, f16)}}),
      "residual must have the type and shape");
}

TEST_F(DissolvingNorms, TakesOnlyOneOfTwoNormsOfAProduct) {
  const Value x = product(input());
  EXPECT_EQ(norms_left(product(norm(x), norm(x))), 1);
}

TEST_F(DissolvingNorms, LeavesOneThatSomethingElseReads) {
  const Value x = norm(product(input()));
  EXPECT_EQ(norms_left(product(x) + x), 1);
}

TEST_F(DissolvingNorms, LeavesOneWhoseResidualComesAfterTheProduct) {
  const Value x = input();
  const Value made = product(x);
  EXPECT_EQ(norms_left(product(norm(made, x * x))), 1);
}

TEST_F(DissolvingNorms, LeavesOneWhoseResidualIsBroadcast) {
  EXPECT_EQ(norms_left(product(norm(product(input()), constant({64})))), 1);
}

TEST_F(DissolvingNorms, LeavesOneWhoseProductReadsTheCallersMemory) {
  EXPECT_EQ(norms_left(product(norm(product(graph.input("x", f16, {7, 64}))))), 1);
}

TEST_F(DissolvingNorms, LeavesOneOfAnOddWidth) {
  EXPECT_EQ(norms_left(product(norm(product(input(), {}, 96)))), 1);
}

TEST_F(DissolvingNorms, LeavesANarrowOneOfManyRows) {
  EXPECT_EQ(norms_left(product(norm(product(input(40000))))), 1);
}

TEST_F(DissolvingNorms, TakesWideOnesOfManyRows) {
  const Value x = input(40000);
  const Value first = product(norm(product(x, {}, 640)), {}, 64, 0.02F);
  EXPECT_EQ(norms_left(product(norm(product(first, {}, 576)), {}, 64, 0.02F)), 0);
}

TEST_F(DissolvingNorms, LeavesOneOfManyRowsWhoseSumIsReadAgain) {
  const Value sum = product(input(40000), {}, 512);
  EXPECT_EQ(norms_left(product(norm(sum), sum, 512, 0.02F)), 1);
}

TEST_F(DissolvingNorms, HasTheProductAddTheResidualOfOneThatStays) {
  const Value x = input(40000);
  EXPECT_EQ(norms_left(norm(product(x), x)), 1);
  for (const GraphData::Node& node : rewritten.nodes) {
    if (node.is("linear|layer_norm")) {
      EXPECT_EQ(node.input("residual") >= 0, node.is("linear"));
    }
  }
}

class NormedLinear : public OnDevice {};
INSTANTIATE_ON_DEVICES(NormedLinear);

TEST_P(NormedLinear, EveryTacticGivesWhatTheReferenceDoes) {
  if (target_of(GetParam()).architecture != 90) GTEST_SKIP() << "it needs sm_90";
  for (const CheckRow& row :
       check_pack(from_state<Pack>("opweld", std::vector{own_operator("normed_linear")}),
                  {GetParam()})
           .rows)
    EXPECT_EQ(row.failure, "") << row.failed_case;
}

}  // namespace
}  // namespace opweld::test
