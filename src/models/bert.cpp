// BERT, and the encoders that differ from it only in their embeddings, attention and heads.
#include "models/families.hpp"

namespace opweld {
namespace {

struct Encoder {
  const char* prefix;
  /// The padding token, if positions count only the other tokens, from one past that id.
  std::optional<std::int64_t> pad;
  // transformers' defaults.
  std::int64_t vocabulary = 30522;
  std::int64_t width = 768;
  std::int64_t heads = 12;
  std::int64_t intermediate = 3072;
  std::int64_t embedding_width = 0;  ///< ELECTRA's `embedding_size`.
  /// MPNet has a bias by distance in its attention, and no token types.
  bool is_mpnet = false;
};

// `types` may be absent.
Value embed(const ModelSource& m, const Encoder& encoder, const Value& ids, const Value& types) {
  const auto scope = m.graph.scope("embeddings");
  const std::int64_t width = encoder.embedding_width > 0
                                 ? m.config.count("embedding_size", encoder.embedding_width)
                                 : m.config.count("hidden_size", encoder.width);
  const std::int64_t positions = m.config.count("max_position_embeddings", 512);
  Value x =
      m.embedding("word_embeddings", ids, m.config.count("vocab_size", encoder.vocabulary), width);
  if (types)
    x = x +
        m.embedding("token_type_embeddings", types, m.config.count("type_vocab_size", 2), width);
  Value places;
  if (encoder.pad) {
    const Value pad = number(m.graph, *encoder.pad);
    const Value counts =
        m.graph.call("cast", {m.graph.call("not_equal", {ids, pad})}, {{"to", "i64"}});
    places = m.embedding("position_embeddings", m.graph.call("cumsum", {counts}) * counts + pad,
                         positions, width);
  } else {
    places =
        m.graph.weight("position_embeddings.weight", {positions, width}).slice(0, 0, ids.dim(1));
  }
  return m.norm("LayerNorm", x + places, m.config.number("layer_norm_eps", 1e-12));
}

// Each direction has 16 buckets: one for each distance below 8, and then two for each doubling.
std::int64_t distance_bucket(std::int64_t key_after_query) {
  const std::int64_t distance = std::abs(key_after_query);
  std::int64_t bucket = std::min<std::int64_t>(distance, 8);
  for (std::int64_t square = 128; bucket < 15 && distance * distance >= square; square *= 2)
    ++bucket;
  return bucket + (key_after_query > 0 ? 16 : 0);
}

// [heads, queries, keys], which all of MPNet's layers share.
Value distance_bias(const ModelSource& m, const Dim& length) {
  const auto scope = m.graph.scope("encoder.relative_attention_bias");
  const Value table =
      m.graph.weight("weight", {m.config.count("relative_attention_num_buckets", 32),
                                m.config.count("num_attention_heads", 12)});
  if (table.dim(0).value() < 32) m.config.refuse("relative_attention_num_buckets", "32 or more");
  const std::int64_t longest = length.max();
  std::vector<std::int64_t> buckets;
  for (std::int64_t distance = -longest; distance < longest; ++distance)
    buckets.push_back(distance_bucket(distance));
  const auto columns = [&](const Value& matrix, const Value& indices) {
    return m.graph.call("gather", {matrix, indices}, {{"axis", 1}});
  };
  const Value places = m.graph.call("arange", {m.graph.shape({0, length})});
  return columns(
      columns(table.transpose({1, 0}), m.graph.constant(Tensor::of({2 * longest}, buckets))),
      places - places.reshape({length, 1}) + number(m.graph, longest));
}

// Only MPNet has a `bias`, and it names its layers otherwise.
Value encoder_layer(const ModelSource& m, const Encoder& encoder, const Value& input,
                    const Value& mask, const Value& bias) {
  const auto within = [&](const char* name, const auto& make) {
    const auto scope = m.graph.scope(name);
    return make();
  };
  const auto project_and_add = [&](const char* name, const Value& x, const Value& residual) {
    return m.norm("LayerNorm", m.linear(name, x, input.dim(2).value()) + residual,
                  m.config.number("layer_norm_eps", 1e-12));
  };
  ModelSource::Attention attention{.projections = {"query", "key", "value"},
                                   .heads_key = "num_attention_heads",
                                   .usual_heads = encoder.heads,
                                   .score_bias = bias};
  if (bias) attention.projections = {"q", "k", "v"};
  const Value mixed = within(bias ? "attention.attn" : "attention.self",
                             [&] { return m.attend(attention, input, mask); });
  const Value x = within(bias ? "attention" : "attention.output",
                         [&] { return project_and_add(bias ? "attn.o" : "dense", mixed, input); });
  const Value wide = within("intermediate", [&] {
    return m.activate(
        "hidden_act", "gelu",
        m.linear("dense", x, m.config.count("intermediate_size", encoder.intermediate)));
  });
  return within("output", [&] { return project_and_add("dense", wide, x); });
}

Value pooled(const ModelSource& m, const char* name, const Value& x, const char* builtin = "tanh") {
  const auto scope = m.graph.scope(name);
  return m.graph.call(builtin, {m.linear("dense", x, x.dim(1).value())});
}

Values encode(const ModelSource& m, const Encoder& encoder) {
  m.config.require("position_embedding_type", "\"absolute\"");
  m.config.require("is_decoder", "false");
  m.config.require("add_cross_attention", "false");
  const std::int64_t positions =
      m.config.count("max_position_embeddings", 512) - (encoder.pad ? *encoder.pad + 1 : 0);
  if (positions < 1) m.config.refuse("max_position_embeddings", "more than pad_token_id + 1");
  const auto [ids, mask] = m.tokens(positions);
  const Value types = encoder.is_mpnet
                          ? Value()
                          : m.input("token_type_ids", i64, {ids.dim(0), ids.dim(1)}, {{i32}, 0});

  const auto scope = m.encoder_scope(encoder.prefix, "embeddings.word_embeddings.weight");
  Value x = embed(m, encoder, ids, types);
  if (const std::int64_t width = m.config.count("hidden_size", encoder.width);
      width != x.dim(2).value())
    x = m.linear("embeddings_project", x, width);
  const Value bias = encoder.is_mpnet ? distance_bias(m, ids.dim(1)) : Value();
  for (std::int64_t i = 0; i < m.config.count("num_hidden_layers", 12); ++i) {
    const auto layer = m.graph.scope("encoder.layer." + std::to_string(i));
    x = encoder_layer(m, encoder, x, mask, bias);
  }
  Values results{{"last_hidden_state", x}};
  if (m.graph.has_weight("pooler.dense.weight"))
    results["pooler_output"] = pooled(m, "pooler", first_token(x));
  return results;
}

// For sequences, these have a head of two layers in place of the pooler.
Values with_two_layer_head(const ModelSource& m, const Encoder& encoder, const char* builtin) {
  return m.with_text_head(encode(m, encoder), [&](const Value& x) {
    return m.classifier("classifier.out_proj", pooled(m, "classifier", x, builtin));
  });
}

}  // namespace

Values define_bert(const ModelSource& m) {
  const Values encoded = encode(m, {"bert"});
  return m.with_text_head(encoded, [&](const Value& x) {
    // Without a pooler, `pooled` names the weight that is missing.
    const auto own = encoded.find("pooler_output");
    return m.classifier("classifier",
                        own != encoded.end() ? own->second : pooled(m, "bert.pooler", x));
  });
}

Values define_electra(const ModelSource& m) {
  return with_two_layer_head(
      m,
      {.prefix = "electra", .width = 256, .heads = 4, .intermediate = 1024, .embedding_width = 128},
      "gelu");
}

Values define_mpnet(const ModelSource& m) {
  return with_two_layer_head(
      m, {.prefix = "mpnet", .pad = 1, .vocabulary = 30527, .is_mpnet = true}, "tanh");
}

Values define_roberta(const ModelSource& m) {
  const bool is_roberta = m.config.text("model_type", "") == "roberta";
  return with_two_layer_head(m,
                             {.prefix = "roberta",
                              .pad = m.config.index("pad_token_id", 1),
                              .vocabulary = is_roberta ? 50265 : 30522},
                             "tanh");
}

}  // namespace opweld
