#include "models/source.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "graph/graph_data.hpp"

namespace opweld {
namespace {

Value call(std::string_view builtin, const Value& x) { return x.graph().call(builtin, {x}); }
Value gelu(const Value& x) { return call("gelu", x); }
Value gelu_tanh(const Value& x) { return call("gelu_tanh", x); }
Value silu(const Value& x) { return call("silu", x); }

Value clamped(const Value& x, float low, float high) {
  return x.graph().call("clamp", {x, number(x.graph(), low), number(x.graph(), high)});
}

Value squared_relu(const Value& x) {
  const Value positive = call("relu", x);
  return positive * positive;
}

Value leaky_relu(const Value& x) {
  return x.graph().call("maximum", {x, x * number(x.graph(), 0.01F)});
}

// By their names in transformers.
struct NamedActivation {
  std::string_view name;
  ActivationFunction apply;
};

constexpr NamedActivation model_activations[] = {
    {"gelu", gelu},
    {"gelu_python", gelu},
    {"gelu_10", [](const Value& x) { return clamped(gelu(x), -10, 10); }},
    {"gelu_accurate", gelu_tanh},
    {"gelu_fast", gelu_tanh},
    {"gelu_new", gelu_tanh},
    {"gelu_python_tanh", gelu_tanh},
    {"gelu_pytorch_tanh", gelu_tanh},
    {"quick_gelu",
     [](const Value& x) { return x * call("sigmoid", x * number(x.graph(), 1.702F)); }},
    {"relu", [](const Value& x) { return call("relu", x); }},
    {"relu2", squared_relu},
    {"relu6", [](const Value& x) { return clamped(x, 0, 6); }},
    {"leaky_relu", leaky_relu},
    {"silu", silu},
    {"swish", silu},
    {"sigmoid", [](const Value& x) { return call("sigmoid", x); }},
    {"tanh", [](const Value& x) { return call("tanh", x); }},
    {"linear", [](const Value& x) { return x; }}};

}  // namespace

Value ModelSource::input(const std::string& name, DType dtype, const std::vector<Axis>& axes,
                         const InputOptions& options) const {
  const auto given = given_.find(name);
  if (given == given_.end()) return inputs_[name] = graph.input(name, dtype, axes, options);
  const Value& value = given->second;
  if (value.dtype() != dtype || value.shape().size() != axes.size())
    fail("{} must be {} with {} axes, but is {}", name, dtype, axes.size(), value);
  return inputs_[name] = value;
}

std::pair<Value, Value> ModelSource::tokens(std::int64_t positions) const {
  const Value ids =
      input("input_ids", i64,
            {{"batch", 1, 8, 64}, {"seq", 1, std::min<std::int64_t>(128, positions), positions}},
            {{i32}});
  if (ids.dim(1).max() > positions) {
    fail("the range of input_ids reaches a length of {}, but max_position_embeddings allows {}",
         ids.dim(1).max(), positions);
  }
  return {ids, input("attention_mask", i64, {ids.dim(0), ids.dim(1)}, {{i32, boolean}, 1})};
}

Value ModelSource::pixels(const Axis& height, const Axis& width) const {
  return input("pixel_values", f32,
               {{"batch", 1, 8, 64}, config.count("num_channels", 3), height, width});
}

Graph::Scope ModelSource::encoder_scope(const std::string& prefix,
                                        const std::string& some_weight) const {
  return graph.scope(graph.has_weight(prefix + "." + some_weight) ? prefix : "");
}

std::string ModelSource::head(const std::vector<std::string>& heads) const {
  const std::vector<std::string> listed = config.texts("architectures");
  std::string name = listed.empty() ? "Model" : listed[0];
  if (const auto& settings = state_of(graph).weights->settings; settings.contains("head"))
    name = "For" + settings.at("head");
  for (const std::string& each : heads) {
    if (name.ends_with("For" + each)) return each;
  }
  const auto is_it = [&](std::string_view ending) { return name.ends_with(ending); };
  if (name.ends_with("LMHeadModel") ||
      std::ranges::none_of(
          std::array{"Model", "ForMaskedLM", "ForPreTraining", "ForMaskedImageModeling"}, is_it)) {
    config.refuse("architectures", formatted("the encoder, or its head for {}. {}",
                                             join(heads, " or "), other_ways_in));
  }
  return "";
}

Value ModelSource::linear(const std::string& name, const Value& x, std::int64_t features,
                          bool has_bias) const {
  const auto scope = graph.scope(name);
  return graph.call("linear", {x, graph.weight("weight", {features, x.dim(-1).value()}),
                               has_bias ? graph.weight("bias", {features}) : Value()});
}

Value ModelSource::classifier(const std::string& name, const Value& x) const {
  return linear(name, x, graph.weight(name + ".weight").dim(0).value());
}

Value ModelSource::norm(const std::string& name, const Value& x, double epsilon) const {
  const auto scope = graph.scope(name);
  const Extents width{x.dim(-1).value()};
  // Checkpoints that came from TensorFlow keep its names.
  const bool greek = graph.has_weight("gamma");
  return graph.call("layer_norm",
                    {x, graph.weight(greek ? "gamma" : "weight", width),
                     graph.weight(greek ? "beta" : "bias", width)},
                    {{"epsilon", epsilon}});
}

Value ModelSource::embedding(const std::string& name, const Value& indices, std::int64_t rows,
                             std::int64_t width) const {
  const auto scope = graph.scope(name);
  return graph.call("gather", {graph.weight("weight", {rows, width}), indices});
}

Value ModelSource::activate(const std::string& key, const std::string& otherwise,
                            const Value& x) const {
  if (const auto apply = activation(config.text(key, otherwise))) return apply(x);
  config.refuse(key, join(model_activations, ", ", &NamedActivation::name));
}

Value ModelSource::attend(const Attention& attention, const Value& x, const Value& mask) const {
  const std::int64_t width = x.dim(2).value();
  const std::int64_t heads = config.count(attention.heads_key, attention.usual_heads);
  if (width % heads != 0) config.refuse(attention.heads_key, "a divisor of the hidden size");
  std::vector<Value> inputs;
  for (const char* name : attention.projections) {
    inputs.push_back(linear(name, x, width, attention.has_bias)
                         .reshape({x.dim(0), x.dim(1), heads, width / heads})
                         .transpose({0, 2, 1, 3}));
  }
  inputs.insert(inputs.end(), {mask, attention.score_bias});
  return graph.call("attention", inputs).transpose({0, 2, 1, 3}).reshape(x.shape());
}

Values ModelSource::with_text_head(Values encoded,
                                   const std::function<Value(const Value&)>& classify) const {
  const std::string kind =
      head({"SequenceClassification", "TokenClassification", "QuestionAnswering"});
  Values results = std::move(encoded);
  const Value hidden = results.at("last_hidden_state");
  if (kind == "SequenceClassification") results["logits"] = classify(first_token(hidden));
  if (kind == "TokenClassification") results["logits"] = classifier("classifier", hidden);
  if (kind == "QuestionAnswering") {
    const std::vector<Value> ends = linear("qa_outputs", hidden, 2).split(-1, {1, 1});
    results["start_logits"] = ends[0].reshape({hidden.dim(0), hidden.dim(1)});
    results["end_logits"] = ends[1].reshape({hidden.dim(0), hidden.dim(1)});
  }
  return results;
}

ActivationFunction activation(std::string_view name) {
  const auto* found = std::ranges::find(model_activations, name, &NamedActivation::name);
  return found != std::end(model_activations) ? found->apply : nullptr;
}

Value first_token(const Value& x) { return x.slice(1, 0, 1).reshape({x.dim(0), x.dim(2)}); }

}  // namespace opweld
