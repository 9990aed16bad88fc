#include "builtins/builtins.hpp"
#include "support/support.hpp"

namespace opweld::test {
namespace {

// The Hopper tactics that take these rows of a `linear` that is tuned for 8192.
std::vector<std::string> tactics_for(std::int64_t rows) {
  const DefinitionPointer linear = own_operator("linear");
  const Shape x{Dim::symbol("rows", 1, 32768), 1536};
  Request request = make_request(linear->schema(),
                                 {dense_operand(f16, x), dense_operand(f16, {384, 1536})}, {}, {});
  request.target = cuda_target(90);
  request.target.multiprocessors = 132;
  request.set_typical({{"rows", 8192}});
  std::vector<std::string> names;
  for (const ResolvedTactic& tactic : linear->tactics(request)) {
    if (tactic.name.starts_with("hopper") && tactic.guard.evaluate({{"rows", rows}}))
      names.push_back(tactic.name);
  }
  return names;
}

TEST(HopperTiling, LeavesFarFewerRowsThanTypicalToSmallerTiles) {
  EXPECT_THAT(tactics_for(8192), testing::Contains("hopper_few"));
  EXPECT_THAT(tactics_for(6000), testing::Contains("hopper_few"));
  EXPECT_THAT(tactics_for(5100), testing::ElementsAre("hopper_fewer", "hopper_many_128"));
  EXPECT_THAT(tactics_for(2048), testing::ElementsAre("hopper_fewest"));
}

}  // namespace
}  // namespace opweld::test
