#include "passes/scores/scores.hpp"

#include <cmath>

#include "codegen/indices.hpp"
#include "core/dim/dim_bounds.hpp"
#include "engine/plan/build.hpp"
#include "support/support.hpp"

namespace opweld::test {
namespace {

// An attention that is written out, with a formula of the scores and the positions.
class WrittenAttention {
 public:
  Graph graph;
  Value q = graph.input("q", f16, {2, 4, {"n", 1, 512, 2048}, 64});
  Value key = graph.call("arange", {graph.shape({0, q.dim(2)})});
  Value query = key.reshape({q.dim(2), 1});
  Value scores = graph.call("matmul", {q, q.transpose({0, 1, 3, 2})});

  Value number(double value, DType dtype) {
    return graph.constant(Tensor::of<double>({}, {value}).converted(dtype));
  }
  Value window() { return graph.call("less", {graph.call("abs", {query - key}), number(9, i64)}); }
  Value hidden(const Value& is_seen, double penalty = -HUGE_VAL) {
    return graph.call("where", {is_seen, scores, number(penalty, f16)});
  }

  // The graph after the passes for sm_90, and its attention.
  const GraphData::Node& fused(const Value& modified) {
    graph.output("y", graph.call("matmul", {graph.call("softmax", {modified}), q}));
    data = state_of(graph);
    run_passes(data, {cuda_target(90)});
    return *std::ranges::find_if(data.nodes, [](const GraphData::Node& node) {
      return node.is("attention|fused_attention");
    });
  }

  GraphData data;
};

bool sees(const Scores& scores, std::int64_t query, std::int64_t key) {
  return at_index(scores.seen.indicator(), {0, 0, query, key}).evaluate({{"n", 2048}}) != 0;
}

TEST(ScoreRules, AWindowLeavesOnlyAConditionOnPositions) {
  for (const double penalty : {-HUGE_VAL, -3e4}) {
    WrittenAttention a;
    const GraphData::Node& node = a.fused(a.hidden(a.window(), penalty));
    const Scores scores = Scores::of(a.data, node);
    EXPECT_EQ(a.data.nodes.size(), 1);
    EXPECT_EQ(scores.form.formula().instructions.size(), 1);
    EXPECT_TRUE(sees(scores, 100, 92) && sees(scores, 100, 108));
    EXPECT_FALSE(sees(scores, 100, 91) || sees(scores, 100, 109));
  }
}

TEST(ScoreRules, PaddingBesideAWindowBecomesTheMask) {
  WrittenAttention a;
  const Value real = a.graph.input("real", boolean, {2, a.q.dim(2)});
  const GraphData::Node& node = a.fused(
      a.hidden(a.graph.call("bitwise_and", {a.window(), real.reshape({2, 1, 1, a.q.dim(2)})})));
  EXPECT_EQ(a.data.values.at(node.input("mask")).name, "real");
  EXPECT_FALSE(sees(Scores::of(a.data, node), 100, 91));
}

TEST(ScoreRules, AFinitePenaltyStaysWhereAQueryMaySeeNothing) {
  WrittenAttention a;
  const GraphData::Node& node = a.fused(a.hidden(a.graph.call("less", {a.key, a.query}), -3e4));
  EXPECT_TRUE(Scores::of(a.data, node).seen.always());
}

TEST(ScoreRules, ASoftCapMovesIntoTheKernel) {
  WrittenAttention a;
  const GraphData::Node& node = a.fused(a.graph.call("tanh", {a.scores}) * a.number(30, f16));
  EXPECT_EQ(a.data.nodes.size(), 1);
  EXPECT_TRUE(Scores::of(a.data, node).form.formula().has(Opcode::hyperbolic_tangent));
}

TEST(Bounds, HoldOverEveryBoxOfPositions) {
  const Dim i = Dim::symbol("i", 0, 23);
  const Dim j = Dim::symbol("j", 0, 23);
  const Condition masks[] = {j <= i,           max(i - j, j - i) < 5,          i / 6 == j / 6,
                             (i - j) % 3 == 0, j < 2 || (j <= i && i - j < 4), i * j > 40};
  for (const Condition& mask : masks) {
    int skipped = 0;
    for (std::int64_t box = 0; box < 36; ++box) {
      const std::int64_t row = box / 6 * 4;
      const std::int64_t column = box % 6 * 4;
      const std::vector<SymbolRange> ranges{{i, row, row + 3}, {j, column, column + 3}};
      skipped += most_over(mask.indicator(), ranges).value() == 0 ? 1 : 0;
      for (std::int64_t at = 0; at < 16; ++at) {
        const std::int64_t value =
            mask.indicator().evaluate({{"i", row + at / 4}, {"j", column + at % 4}});
        EXPECT_LE(least_over(mask.indicator(), ranges).value(), value) << to_string(mask);
        EXPECT_GE(most_over(mask.indicator(), ranges).value(), value) << to_string(mask);
      }
    }
    // Only the remainder leaves a key in every box.
    EXPECT_EQ(skipped == 0, &mask == masks + 3) << to_string(mask);
  }
}

}  // namespace
}  // namespace opweld::test
