#include "models/sentence.hpp"

#include <algorithm>
#include <cmath>

#include "core/text.hpp"

namespace opweld {
namespace {

// PyTorch's classes, and their names in transformers.
constexpr std::pair<std::string_view, const char*> dense_activations[] = {
    {"Identity", "linear"}, {"Tanh", "tanh"},           {"ReLU", "relu"},
    {"GELU", "gelu"},       {"SiLU", "silu"},           {"ReLU6", "relu6"},
    {"Sigmoid", "sigmoid"}, {"LeakyReLU", "leaky_relu"}};

Value integer(const Value& beside, std::int64_t value) { return number(beside.graph(), value); }
Value as_type(const Value& x, const char* dtype) {
  return x.graph().call("cast", {x}, {{"to", dtype}});
}
Value ones_where(std::string_view comparison, const Value& a, const Value& b) {
  return as_type(a.graph().call(comparison, {a, b}), "i64");
}
Value running_sum(const Value& x) { return x.graph().call("cumsum", {x}); }
Value in_each_row(std::string_view reduction, const Value& x) {
  return x.graph().call(reduction, {x},
                        {{"axes", std::vector<std::int64_t>{1}}, {"keep_axes", true}});
}
Value at_least(const Value& x, const Value& least) { return x.graph().call("maximum", {x, least}); }

// Each position's number, from 1 at its row's first token. Padding on the left has 0.
Value places_in(const Value& mask) {
  const Value zero = integer(mask, 0);
  return running_sum(ones_where("less", zero, running_sum(ones_where("not_equal", mask, zero))));
}

// `mask` has the tokens to pool, and `places` numbers them.
Value pool(const std::string& mode, const Value& tokens, const Value& mask, const Value& places) {
  const Graph graph = tokens.graph();
  const auto column = [&](const Value& x) { return x.reshape({x.dim(0), x.dim(1), 1}); };
  const auto reduce = [&](std::string_view reduction, const Value& x) {
    return graph.call(reduction, {x}, {{"axes", std::vector<std::int64_t>{1}}});
  };
  const auto chosen = [&](const Value& where, float otherwise) {
    return graph.call("where", {column(where), tokens, number(graph, otherwise)});
  };
  const Value one = integer(mask, 1);
  if (mode == "max") return reduce("reduce_max", chosen(mask, -1e9F));
  const Value seen = ones_where("not_equal", mask, integer(mask, 0));
  if (mode == "cls" || mode == "lasttoken") {
    const Value wanted = mode == "cls" ? one : at_least(in_each_row("reduce_sum", seen), one);
    return reduce("reduce_sum", chosen(graph.call("equal", {running_sum(seen) * seen, wanted}), 0));
  }
  // Each token is divided first, so that no sum leaves the range of f16.
  if (mode == "weightedmean") {
    const Value weights = column(places * seen);
    const Value shares =
        as_type(weights, "f32") / as_type(at_least(in_each_row("reduce_max", weights), one), "f32");
    const Value total = at_least(in_each_row("reduce_sum", shares), number(graph, 1.0F));
    return reduce("reduce_sum", tokens * (shares / total));
  }
  const Value weights = column(mask);
  const Value count = as_type(at_least(in_each_row("reduce_sum", weights), one), "f32");
  const Value divisor = mode == "mean" ? count : graph.call("sqrt", {count});
  return reduce("reduce_sum", tokens * (as_type(weights, "f32") / divisor));
}

// A vector's L2 norm is its root mean square times the square root of its width, so an RMS norm can
// compute this.
Value normalize(const ModelSource& m, const Value& x) {
  const auto scope = m.graph.scope("normalize");
  const auto width = static_cast<double>(x.dim(1).value());
  const Tensor weight = Tensor::of(
      {x.dim(1).value()}, std::vector(x.dim(1).value(), static_cast<float>(1 / std::sqrt(width))));
  return m.graph.call("rms_norm", {x, m.graph.constant(weight)}, {{"epsilon", 1e-24 / width}});
}

const char* dense_activation(const Config& config) {
  const std::string name = config.text("activation_function", "torch.nn.Tanh");
  for (const auto& [own, in_transformers] : dense_activations) {
    if (name.starts_with("torch.") && name.substr(name.rfind('.') + 1) == own)
      return in_transformers;
  }
  config.refuse("activation_function",
                "PyTorch's " + join(dense_activations, ", ", [](auto each) { return each.first; }));
}

Value dense(const ModelSource& m, const Config& config, const Value& x) {
  const std::int64_t width = config.count("out_features", x.dim(1).value());
  Value y =
      activation(dense_activation(config))(m.linear("linear", x, width, config.flag("bias", true)));
  if (!config.flag("use_residual", false)) return y;
  return y + (width == x.dim(1).value() ? x : m.linear("residual", x, width, false));
}

}  // namespace

SentenceModules::SentenceModules(const ModelFolder& folder)
    : max_width_(Config::if_present(folder.root / "config_sentence_transformers.json")
                     .count("truncate_dim", Dim::unbounded)) {
  if (!is_present(folder.root / "modules.json")) return;
  const Config encoder = Config::if_present(folder.encoder / "sentence_bert_config.json");
  for (const char* key : {"config_args", "model_args", "config_kwargs", "model_kwargs"})
    encoder.require(key, "{}");
  for (const ModelFolder::Module& module : folder.modules) {
    constexpr std::array later{"Dense", "LayerNorm", "Normalize", "Dropout"};
    if (pools() ? std::ranges::count(later, module.kind) == 0 : module.kind != "Pooling") {
      module.entry.refuse("type", formatted("a Transformer, then Pooling, and then any of {}. {}",
                                            join(later), other_ways_in));
    }
    const Path file = folder.root / module.path / "config.json";
    if (module.path.empty()) module.entry.refuse("path", "a folder beside it");
    const Config config = module.kind == "Normalize" ? Config::if_present(file) : Config(file);
    for (const char* key : {"module_input_name", "module_output_name"})
      config.require(key, "\"sentence_embedding\"");
    if (module.kind == "Pooling") {
      modes_ = pooling_modes(config);
      includes_prompt_ = config.flag("include_prompt", true);
    } else if (module.kind == "Normalize") {
      layers_.emplace_back(normalize);
    } else if (module.kind != "Dropout") {
      layers_.emplace_back([module, config](const ModelSource& m, const Value& x) {
        const auto scope = m.graph.scope(module.path);
        return module.kind == "Dense" ? dense(m, config, x) : m.norm("norm", x, 1e-5);
      });
    }
  }
}

Value SentenceModules::embed(const ModelSource& model, const Value& tokens) const {
  Value x;
  {
    const auto scope = model.graph.scope("pooling");
    Value mask = model.inputs().at("attention_mask");
    const Value places = places_in(mask);
    if (!includes_prompt_) {
      const Value length = model.input("prompt_length", i64, {mask.dim(0)}, {{i32}, 0});
      mask = mask * ones_where("less", length.reshape({mask.dim(0), 1}), places);
    }
    std::vector<Value> parts;
    for (const std::string& mode : modes_) parts.push_back(pool(mode, tokens, mask, places));
    x = parts.size() == 1 ? parts[0] : model.graph.call("concat", parts, {{"axis", 1}});
  }
  for (const Layer& layer : layers_) x = layer(model, x);
  return max_width_ < x.dim(1).value() ? x.slice(1, 0, max_width_) : x;
}

}  // namespace opweld
