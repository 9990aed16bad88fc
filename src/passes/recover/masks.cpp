// An attention's bias that only hides the future, or padding, is replaced by what says so.
#include "codegen/indices.hpp"
#include "core/layout.hpp"
#include "graph/writer.hpp"
#include "passes/passes.hpp"
#include "passes/recover/mask_reader.hpp"

namespace opweld {
namespace {

// With a bias this low, a key has no share beside one that has none.
constexpr double hiding_bias = -1e4;

// What a bias does to a key that is not padding, and to one that is.
struct MaskMeaning {
  bool is_causal = false;
  double lowest_share = -HUGE_VAL;  ///< The highest bias that hides a key.
  int mask = -1;
  Dim mask_place;
};

std::optional<MaskMeaning> meaning_of(const Editor& editor, int bias, const Shape& scores) {
  const Shape at = axis_symbols(scores);
  const Shape index = broadcast_index(editor.operand(bias).shape, scores, at);
  MaskReader real(editor, 1);
  MaskReader padding(editor, 0);
  std::optional<TwoValued> seen = real.floats_at(bias, index);
  const std::optional<TwoValued> hidden = padding.floats_at(bias, index);
  if (!seen || !hidden || uses_any_axis({real.mask_place}, {1, 2})) return std::nullopt;
  if (seen->first != 0) seen = TwoValued{!seen->is_first, seen->second, seen->first};

  MaskMeaning meaning{!seen->is_first.always(), -HUGE_VAL, real.mask, real.mask_place};
  if (seen->first != 0 ||
      (meaning.is_causal && !identical(seen->is_first.indicator(), (at[3] <= at[2]).indicator())))
    return std::nullopt;
  if (meaning.is_causal) meaning.lowest_share = seen->second;
  if (real.mask >= 0)
    meaning.lowest_share = std::max({meaning.lowest_share, hidden->first, hidden->second});
  const bool is_alike = meaning.is_causal || hidden->is_first.always();
  return is_alike && meaning.lowest_share <= hiding_bias ? std::optional(meaning) : std::nullopt;
}

Outcome simplify_bias(const Match& match, bool skips_padding) {
  Writer writer(match.editor, match.root);
  GraphData::Node attention = match.root;
  const Expr q = writer[attention.input("q")];
  const Shape scores{q.dim(0), q.dim(1), q.dim(2), writer[attention.input("k")].dim(2)};
  const Expr bias = writer[match["bias"]];
  const bool is_by_key = bias.rank() < 2 || identical(bias.dim(-2), 1);
  if (is_by_key && !skips_padding) return {};
  const std::optional<MaskMeaning> meaning = meaning_of(match.editor, bias.id(), scores);
  if (!meaning) return declined("its bias does more than hide padding and the future");

  attention.input("bias") = -1;
  if (meaning->is_causal) attention.attributes["causal"] = true;
  if (meaning->mask >= 0) {
    // A query that sees only padding then gives the mean of every key, the later ones too.
    if (meaning->is_causal && std::isfinite(meaning->lowest_share) && !skips_padding)
      return declined(
          "its bias on later keys is finite, which matters to a text that starts with padding");
    if (meaning->is_causal && !identical(scores[2], scores[3]))
      return declined("it has more or fewer keys than queries");
    const Expr whole = bias.reshape_axes(0, 0, Shape(4 - bias.rank(), 1));
    const Expr row = whole.slice(1, 0, 1).slice(2, -1, whole.dim(2));
    const Expr given = writer[meaning->mask];
    const Shape tokens{scores[0], scores[3]};
    const Shape at = axis_symbols(scores);
    const bool is_given = identical(given.shape(), tokens) &&
                          identical(meaning->mask_place, at[0] * tokens[1] + at[3]) &&
                          attention.definition->schema().takes(3, given.dtype());
    if (skips_padding) {
      attention.input("mask") =
          (is_given ? given
                    : (row.reshape({row.dim(0), row.dim(3)}) > hiding_bias / 2).broadcast(tokens))
              .id();
    } else {
      // The copy takes in the formulas before it, so that only this row is ever computed.
      attention.input("bias") = row.call("copy").id();
    }
  }
  match.editor.replace(match.root, std::move(attention));
  return fired();
}

}  // namespace

Rules mask_rules(bool skips_padding) {
  using namespace pattern;
  return {{"mask from a bias", op("attention", {{"bias", any("bias")}, {"mask", omitted()}}),
           [skips_padding](const Match& match) { return simplify_bias(match, skips_padding); }}};
}

}  // namespace opweld
