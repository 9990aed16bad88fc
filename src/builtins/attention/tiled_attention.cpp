#include "builtins/attention/attention_problem.hpp"
#include "core/integer.hpp"
#include "embedded/tiled_attention.cu.hpp"
#include "operator/builders.hpp"

namespace opweld {

void launch_tiled_attention(Tactic& t, const AttentionProblem& problem) {
  const std::int64_t size = t.input("q").dim(-1).value();
  const std::int64_t element = size_of(t.input("q").dtype());
  // On sm_90, its smaller tiles can win only where the others would be mostly empty.
  if (size <= 128 && std::min(t.typical(problem.queries), t.typical(problem.keys)) >= 64 &&
      !problem.places && suits_hopper_attention(t, problem, {64}).always())
    t.last_resort();
  const auto pitch = [&](std::int64_t width) { return round_up(width * element, 32) + 16; };
  const auto bytes_for = [&](const AttentionTile& tile) {
    return (tile.queries + tile.keys) * pitch(size) + tile.keys * pitch(tile.columns);
  };
  const auto up_to = [](std::int64_t most, std::int64_t count) {
    return round_up(std::clamp<std::int64_t>(count, 1, most), 16);
  };
  // A thread's registers hold the results of 512 bytes of columns, with the scores of fewer keys.
  const std::int64_t columns = round_up(ceil_divide(size, ceil_divide(size * element, 512)), 16);
  AttentionTile tile{up_to(64, problem.queries.max()),
                     up_to(columns * element > 256 ? 32 : 64, problem.keys.max()), columns};
  while (bytes_for(tile) > state_of(t).request.target.shared_bytes) {
    if (tile.queries == 16) return t.guard(false);
    (tile.keys > 16 ? tile.keys : tile.queries) -= 16;
  }

  const auto source = [&](const char* name, int tensor) {
    const Shape& strides = problem.strides[tensor];
    const Dim alignment = select(problem.is_aligned(t, tensor, 16), 16,
                                 select(problem.is_aligned(t, tensor, 4), 4, 1));
    return Argument::record({t.input(name), strides[0], strides[1], strides[2], alignment});
  };
  const AttentionProblem::Parts parts = problem.parts(t, tile);
  t.kernel("tiled_attention")
      .source(with_device_parts(parts.source + std::string(embedded::tiled_attention_cu)))
      .grid(problem.items(t, tile))
      .block(2 * tile.queries)
      .shared_bytes(bytes_for(tile))
      .overlap_previous()
      .args(source("q", 0), source("k", 1), source("v", 2), parts.problem, parts.scores);
}

}  // namespace opweld
