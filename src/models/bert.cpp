#include <algorithm>

#include "models/families.hpp"

namespace opweld {
namespace {

std::string activation_of(const Config& config) {
  std::string name = config.text("hidden_act", "gelu");
  if (name == "gelu" || name == "relu" || name == "silu") return name;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return "gelu_tanh";
  if (name == "swish") return "silu";
  config.refuse("hidden_act", "gelu, gelu_new, gelu_pytorch_tanh, gelu_fast, relu, silu or swish");
}

class Bert {
 public:
  Bert(Graph& graph, const Config& config)
      : graph_(graph),
        config_(config),
        width_(config.count("hidden_size", 768)),
        heads_(config.count("num_attention_heads", 12)),
        positions_(config.count("max_position_embeddings", 512)) {
    config.require("position_embedding_type", "\"absolute\"");
    config.require("is_decoder", "false");
    config.require("add_cross_attention", "false");
    config.require("pruned_heads", "{}");
    if (width_ % heads_ != 0) config.refuse("num_attention_heads", "a divisor of hidden_size");
  }

  Value define() const {
    const Value ids = graph_.input(
        "input_ids", i64,
        {{"batch", 1, 8, 64}, {"seq", 1, std::min<std::int64_t>(128, positions_), positions_}},
        {{i32}});
    if (ids.dim(1).max() > positions_) {
      throw Error("the range of input_ids reaches a length of " + std::to_string(ids.dim(1).max()) +
                  ", but max_position_embeddings is " + std::to_string(positions_));
    }
    const Value mask =
        graph_.input("attention_mask", i64, {ids.dim(0), ids.dim(1)}, {{i32, boolean}, 1});
    const Value types = graph_.input("token_type_ids", i64, {ids.dim(0), ids.dim(1)}, {{i32}, 0});

    const auto scope =
        graph_.scope(graph_.has_weight("bert.embeddings.word_embeddings.weight") ? "bert" : "");
    Value x = embed(ids, types);
    for (std::int64_t i = 0; i < config_.count("num_hidden_layers", 12); ++i) {
      const auto layer = graph_.scope("encoder.layer." + std::to_string(i));
      x = feed_forward(attend(x, mask));
    }
    return x;
  }

 private:
  Value embed(const Value& ids, const Value& types) const {
    const auto scope = graph_.scope("embeddings");
    const auto look_up = [&](const char* name, std::int64_t rows, const Value& indices) {
      const auto table = graph_.scope(name);
      return graph_.call("gather", {graph_.weight("weight", {rows, width_}), indices});
    };
    const Value words = look_up("word_embeddings", config_.count("vocab_size", 30522), ids);
    const Value kinds =
        look_up("token_type_embeddings", config_.count("type_vocab_size", 2), types);
    const Value places =
        graph_.weight("position_embeddings.weight", {positions_, width_}).slice(0, 0, ids.dim(1));
    return norm("LayerNorm", words + kinds + places);
  }

  Value attend(const Value& x, const Value& mask) const {
    const auto scope = graph_.scope("attention");
    const auto project = [&](const char* name) {
      return linear(name, x, width_)
          .reshape({x.dim(0), x.dim(1), heads_, width_ / heads_})
          .transpose({0, 2, 1, 3});
    };
    const Value heads = graph_.call(
        "attention", {project("self.query"), project("self.key"), project("self.value"), mask});
    const Value merged = heads.transpose({0, 2, 1, 3}).reshape(x.shape());
    return norm("output.LayerNorm", linear("output.dense", merged, width_) + x);
  }

  Value feed_forward(const Value& x) const {
    const Value wide = linear("intermediate.dense", x, config_.count("intermediate_size", 3072));
    return norm("output.LayerNorm",
                linear("output.dense", graph_.call(activation_of(config_), {wide}), width_) + x);
  }

  Value linear(const char* name, const Value& x, std::int64_t features) const {
    const auto scope = graph_.scope(name);
    return graph_.call("linear", {x, graph_.weight("weight", {features, x.dim(-1).value()}),
                                  graph_.weight("bias", {features})});
  }

  Value norm(const char* name, const Value& x) const {
    const auto scope = graph_.scope(name);
    // Checkpoints that came from TensorFlow keep its names.
    const bool greek = graph_.has_weight("gamma");
    return graph_.call("layer_norm",
                       {x, graph_.weight(greek ? "gamma" : "weight", {width_}),
                        graph_.weight(greek ? "beta" : "bias", {width_})},
                       {{"epsilon", config_.number("layer_norm_eps", 1e-12)}});
  }

  Graph& graph_;
  const Config& config_;
  std::int64_t width_;
  std::int64_t heads_;
  std::int64_t positions_;
};

}  // namespace

Values define_bert(Graph& graph, const Config& config) {
  return {{"last_hidden_state", Bert(graph, config).define()}};
}

}  // namespace opweld
