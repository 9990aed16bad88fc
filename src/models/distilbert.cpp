#include "models/families.hpp"

namespace opweld {
namespace {

constexpr double epsilon = 1e-12;

// Sinusoidal positions are in the checkpoint too.
Value embed_distilbert(const ModelSource& m, const Value& ids, std::int64_t positions) {
  const auto scope = m.graph.scope("embeddings");
  const std::int64_t width = m.config.count("dim", 768);
  const Value words =
      m.embedding("word_embeddings", ids, m.config.count("vocab_size", 30522), width);
  return m.norm(
      "LayerNorm",
      words +
          m.graph.weight("position_embeddings.weight", {positions, width}).slice(0, 0, ids.dim(1)),
      epsilon);
}

Value attend_distilbert(const ModelSource& m, const Value& x, const Value& mask) {
  const auto scope = m.graph.scope("attention");
  return m.linear("out_lin", m.attend({{"q_lin", "k_lin", "v_lin"}, "n_heads"}, x, mask),
                  x.dim(2).value());
}

Value feed_forward(const ModelSource& m, const Value& x) {
  const auto scope = m.graph.scope("ffn");
  return m.linear(
      "lin2",
      m.activate("activation", "gelu", m.linear("lin1", x, m.config.count("hidden_dim", 3072))),
      x.dim(2).value());
}

Value encode_distilbert(const ModelSource& m) {
  const std::int64_t positions = m.config.count("max_position_embeddings", 512);
  const auto [ids, mask] = m.tokens(positions);
  const auto scope = m.encoder_scope("distilbert", "embeddings.word_embeddings.weight");
  Value x = embed_distilbert(m, ids, positions);
  for (std::int64_t i = 0; i < m.config.count("n_layers", 6); ++i) {
    const auto layer = m.graph.scope("transformer.layer." + std::to_string(i));
    x = m.norm("sa_layer_norm", attend_distilbert(m, x, mask) + x, epsilon);
    x = m.norm("output_layer_norm", feed_forward(m, x) + x, epsilon);
  }
  return x;
}

}  // namespace

Values define_distilbert(const ModelSource& m) {
  return m.with_text_head({{"last_hidden_state", encode_distilbert(m)}}, [&](const Value& x) {
    return m.classifier("classifier",
                        m.graph.call("relu", {m.linear("pre_classifier", x, x.dim(1).value())}));
  });
}

}  // namespace opweld
