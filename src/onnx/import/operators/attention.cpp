#include "onnx/import/operators/operators.hpp"

namespace opweld::importing {
namespace {

// Which keys the window, the causal rule and the count of real keys leave to each query.
void hide_by_position(const Op& op, Attention& attention) {
  const Dim past = op.optional(4) ? op[4].dim(2) : 0;
  const std::int64_t left = op.integer("left_window_size", -1);
  const std::int64_t right = op.integer("right_window_size", -1);
  if (!op.optional(6) && left < 0 && right < 0) {
    if (op.flag("is_causal")) attention.hide_future(past);
    return;
  }
  const Expr keys = op.writer.arange(attention.k.dim(2));
  Expr queries = op.writer.arange(attention.q.dim(2)).unsqueeze(1) + past;
  if (op.optional(6)) {
    const Expr lengths = op[6].along(0, 4);
    attention.hide(keys < lengths);
    if (!op.optional(4)) queries = queries + lengths - attention.q.dim(2);
  }
  if (op.flag("is_causal")) attention.hide(keys <= queries);
  if (left >= 0) attention.hide(keys >= queries - left);
  if (right >= 0) attention.hide(keys <= queries + right);
}

Results attention_node(const Op& op) {
  const bool is_merged = op[0].rank() == 3;
  const auto by_heads = [&](std::size_t input, const char* heads) {
    return is_merged ? split_heads(op, op[input], op.count(heads)) : op[input];
  };
  Attention attention{.q = by_heads(0, "q_num_heads"),
                      .k = after_cache(op, op.optional(4), by_heads(1, "kv_num_heads")),
                      .v = after_cache(op, op.optional(5), by_heads(2, "kv_num_heads")),
                      .scale = op.real("scale", 0),
                      .soft_cap = op.real("softcap", 0)};
  if (op.has("scale") && attention.scale == 0) attention.q = attention.q * 0;
  if (const Expr mask = op.optional(3)) {
    // One that is too short hides the last keys.
    const Dim missing = attention.k.dim(2) - mask.dim(-1);
    const Dim extra = op.opset >= 24 && (op.optional(6) || missing.is_constant()) ? missing : 0;
    if (mask.dtype() == boolean) {
      attention.hide(mask.pad(-1, 0, extra, 0));
    } else {
      attention.add_bias(mask.cast(attention.q.dtype()).pad(-1, 0, extra, -HUGE_VAL));
    }
  }
  hide_by_position(op, attention);
  Exprs stages;
  const Expr y = attention.result(op, op.wants(3) ? &stages : nullptr);
  const Expr shown =
      stages.empty()
          ? Expr()
          : stages[axis_index(op.integer("qk_matmul_output_mode", 0), stages.size())].cast(
                y.dtype());
  return {is_merged ? merge_heads(y) : y, attention.k, attention.v, shown};
}

Results rotary_embedding(const Op& op) {
  const bool is_merged = op[0].rank() == 3;
  const Expr heads = is_merged ? split_heads(op, op[0], op.count("num_heads")) : op[0];
  const Dim half = op.integer("rotary_embedding_dim", 0) != 0 ? op.count("rotary_embedding_dim") / 2
                                                              : heads.dim(3) / 2;
  const auto at_positions = [&](const Expr& table) {
    return (op.optional(3) ? op.writer.call("gather", {table, op[3]}) : table).slice(-1, 0, half);
  };
  const Expr y =
      rotate_heads(heads, at_positions(op[1]), at_positions(op[2]), op.flag("interleaved"));
  return is_merged ? merge_heads(y) : y;
}

}  // namespace

void Attention::add_bias(const Expr& addend) { bias = bias ? bias + addend : addend; }

void Attention::hide(const Expr& is_seen, double penalty) {
  add_bias(is_seen.choose(q.writer().number(0, q.dtype()), penalty));
}

void Attention::hide_future(const Dim& offset) {
  is_causal = identical(offset, 0);
  if (!is_causal)
    hide(q.writer().arange(k.dim(2)) <= q.writer().arange(q.dim(2)).unsqueeze(1) + offset);
}

Expr Attention::result(const Op& op, Exprs* stages) {
  const Dim batch = op.equal_extent(q.dim(0), op.equal_extent(k.dim(0), v.dim(0)));
  const Dim keys = op.equal_extent(k.dim(2), v.dim(2));
  q = op.fitted(q, 0, batch);
  k = op.fitted(op.fitted(k, 0, batch), 2, keys);
  v = op.fitted(op.fitted(v, 0, batch), 2, keys);
  if (stages == nullptr && soft_cap == 0 && is_model_float(q.dtype()) && k.dtype() == q.dtype() &&
      v.dtype() == q.dtype() && identical(v.shape(), k.shape())) {
    return op.writer.call(
        "attention", {q, k, v, {}, bias ? bias.fitted_to({batch, q.dim(1), q.dim(2), keys}) : bias},
        {{"scale", scale}, {"causal", is_causal}});
  }

  if (is_causal) hide(op.writer.arange(keys) <= op.writer.arange(q.dim(2)).unsqueeze(1));
  const Dim group = q.dim(1) / max(k.dim(1), 1);
  const Expr products = matmul(op, q.widened(), k.widened().repeat(1, group).move_axis(3, 2));
  const Expr scaled = scale != 0
                          ? products * scale
                          : products * op.writer.number(q.dim(3), products.dtype()).call("rsqrt");
  const Expr capped = soft_cap != 0 ? (scaled / soft_cap).call("tanh") * soft_cap : scaled;
  const Expr biased = bias ? capped + bias.cast(capped.dtype()) : capped;
  const Expr shares = softmax(biased, -1);
  if (stages != nullptr) *stages = {scaled, capped, biased, shares};
  return matmul(op, shares, v.cast(shares.dtype()).repeat(1, group)).cast(q.dtype());
}

Expr split_heads(const Op& op, const Expr& x, std::int64_t heads) {
  return op.reshaped(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}).transpose({0, 2, 1, 3});
}

Expr merge_heads(const Expr& x) {
  return x.transpose({0, 2, 1, 3}).reshape_axes(2, 2, {x.dim(1) * x.dim(3)});
}

Expr after_cache(const Op& op, const Expr& cache, const Expr& fresh) {
  if (!cache) return fresh;
  Expr earlier = cache;
  for (const int axis : {0, 1, 3}) earlier = op.fitted(earlier, axis, fresh.dim(axis));
  return concat({earlier, fresh}, 2);
}

Expr rotate_heads(const Expr& heads, const Expr& cosines, const Expr& sines, bool is_interleaved) {
  const Dim half = cosines.dim(-1);
  const Expr x = heads.widened();
  const Expr first = is_interleaved ? x.slice(3, 0, 2 * half, 2) : x.slice(3, 0, half);
  const Expr second = is_interleaved ? x.slice(3, 1, 2 * half, 2) : x.slice(3, half, 2 * half);
  const Expr cosine = cosines.unsqueeze(1);
  const Expr sine = sines.unsqueeze(1);
  const Expr turned = stack({first * cosine - second * sine, first * sine + second * cosine},
                            is_interleaved ? 4 : 3)
                          .reshape_axes(3, 2, {2 * half});
  return concat({turned.reshape(x.slice(3, 0, 2 * half).shape()), x.slice(3, 2 * half, x.dim(3))},
                3)
      .cast(heads.dtype());
}

void add_attention(Translations& table) {
  table.add("Attention", attention_node);
  table.add("RotaryEmbedding", rotary_embedding);
}

}  // namespace opweld::importing
