#include "builtins/gemm/hopper_tiling.hpp"

#include "builtins/builtins.hpp"
#include "support/support.hpp"

namespace opweld::test {
namespace {

std::vector<ResolvedTactic> hopper_tactics(std::int64_t columns, std::int64_t typical_rows) {
  const DefinitionPointer linear = own_operator("linear");
  const Shape x{Dim::symbol("rows", 1, 32768), 1536};
  Request request = make_request(
      linear->schema(), {dense_operand(f16, x), dense_operand(f16, {columns, 1536})}, {}, {});
  request.target = cuda_target(90);
  request.target.multiprocessors = 132;
  request.set_typical({{"rows", typical_rows}});
  std::vector<ResolvedTactic> tactics = linear->tactics(request);
  std::erase_if(tactics, [](const auto& tactic) { return !tactic.name.starts_with("hopper"); });
  return tactics;
}

std::vector<std::string> those_for(const std::vector<ResolvedTactic>& tactics, std::int64_t rows) {
  std::vector<std::string> names;
  for (const ResolvedTactic& tactic : tactics) {
    if (tactic.guard.evaluate({{"rows", rows}})) names.push_back(tactic.name);
  }
  return names;
}

TEST(HopperTiling, TakesEveryNumberOfRows) {
  for (const std::int64_t columns : {32, 96, 384, 768, 1216, 3072}) {
    for (const std::int64_t typical : {1, 128, 500, 1024, 2500, 8192, 20000}) {
      const std::vector<ResolvedTactic> tactics = hopper_tactics(columns, typical);
      for (std::int64_t rows = 1; rows < 32768; rows += rows % 64 == 0 ? 1 : 63)
        ASSERT_FALSE(those_for(tactics, rows).empty()) << columns << " " << typical << " " << rows;
    }
  }
}

TEST(HopperTiling, LeavesFarFewerRowsThanTypicalToSmallerTiles) {
  const std::vector<ResolvedTactic> tactics = hopper_tactics(384, 8192);
  EXPECT_THAT(those_for(tactics, 8192), testing::Contains("hopper_few"));
  EXPECT_THAT(those_for(tactics, 6000), testing::Contains("hopper_few"));
  EXPECT_THAT(those_for(tactics, 5100), testing::ElementsAre("hopper_fewer", "hopper_many_128"));
  EXPECT_THAT(those_for(tactics, 2048), testing::ElementsAre("hopper_fewest"));
}

TEST(HopperTiling, GivesANormWideTilesOnlyWhereTheySaveWorkAtTheGivenSize) {
  Target h100 = cuda_target(90);
  h100.multiprocessors = 132;
  const HopperProblem problem(dense_operand(f16, {768, 3072}), h100);
  // Three rounds of 192 columns against five of 128, and then two against three.
  EXPECT_EQ(problem.best_long_span(12608, TypicalSize::given), 192);
  EXPECT_EQ(problem.best_long_span(8192, TypicalSize::given), 128);
  EXPECT_EQ(problem.best_long_span(12608, TypicalSize::representative), 128);
}

}  // namespace
}  // namespace opweld::test
