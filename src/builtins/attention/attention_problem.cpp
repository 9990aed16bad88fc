#include "builtins/attention/attention_problem.hpp"

#include <cmath>

#include "builtins/arrangement.hpp"
#include "codegen/indices.hpp"
#include "core/integer.hpp"
#include "core/text.hpp"
#include "embedded/attention_parts.cuh.hpp"
#include "schedule/direction.hpp"

namespace opweld {
namespace {

// How many heads' keys and values fit half of L2, in sections of about one length.
Dim heads_in_section(const Tactic& t, const Dim& all, const Dim& keys) {
  constexpr std::int64_t cached_bytes = 24 << 20;
  const TensorDesc k = t.input("k");
  const Dim head_bytes = max(2 * keys * k.dim(-1) * size_of(k.dtype()), 1);
  const Dim most = max(cached_bytes / head_bytes * heads_in_group(t), 1);
  return max(cdiv(all, max(cdiv(all, most), 1)), 1);
}

}  // namespace

Condition AttentionProblem::is_aligned(const Tactic& t, int tensor, std::int64_t bytes) const {
  const TensorDesc own = tensor < 3 ? t.input(std::array{"q", "k", "v"}[tensor]) : t.output("y");
  // A result of 8 bits leaves in runs of eight too.
  const std::int64_t run = bytes / size_of(t.input("q").dtype());
  Condition holds = own.aligned(bytes);
  for (int axis = 0; axis < 3; ++axis) holds = holds && strides[tensor][axis] % run == 0;
  return holds;
}

Dim AttentionProblem::items(const Tactic& t, const AttentionTile& tile) const {
  return batch * heads * cdiv(t.input("q").dim(-1), tile.columns) * cdiv(queries, tile.queries);
}

AttentionProblem::Parts AttentionProblem::parts(Tactic& t, const AttentionTile& tile,
                                                std::vector<ConfigMember> more) const {
  const TensorDesc q = t.input("q");
  const TensorDesc y = t.output("y");
  const std::int64_t size = q.dim(-1).value();
  const bool is_masked = mask && *mask;
  t.guard(items(t, tile) < std::int64_t{1} << 30U);
  more.insert(more.end(), {{"Element", q.dtype()},
                           {"Result", y.dtype()},
                           {"Mask", is_masked ? mask->dtype() : boolean},
                           {"size", size},
                           {"queries", tile.queries},
                           {"keys", tile.keys},
                           {"columns", tile.columns},
                           {"is_masked", is_masked},
                           {"is_packed", places.has_value()},
                           {"is_grouped", !identical(heads_in_group(t), 1)}});

  const Shape extents{batch, heads, queries, keys};
  const Shape at = axis_symbols(extents);
  ScoreFormula whole = scores;
  if (t.attr<bool>("causal")) whole.seen = whole.seen && at[3] <= at[2];
  const double scale = attention_scale(t);
  const Argument null = t.on_device(0);
  const Argument problem = Argument::record(
      {is_masked ? *mask : null, places ? *places : null, y, nan_fault(t, y.dtype()), batch, heads,
       heads_in_group(t), queries, keys, strides[3][0], strides[3][1], strides[3][2],
       is_aligned(t, 3),
       whole.seen.always()
           ? 1
           : heads_in_section(t, batch * heads * ceil_divide(size, tile.columns), keys),
       backwards_symbol(), scale, attention_factor(t, y.dtype())});
  // With no formula, the running maximum is taken before the scores are scaled.
  if (scale < 0 && !whole.modifies())
    whole.formula = {{{Opcode::input}, {Opcode::cast, f32, {0}}}, {1}};
  const ScoreSource generated = source_of(t, whole, extents);
  return {formatted("{}{}{}", config_struct("Config", more), generated.text,
                    embedded::attention_parts_cuh),
          problem, generated.argument};
}

bool suits_tensor_cores(const Dim& size, int architecture) {
  return architecture >= 80 && size.is_constant() && size.value() > 0 && size.value() <= 512;
}

}  // namespace opweld
