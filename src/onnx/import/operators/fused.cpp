// The fused operators that ONNX Runtime's optimiser writes.
#include "onnx/import/operators/operators.hpp"

namespace opweld::importing {
namespace {

Expr plus_optional(const Expr& x, const Expr& addend) { return addend ? x + addend : x; }

void refuse_flags(const Op& op, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (op.flag(name)) fail("opweld does not take its attribute {}", name);
  }
}

// A mask has a length for each text, maybe followed by a start for each; or 1 for each key that is
// seen.
void hide_padding(const Op& op, Attention& attention, const Expr& mask) {
  const double penalty = op.real("mask_filter_value", -10000);
  if (mask.rank() == 2) return attention.hide(mask.reshape_axes(1, 0, {1, 1}) > 0, penalty);
  if (mask.rank() == 3) return attention.hide(mask.unsqueeze(1) > 0, penalty);
  const Dim batch = attention.q.dim(0);
  const Expr keys = op.writer.arange(attention.k.dim(2));
  if (mask.rank() != 1) fail("opweld does not take a mask of {}", mask);
  if (!identical(mask.size(), 2 * batch))
    return attention.hide(keys < op.fitted(mask, 0, batch).along(0, 4), penalty);
  attention.hide((keys < mask.slice(0, 0, batch).along(0, 4)) &
                     (keys >= mask.slice(0, batch, 2 * batch).along(0, 4)),
                 penalty);
}

Expr attend_with_masks(const Op& op, Attention& attention, const Expr& mask, const Expr& bias) {
  attention.scale = op.real("scale", 0);
  if (mask) hide_padding(op, attention, mask);
  if (bias) attention.add_bias(bias);
  if (op.flag("unidirectional")) attention.hide_future(attention.k.dim(2) - attention.q.dim(2));
  return merge_heads(attention.result(op));
}

Results projecting_attention(const Op& op) {
  refuse_flags(op, {"do_rotary", "past_present_share_buffer"});
  const Axes stated = op.integers("qkv_hidden_sizes");
  const Shape widths =
      stated.size() == 3 ? Shape(stated.begin(), stated.end()) : Shape(3, op[1].dim(1) / 3);
  const Exprs weights = split_into(op[1], 1, widths);
  const Exprs biases = op.optional(2) ? split_into(op[2], 0, widths) : Exprs(3);
  const auto heads = [&](int i) {
    return split_heads(op, plus_optional(matmul(op, op[0], weights[i]), biases[i]),
                       op.count("num_heads"));
  };
  const auto cache = [&](int i) { return op.optional(4) ? op[4].at(0, i) : Expr(); };
  Attention attention{heads(0), after_cache(op, cache(0), heads(1)),
                      after_cache(op, cache(1), heads(2))};
  const Expr y = attend_with_masks(op, attention, op.optional(3), op.optional(5));
  return {y, op.wants(1) ? stack({attention.k, attention.v}, 0) : Expr()};
}

Results multi_head_attention(const Op& op) {
  if (op.optional(8) || op.optional(9))
    fail("opweld does not take its inputs past_sequence_length and cache_indirection");
  const std::int64_t count = op.count("num_heads");
  // q, k and v may be packed in one tensor, or k and v in another.
  const auto merged = [&](int i) {
    const int holder = op[0].rank() == 5 ? 0 : i > 0 && op[1].rank() == 5 ? 1 : -1;
    if (holder < 0) return op[i];
    const Expr own = op[holder].at(3, i - holder);
    return own.reshape_axes(2, 2, {own.dim(2) * own.dim(3)});
  };
  const Dim width = merged(0).dim(2);
  const auto heads = [&](int i) {
    const Expr x = merged(i);
    if (x.rank() == 4) return x;
    return split_heads(op, op.optional(3) ? x + op[3].slice(0, width * i, width * i + x.dim(2)) : x,
                       count);
  };
  Attention attention{heads(0), after_cache(op, op.optional(6), heads(1)),
                      after_cache(op, op.optional(7), heads(2))};
  const Expr y = attend_with_masks(op, attention, op.optional(4), op.optional(5));
  return {y, attention.k, attention.v};
}

Results embed_layer_normalization(const Op& op) {
  const Expr ids = op[0];
  const auto rows = [&](std::size_t table, const Expr& indices) {
    return op.writer.call("gather", {op[table], op.fitted(indices, 1, ids.dim(1))});
  };
  Expr sum = rows(2, ids);
  if (op.optional(1)) sum = sum + rows(4, op.fitted(op[1], 0, ids.dim(0)));
  sum = sum + (op.optional(8) ? rows(3, op[8]) : op[3].slice(0, 0, ids.dim(1)));
  const Expr lengths =
      op.optional(7)
          ? (op.fitted(op.fitted(op[7], 0, ids.dim(0)), 1, ids.dim(1)) == 1).cast(i32).sum({1})
          : op.writer.zeros({ids.dim(0)}, i32);
  return {normalized(op, "layer_norm", sum, 2, op[5], op[6], op.real("epsilon", 1e-12)), lengths,
          sum};
}

Results skip_normalization(const Op& op, bool is_centred) {
  if (op.wants(1) || op.wants(2)) fail("opweld does not give its mean and variance");
  const Expr sum = plus_optional(op[0], op.optional(is_centred ? 4 : 3)) + op[1];
  const Expr y = normalized(op, is_centred ? "layer_norm" : "rms_norm", sum, sum.axis(-1), op[2],
                            is_centred ? op.optional(3) : Expr(), op.real("epsilon", 1e-12));
  return {y, Expr(), Expr(), sum};
}

Results fused_matmul(const Op& op) {
  const auto arranged = [&](std::size_t input, const char* batch_flag, const char* flag) {
    const Expr x = op.flag(batch_flag) ? op[input].move_axis(0, -2) : op[input];
    return op.flag(flag) && x.rank() > 1 ? x.move_axis(-1, -2) : x;
  };
  const Expr y =
      matmul(op, arranged(0, "transBatchA", "transA"), arranged(1, "transBatchB", "transB"));
  return op.real("alpha", 1) == 1 ? y : y * op.real("alpha", 1);
}

Results rotary_by_offset(const Op& op) {
  refuse_flags(op, {"is_packed_batching"});
  if (op.real("scale", 1) != 1) fail("opweld does not take its scale");
  const bool is_merged = op[0].rank() == 3;
  const std::int64_t count = op.integer("num_heads", 0) != 0 || !is_merged
                                 ? op.integer("num_heads", 0)
                                 : (op[0].dim(2) / (2 * op[2].dim(1))).value();
  const Expr heads = is_merged ? split_heads(op, op[0], count) : op[0];
  const Expr positions =
      op[1].rank() == 2 ? op[1] : (op.writer.arange(heads.dim(2)) + op[1].reshape({})).unsqueeze(0);
  const Dim half = op.integer("rotary_embedding_dim", 0) != 0 ? op.count("rotary_embedding_dim") / 2
                                                              : heads.dim(3) / 2;
  const auto at_positions = [&](std::size_t table) {
    return op.writer.call("gather", {op[table], positions}).slice(-1, 0, half);
  };
  const Expr y = rotate_heads(heads, at_positions(2), at_positions(3), op.flag("interleaved"));
  return is_merged ? merge_heads(y) : y;
}

Expr fused_activation(const Op& op, const Expr& x) {
  std::vector<float> numbers =
      op.has("activation_params") ? op.attribute("activation_params").reals : std::vector<float>();
  for (const char* name : {"activation_alpha", "activation_beta"}) {
    if (op.has(name)) numbers.push_back(static_cast<float>(op.real(name, 0)));
  }
  const auto number = [&](std::size_t i) {
    return i < numbers.size() ? std::optional<double>(numbers[i]) : std::nullopt;
  };
  return op.has("activation")
             ? activation(join(op.attribute("activation").texts), number(0), number(1))(x)
             : x;
}

}  // namespace

