#include "builtins/gemm/hopper_tiling.hpp"

#include "builtins/gemm/gemm.hpp"
#include "core/integer.hpp"

namespace opweld {

bool suits_hopper(const Operand& weight, const Target& target) {
  const auto is_fixed = [](const Dim& extent) {
    return extent.is_constant() && extent.value() > 0 && extent.value() <= max_integer_depth;
  };
  return target.architecture == 90 && std::ranges::all_of(weight.shape, is_fixed) &&
         weight.shape[0].value() % 8 == 0 &&
         weight.shape[1].value() * size_of(weight.dtype) % 16 == 0;
}

HopperProblem::HopperProblem(const Operand& weight, const Target& on)
    : target(on),
      is_f32(weight.dtype == f32),
      columns(weight.shape[0].value()),
      channel_bytes(weight.shape[1].value() * size_of(weight.dtype)),
      taps(volume(Shape(weight.shape.begin() + 2, weight.shape.end())).value()),
      chunks(taps * ceil_divide(channel_bytes, chunk_bytes)) {}

std::int64_t HopperProblem::run(const Tiling& tiling) { return tiling.columns % 32 == 0 ? 8 : 4; }

// All of a block's weights should be in place before its rows are, so few rows get many narrow
// tiles.
std::optional<Tiling> HopperProblem::best_in_one_wave(std::int64_t rows) const {
  std::optional<Tiling> best;
  for (const std::int64_t height : {64, 128}) {
    for (const std::int64_t width : {16, 32, 48, 64, 96, 128, 144, 160, 192}) {
      // The widest leave no registers for a second set of sums, or for many moments.
      if (width > 128 && (height < 128 || is_f32 || moment_span == short_span)) continue;
      if (!stays_in_group(width) || (is_width_fixed() && width != moment_span)) continue;
      for (const std::int64_t split : {1, 2, 4, 8}) {
        const Tiling tiling{height, width, split};
        const std::int64_t blocks = ceil_divide(rows, height) * ceil_divide(columns, width) * split;
        // Clusters cannot fill a GPU, whose multiprocessors come in uneven groups.
        const bool can_split = height == 64 && !is_width_fixed() && chunks % split == 0 &&
                               chunks / split >= 3 && pieces(tiling) % split == 0 &&
                               4 * blocks <= 3 * target.multiprocessors;
        if (blocks <= target.multiprocessors && (split == 1 || can_split) &&
            (moment_span == 0 || run(tiling) == 8) && (!best || cycles(tiling) < cycles(*best)))
          best = tiling;
      }
    }
  }
  return best;
}

// The columns in all the tiles of the block that has the most.
Dim HopperProblem::busiest(const Dim& rows, std::int64_t width) const {
  return cdiv(cdiv(rows, 128) * ceil_divide(columns, width), target.multiprocessors) * width;
}

Condition HopperProblem::is_worth_width(const Dim& rows, std::int64_t width) const {
  if (width == 128) return true;
  // Wide tiles are a tenth faster, unless the last round of them leaves more of the GPU idle.
  return width > 128 ? 10 * busiest(rows, width) <= 11 * busiest(rows, 128)
                     : busiest(rows, width) < busiest(rows, 128);
}

std::int64_t HopperProblem::best_long_span(std::int64_t rows, TypicalSize size) const {
  std::optional<Tiling> best;
  HopperProblem fixed = *this;
  for (const std::int64_t span : {64, 96, 128, 192}) {
    fixed.moment_span = span;
    const std::optional<Tiling> tiling = fixed.best_in_one_wave(rows);
    if (columns % span == 0 && tiling && (!best || cycles(*tiling) < cycles(*best))) best = tiling;
  }
  if (best) return best->columns;
  // A span fixes the tiles' width at all of a plan's sizes, and at some the last round of wide
  // tiles leaves most of the GPU idle. So they must save work at a size that the user asked for.
  const bool is_wide_faster =
      size == TypicalSize::given && (busiest(rows, 192) < busiest(rows, 128)).always();
  if (columns % 192 == 0 && (columns % 128 != 0 || is_wide_faster)) return 192;
  return columns % 128 == 0 ? 128 : 0;
}

// A rough time for a block, fitted on an H100 with the kernels in a chain. The tensor cores and
// the loads from L2 overlap.
std::int64_t HopperProblem::cycles(const Tiling& tiling) const {
  const std::int64_t own_chunks = chunks / tiling.split;
  const std::int64_t resident =
      std::min(own_chunks, target.shared_bytes / chunk_bytes / (tiling.rows + tiling.columns));
  const std::int64_t each = std::max(2 * tiling.columns, 64 + tiling.columns);
  // With f32 a group has three products for one, and then adds them up itself.
  const std::int64_t products =
      own_chunks *
      (is_f32 ? std::max(tiling.rows / 64 * 3 * each, 4 * each + 150) : tiling.rows / 64 * each);
  const std::int64_t loads =
      2 * (tiling.rows * own_chunks + tiling.columns * (own_chunks - resident));
  const std::int64_t stores = 8 * tiling.columns + (run(tiling) < 8 ? 200 : 0);
  return std::max(products, loads) + stores + (tiling.split > 1 ? 520 * tiling.split : 0);
}

}  // namespace opweld
