// BERT, and RoBERTa, which differs in its positions and its head.
#include "models/families.hpp"

namespace opweld {
namespace {

// `pad` is RoBERTa's padding token. Its positions count only the others, from one past that id.
Value embed(const ModelSource& m, const Value& ids, const Value& types,
            std::optional<std::int64_t> pad) {
  const auto scope = m.graph.scope("embeddings");
  const std::int64_t width = m.config.count("hidden_size", 768);
  const std::int64_t positions = m.config.count("max_position_embeddings", 512);
  const Value words =
      m.embedding("word_embeddings", ids, m.config.count("vocab_size", pad ? 50265 : 30522), width);
  const Value kinds =
      m.embedding("token_type_embeddings", types, m.config.count("type_vocab_size", 2), width);
  Value places;
  if (pad) {
    const Value counts = m.graph.call(
        "cast", {m.graph.call("not_equal", {ids, number(m.graph, *pad)})}, {{"to", "i64"}});
    places = m.embedding("position_embeddings",
                         m.graph.call("cumsum", {counts}) * counts + number(m.graph, *pad),
                         positions, width);
  } else {
    places =
        m.graph.weight("position_embeddings.weight", {positions, width}).slice(0, 0, ids.dim(1));
  }
  return m.norm("LayerNorm", words + kinds + places, m.config.number("layer_norm_eps", 1e-12));
}

Value encoder_layer(const ModelSource& m, const Value& input, const Value& mask) {
  const auto within = [&](const char* name, const auto& make) {
    const auto scope = m.graph.scope(name);
    return make();
  };
  const auto project_and_add = [&](const Value& x, const Value& residual) {
    return m.norm("LayerNorm", m.linear("dense", x, input.dim(2).value()) + residual,
                  m.config.number("layer_norm_eps", 1e-12));
  };
  const Value mixed = within("attention.self", [&] {
    return m.attend({{"query", "key", "value"}, "num_attention_heads"}, input, mask);
  });
  const Value x = within("attention.output", [&] { return project_and_add(mixed, input); });
  const Value wide = within("intermediate", [&] {
    return m.activate("hidden_act", "gelu",
                      m.linear("dense", x, m.config.count("intermediate_size", 3072)));
  });
  return within("output", [&] { return project_and_add(wide, x); });
}

Value encode(const ModelSource& m, const char* prefix, std::optional<std::int64_t> pad) {
  m.config.require("position_embedding_type", "\"absolute\"");
  m.config.require("is_decoder", "false");
  m.config.require("add_cross_attention", "false");
  const std::int64_t positions =
      m.config.count("max_position_embeddings", 512) - (pad ? *pad + 1 : 0);
  if (positions < 1) m.config.refuse("max_position_embeddings", "more than pad_token_id + 1");
  const auto [ids, mask] = m.tokens(positions);
  const Value types = m.input("token_type_ids", i64, {ids.dim(0), ids.dim(1)}, {{i32}, 0});

  const auto scope = m.encoder_scope(prefix, "embeddings.word_embeddings.weight");
  Value x = embed(m, ids, types, pad);
  for (std::int64_t i = 0; i < m.config.count("num_hidden_layers", 12); ++i) {
    const auto layer = m.graph.scope("encoder.layer." + std::to_string(i));
    x = encoder_layer(m, x, mask);
  }
  return x;
}

Value pooled(const ModelSource& m, const char* name, const Value& x) {
  const auto scope = m.graph.scope(name);
  return m.graph.call("tanh", {m.linear("dense", x, x.dim(1).value())});
}

}  // namespace

Values define_bert(const ModelSource& m) {
  return m.with_text_head(encode(m, "bert", std::nullopt), [&](const Value& x) {
    return m.classifier("classifier", pooled(m, "bert.pooler", x));
  });
}

Values define_roberta(const ModelSource& m) {
  return m.with_text_head(encode(m, "roberta", m.config.index("pad_token_id", 1)),
                          [&](const Value& x) {
                            return m.classifier("classifier.out_proj", pooled(m, "classifier", x));
                          });
}

}  // namespace opweld
