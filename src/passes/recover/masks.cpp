// An attention's bias that only hides the future, or padding, is replaced by what says so.
#include "codegen/indices.hpp"
#include "core/layout.hpp"
#include "graph/writer.hpp"
#include "passes/passes.hpp"
#include "passes/recover/mask_reader.hpp"
#include "passes/recover/reading.hpp"

namespace opweld {
namespace {

// What a bias does to a key that is not padding, and to one that is.
struct MaskMeaning {
  bool is_causal = false;
  double hiding = -HUGE_VAL;  ///< The highest bias that hides a key.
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
  if (meaning.is_causal) meaning.hiding = seen->second;
  if (real.mask >= 0) meaning.hiding = std::max({meaning.hiding, hidden->first, hidden->second});
  const bool is_alike = meaning.is_causal || hidden->is_first.always();
  return is_alike && meaning.hiding <= hiding_bias ? std::optional(meaning) : std::nullopt;
}

// The mask as [batch, keys]; omitted if the bias reads it in any other way than that.
Expr mask_by_keys(const Expr& mask, const Dim& place, const Shape& scores) {
  if (mask.rank() != 2) return {};
  const Shape tokens{scores[0], scores[3]};
  const Shape all = axis_symbols(scores);
  const Shape at{all[0], all[3]};
  const Shape strides = dense_strides(mask.shape());
  if (identical(place, offset_at(at, strides)))
    return mask.slice(0, 0, tokens[0]).slice(1, 0, tokens[1]);
  return identical(place, offset_at(broadcast_index(mask.shape(), tokens, at), strides))
             ? mask.broadcast(tokens)
             : Expr();
}

// Gives an attention its padding as a mask, or else as a bias of one row.
void set_padding(Editor& editor, Writer& writer, GraphData::Node& attention,
                 const MaskMeaning& meaning, const Shape& scores, bool skips_padding) {
  const Expr bias = writer[std::exchange(attention.input("bias"), -1)];
  const auto is_taken = [&](const Expr& mask) {
    const Schema& schema = attention.definition->schema();
    return schema.takes(schema.input_position("mask"), mask.dtype());
  };
  Expr given = writer[meaning.mask];
  // The bias of an integer mask is known only for 0 and 1.
  const bool is_known = given.dtype() == boolean;
  const GraphData::Node* cast = is_known ? made_by(editor, given.id(), "cast") : nullptr;
  if (cast != nullptr && is_taken(writer[cast->input("x")])) given = writer[cast->input("x")];
  const Expr mask = (is_known || skips_padding) && is_taken(given)
                        ? mask_by_keys(given, meaning.mask_place, scores)
                        : Expr();
  const auto last_row = [&] {
    const Expr whole = bias.reshape_axes(0, 0, Shape(4 - bias.rank(), 1));
    return whole.slice(1, 0, 1).slice(2, -1, whole.dim(2));
  };
  if (mask && (skips_padding || std::isinf(meaning.hiding))) {
    attention.input("mask") = mask.id();
  } else if (skips_padding) {
    const Expr row = last_row();
    attention.input("mask") = (row.reshape({row.dim(0), row.dim(3)}) > hiding_bias / 2)
                                  .broadcast({scores[0], scores[3]})
                                  .id();
  } else if (mask) {
    const Expr row = mask.reshape({scores[0], 1, 1, scores[3]});
    attention.input("bias") =
        row.choose(writer.number(0, bias.dtype()), meaning.hiding).cast(bias.dtype()).id();
  } else {
    // The copy takes in the formulas before it, so that only this row is ever computed.
    attention.input("bias") = last_row().call("copy").id();
  }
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
  if (meaning->is_causal && meaning->mask >= 0) {
    // A query that sees only padding then gives the mean of every key, the later ones too.
    if (std::isfinite(meaning->hiding) && !skips_padding)
      return declined(
          "its bias on later keys is finite, which matters to a text that starts with padding");
    if (!identical(scores[2], scores[3])) return declined("it has more or fewer keys than queries");
  }
  if (meaning->is_causal) attention.attributes["causal"] = true;
  if (meaning->mask >= 0) {
    set_padding(match.editor, writer, attention, *meaning, scores, skips_padding);
  } else {
    attention.input("bias") = -1;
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
