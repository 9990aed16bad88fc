#include "models/families.hpp"

namespace opweld {
namespace {

std::vector<std::int64_t> height_and_width(const Config& config, const char* key,
                                           std::int64_t otherwise) {
  std::vector<std::int64_t> pair = config.counts(key, {otherwise, otherwise});
  if (pair.size() != 2) config.refuse(key, "one number, or a height and a width");
  return pair;
}

Value patches_of(const ModelSource& m, const Value& pixels, std::int64_t width) {
  const auto scope = m.graph.scope("patch_embeddings.projection");
  const std::vector<std::int64_t> patch = height_and_width(m.config, "patch_size", 16);
  const Value weight =
      m.graph.weight("weight", {width, m.config.count("num_channels", 3), patch[0], patch[1]});
  return m.graph.call("conv2d", {pixels, weight, m.graph.weight("bias", {width})},
                      {{"stride", patch}});
}

Value embed_vit(const ModelSource& m, const Value& pixels) {
  const auto scope = m.graph.scope("embeddings");
  const std::int64_t width = m.config.count("hidden_size", 768);
  const Value grid = patches_of(m, pixels, width);
  const Value patches =
      grid.transpose({0, 2, 3, 1}).reshape({grid.dim(0), grid.dim(2) * grid.dim(3), width});
  const Value first = m.graph.call("broadcast", {m.graph.weight("cls_token", {1, 1, width}),
                                                 m.graph.shape({grid.dim(0), 1, width})});
  const Value tokens = m.graph.call("concat", {first, patches}, {{"axis", 1}});
  return tokens + m.graph.weight("position_embeddings", {1, tokens.dim(1).value(), width});
}

Value attend_vit(const ModelSource& m, const Value& x) {
  const auto scope = m.graph.scope("attention.attention");
  return m.attend(
      {{"query", "key", "value"}, "num_attention_heads", m.config.flag("qkv_bias", true)}, x, {});
}

Value widen(const ModelSource& m, const Value& x) {
  const auto scope = m.graph.scope("intermediate");
  return m.activate("hidden_act", "gelu",
                    m.linear("dense", x, m.config.count("intermediate_size", 3072)));
}

Values encode_vit(const ModelSource& m) {
  const std::vector<std::int64_t> size = height_and_width(m.config, "image_size", 224);
  const double epsilon = m.config.number("layer_norm_eps", 1e-12);
  const Value pixels = m.pixels(size[0], size[1]);
  const auto scope = m.encoder_scope("vit", "embeddings.cls_token");
  Value x = embed_vit(m, pixels);
  const std::int64_t width = x.dim(2).value();
  const std::int64_t head_size = width / m.config.count("num_attention_heads", 12);
  if (m.config.count("head_dim", head_size) != head_size)
    m.config.refuse("head_dim", "hidden_size / num_attention_heads");
  for (std::int64_t i = 0; i < m.config.count("num_hidden_layers", 12); ++i) {
    const auto layer = m.graph.scope("encoder.layer." + std::to_string(i));
    x = m.linear("attention.output.dense", attend_vit(m, m.norm("layernorm_before", x, epsilon)),
                 width) +
        x;
    x = m.linear("output.dense", widen(m, m.norm("layernorm_after", x, epsilon)), width) + x;
  }
  x = m.norm("layernorm", x, epsilon);
  Values results{{"last_hidden_state", x}};
  if (m.graph.has_weight("pooler.dense.weight")) {
    const auto pooler = m.graph.scope("pooler");
    results["pooler_output"] =
        m.activate("pooler_act", "tanh",
                   m.linear("dense", first_token(x), m.config.count("pooler_output_size", width)));
  }
  return results;
}

}  // namespace

Values define_vit(const ModelSource& m) {
  Values results = encode_vit(m);
  const Value hidden = results.at("last_hidden_state");
  if (!m.head({"ImageClassification"}).empty())
    results["logits"] = m.classifier("classifier", first_token(hidden));
  return results;
}

}  // namespace opweld
