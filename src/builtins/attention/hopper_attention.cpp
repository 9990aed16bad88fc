#include "builtins/attention/attention_problem.hpp"
#include "core/integer.hpp"
#include "embedded/hopper_attention.cu.hpp"
#include "kernels/sm90/wgmma.hpp"
#include "operator/builders.hpp"
#include "opweld/tensor_map.hpp"

namespace opweld {
namespace {

// As in hopper_attention.cu.
struct AttentionRings {
  AttentionTile tile;
  std::int64_t size;
  std::int64_t query_stages = 1;
  std::int64_t stages = 2;

  std::int64_t bytes() const {
    const std::int64_t row = 2 * round_up(size, 64);
    return query_stages * tile.queries * row +
           stages * tile.keys * (row + 2 * round_up(tile.columns, 64)) + 3 * 1024;
  }

  // For the scores, the last tile's weights and the results.
  std::int64_t registers() const { return tile.keys / 2 + tile.keys / 4 + tile.columns / 2; }
};

bool is_short(const HopperBlock& block) { return block.most_keys <= short_lengths.back(); }

// Whether a sequence is within one of `short_lengths`, and other sequences may be longer.
Condition is_within(const Tactic& t, const AttentionProblem& problem, std::int64_t length) {
  const Dim longest = max(problem.queries, problem.keys);
  const bool varies = problem.keys.max() > short_lengths.back();
  return varies && t.input("q").dim(-1).value() <= 128 ? longest <= length : Condition(false);
}

std::optional<AttentionRings> rings_for(const Tactic& t, const AttentionProblem& problem,
                                        const HopperBlock& block) {
  const std::int64_t queries = block.queries;
  const std::int64_t size = t.input("q").dim(-1).value();
  const std::int64_t room = state_of(t).request.target.shared_bytes - reserved_shared_bytes;
  AttentionRings rings{
      {queries, block.most_keys, round_up(ceil_divide(size, ceil_divide(size, 256)), 16)}, size};
  if (block.resident > 1 && size > 32) return std::nullopt;
  const std::int64_t registers = block.resident > 1 || queries == 256 ? 80
                                 : queries == 192                     ? 128
                                                                      : 192;
  while (rings.bytes() > room || rings.registers() > registers) rings.tile.keys -= 16;
  if (rings.tile.keys < (queries == 64 ? 32 : 64)) return std::nullopt;
  // Tiles of one length waste the least on a short sequence. They are never much shortened for the
  // typical one, since others may be far longer.
  const std::int64_t typical = t.typical(problem.keys);
  const std::int64_t keys = std::max<std::int64_t>(
      typical > 2 * rings.tile.keys && !problem.places ? typical : problem.keys.max(), 1);
  if (keys < 1024 && !is_short(block))
    rings.tile.keys = round_up(ceil_divide(keys, ceil_divide(keys, rings.tile.keys)), 16);
  // One group is for little work, where a small block can start beside the kernel before it.
  if (queries == 64) return rings;
  for (std::int64_t* stages : {&rings.query_stages, &rings.stages, &rings.stages}) {
    ++*stages;
    if (rings.bytes() > room) --*stages;
  }
  return rings;
}

}  // namespace

Condition suits_hopper_attention(const Tactic& t, const AttentionProblem& problem,
                                 const HopperBlock& block) {
  const TensorDesc q = t.input("q");
  // The last group should have queries. Blocks of two groups also serve lengths besides the
  // typical.
  const std::int64_t queries =
      block.queries > 128 ? t.typical(problem.queries) : problem.queries.max();
  if (t.architecture() != 90 || q.dtype() == f32 || q.dim(-1).value() % 8 != 0 ||
      queries <= block.queries - 64 || !rings_for(t, problem, block))
    return false;
  // Packed sequences with no keys have no queries either.
  Condition suits = problem.places ? Condition(true) : problem.keys > 0;
  // With narrow heads, small blocks are about as fast, and take over where large ones would idle.
  if (block.queries > 64 && q.dim(-1).value() <= 32 && !is_short(block)) {
    const auto padded = [&](std::int64_t tile) { return cdiv(problem.queries, tile) * tile; };
    suits = suits && (problem.queries == t.typical(problem.queries) ||
                      10 * padded(block.queries) <= 11 * padded(64));
  }
  for (int tensor = 0; tensor < 4; ++tensor) {
    suits = suits && problem.is_aligned(t, tensor);
    for (int axis = 0; axis < 3; ++axis) suits = suits && problem.strides[tensor][axis] >= 0;
  }
  return suits;
}

void launch_hopper_attention(Tactic& t, const AttentionProblem& problem, const HopperBlock& block) {
  t.guard(suits_hopper_attention(t, problem, block));
  if (state_of(t).result.guard.never()) return;
  const DType dtype = t.input("q").dtype();
  const Dim size = t.input("q").dim(-1);
  const AttentionRings rings = rings_for(t, problem, block).value();
  const AttentionTile& tile = rings.tile;
  const auto map = [&](const char* name, int tensor, const Dim& rows, std::int64_t box) {
    const Shape& strides = problem.strides[tensor];
    const Dim outermost = problem.places ? problem.batch * rows : problem.batch;
    return TileMap{2 * size,
                   {{rows, 2 * strides[2], box},
                    {t.input(name).dim(1), 2 * strides[1], 1},
                    {outermost, 2 * strides[0], 1}}}
        .of(t.input(name));
  };
  const AttentionProblem::Parts parts = problem.parts(t, tile,
                                                      {{"query_stages", rings.query_stages},
                                                       {"stages", rings.stages},
                                                       {"resident", block.resident}});
  const std::vector<Wgmma> instructions{{"multiply_keys", dtype, tile.keys},
                                        {.name = "multiply_values",
                                         .dtype = dtype,
                                         .columns = tile.columns,
                                         .a_is_in_registers = true,
                                         .b_is_transposed = true}};
  t.kernel("hopper_attention")
      .source(with_hopper_parts(instructions,
                                parts.source + std::string(embedded::hopper_attention_cu)))
      .grid(min(problem.items(t, tile), block.resident * t.multiprocessors()))
      .block(2 * block.queries + (block.queries == 64 ? 32 : 128))
      .shared_bytes(rings.bytes())
      .overlap_previous()
      .args(map("q", 0, problem.queries, tile.queries), map("k", 1, problem.keys, tile.keys),
            map("v", 2, problem.keys, tile.keys), parts.problem, parts.scores);
}

void launch_short_attention(Tactic& t, const AttentionProblem& problem, std::int64_t length) {
  t.guard(is_within(t, problem, length));
  if (length > short_lengths.front()) t.guard(!is_within(t, problem, short_lengths.front()));
  const bool has_one_group = std::min(length, problem.queries.max()) <= 64;
  const bool is_small = length <= 64 && t.input("q").dim(-1).value() <= 32;
  launch_hopper_attention(t, problem, {has_one_group ? 64 : 128, is_small ? 3 : 1, length});
}

void launch_long_attention(Tactic& t, const AttentionProblem& problem, const HopperBlock& block) {
  t.guard(!is_within(t, problem, short_lengths.back()));
  launch_hopper_attention(t, problem, block);
}

}  // namespace opweld