void add_fused(Translations& table) {
  const auto add = [&](const char* name, Translate translate, std::string_view limit = "") {
    table.add(formatted("com.microsoft::{}", name), std::move(translate), limit);
  };
  add("Attention", projecting_attention, "`do_rotary` and `past_present_share_buffer` are refused");
  add("MultiHeadAttention", multi_head_attention,
      "The inputs `past_sequence_length` and `cache_indirection` are refused");
  add("EmbedLayerNormalization", embed_layer_normalization);
  add("SkipLayerNormalization", [](const Op& op) { return skip_normalization(op, true); });
  add("SkipSimplifiedLayerNormalization",
      [](const Op& op) { return skip_normalization(op, false); });
  add("Gelu", [](const Op& op) { return op[0].call("gelu"); });
  add("BiasGelu", [](const Op& op) { return (op[0] + op[1]).call("gelu"); });
  add("FastGelu",
      [](const Op& op) { return plus_optional(op[0], op.optional(1)).call("gelu_tanh"); });
  add("QuickGelu",
      [](const Op& op) { return op[0] * (op[0] * op.real("alpha", 1.702)).call("sigmoid"); });
  add("FusedMatMul", fused_matmul);
  add("FusedGemm", [](const Op& op) { return fused_activation(op, gemm(op)); });
  add("FusedConv", [](const Op& op) {
    return fused_activation(
        op, plus_optional(convolve(op, op[0], op[1], op.optional(2)), op.optional(3)));
  });
  add("RotaryEmbedding", rotary_by_offset);
}

}  // namespace opweld::importing
