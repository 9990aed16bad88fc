// How opweld's own GEMM for sm_90 cuts a problem into tiles.
#pragma once

#include "builtins/gemm/normed_linear.hpp"
#include "operator/resolved.hpp"
#include "schedule/size_class.hpp"

namespace opweld {

/// The depth that one copy takes of each row.
constexpr std::int64_t chunk_bytes = 128;

/// As in hopper_gemm.cu.
struct Tiling {
  /// A block takes one tile, or several. Its groups work on each together, or take them in turn.
  enum class Tiles { one, together, alternately };

  std::int64_t rows;
  std::int64_t columns;
  std::int64_t split = 1;
  Tiles tiles = Tiles::one;

  bool persists() const { return tiles != Tiles::one; }
  bool alternate() const { return tiles == Tiles::alternately; }
  std::int64_t groups() const { return alternate() ? 2 : rows / 64; }
  std::int64_t strips() const { return alternate() ? rows / 64 : 1; }
};

/// Whether the GEMM takes this weight at some shapes. With rows that are counted on the device, it
/// then does at all.
bool suits_hopper(const Operand& weight, const Target& target);

/// For a weight that it takes.
struct HopperProblem {
  HopperProblem(const Operand& weight, const Target& on);

  const Target& target;
  bool is_f32;
  std::int64_t columns;
  std::int64_t group_columns = columns;  ///< Fewer in a convolution with groups.
  std::int64_t channel_bytes;
  std::int64_t taps;
  std::int64_t chunks;
  /// As in normed_linear.hpp, if it measures a norm.
  std::int64_t moment_span = 0;

  /// A long span is a whole tile's.
  bool is_width_fixed() const { return moment_span > short_span; }

  /// How many neighbouring columns one thread has.
  static std::int64_t run(const Tiling& tiling);
  /// A piece is a run from each lane.
  static std::int64_t pieces(const Tiling& tiling) {
    return 2 * tiling.columns / (4 * run(tiling));
  }

  /// A tile's columns share their rows of x, so they must be of one group.
  bool stays_in_group(std::int64_t width) const {
    return group_columns == columns || group_columns % width == 0;
  }

  /// The fastest tiling whose blocks all run at once, if there are few enough rows for one.
  std::optional<Tiling> best_in_one_wave(std::int64_t rows) const;

  /// For many rows: whether tiles of this width should be tried beside those of 128 columns.
  Condition is_worth_width(const Dim& rows, std::int64_t width) const;

  /// The long span with which it would best measure a norm; 0 if none divides its columns.
  std::int64_t best_long_span(std::int64_t rows, TypicalSize size) const;

 private:
  Dim busiest(const Dim& rows, std::int64_t width) const;
  std::int64_t cycles(const Tiling& tiling) const;
};

}  // namespace opweld
