// What the tactics of every attention operator share on a GPU.
#pragma once

#include <array>
#include <cmath>

#include "builtins/attention/score_source.hpp"
#include "kernels/source.hpp"
#include "opweld/declaration.hpp"

namespace opweld {

/// What y is multiplied by: if it has 8 bits, the inverse of the attribute `output_scale`.
template <class Source>
double attention_factor(const Source& source, DType y) {
  return size_of(y) == 1 ? 1 / source.template attr<double>("output_scale") : 1;
}

/// What the scores are multiplied by, for a head of a fixed size.
template <class Source>
double attention_scale(const Source& source) {
  const auto given = source.template attr<double>("scale");
  return given != 0 ? given : 1 / std::sqrt(Dim(source.input("q").dim(-1)).value());
}

/// How many heads of q share one of k and v.
inline Dim heads_in_group(const Arguments& arguments) {
  const Dim heads = arguments.input("q").dim(1);
  const Dim shared = arguments.input("k").dim(1);
  return identical(heads, shared) ? 1 : heads / max(shared, 1);
}

/// What a block takes at a time.
struct AttentionTile {
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t columns;  ///< Of the result. Several blocks share a head that has more.
};

/// Of the tactic's q, k, v and y.
struct AttentionProblem {
  /// The strides of q, k, v and y, for the batch, head and position axes.
  std::array<Shape, 4> strides;
  Dim batch;
  Dim heads;
  Dim queries;
  Dim keys;
  std::optional<TensorDesc> mask;
  std::optional<TensorDesc> places;  ///< As `Problem` in attention_parts.cuh has them.
  /// Its loads name positions among the tactic's operands. The attribute `causal` is added to it.
  ScoreFormula scores;

  /// Whether each row of q, k, v or y, by its number, starts at a multiple of `bytes`.
  Condition is_aligned(const Tactic& t, int tensor, std::int64_t bytes = 16) const;
  /// The tiles of queries in all heads, once for each part of the columns.
  Dim items(const Tactic& t, const AttentionTile& tile) const;

  /// The source that goes before a kernel's own, and the kernel's last two arguments.
  struct Parts {
    std::string source;
    Argument problem;
    Argument scores;
  };
  Parts parts(Tactic& t, const AttentionTile& tile, std::vector<ConfigMember> more = {}) const;
};

/// Whether the kernels below take a head of this size on a GPU of this architecture.
bool suits_tensor_cores(const Dim& size, int architecture);

/// It takes every problem for which `suits_tensor_cores` holds.
void launch_tiled_attention(Tactic& t, const AttentionProblem& problem);

struct HopperBlock {
  std::int64_t queries;
  /// How many share a multiprocessor. Several take shorter tiles of keys, and only narrow heads.
  std::int64_t resident = 1;
  std::int64_t most_keys = 128;  ///< In a tile.
};

/// For sm_90. The launch is guarded by the condition.
Condition suits_hopper_attention(const Tactic& t, const AttentionProblem& problem,
                                 const HopperBlock& block);
void launch_hopper_attention(Tactic& t, const AttentionProblem& problem, const HopperBlock& block);

/// A tile takes as long for the keys past a sequence's end as for its own. So where lengths vary
/// widely, those up to each of these have a kernel with shorter tiles.
constexpr std::array<std::int64_t, 2> short_lengths{64, 96};
/// Takes the sequences for which `length` is the least of those that is enough.
void launch_short_attention(Tactic& t, const AttentionProblem& problem, std::int64_t length);
/// Takes the rest.
void launch_long_attention(Tactic& t, const AttentionProblem& problem, const HopperBlock& block);

}  // namespace opweld
