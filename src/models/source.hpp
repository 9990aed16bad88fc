// What a family's graph function builds from, and the layers that the families share. Layers have
// the paths of transformers' modules.
#pragma once

#include <array>

#include "io/config.hpp"
#include "opweld/model.hpp"

namespace opweld {

/// The end of an error about a model that has no graph function here.
inline constexpr std::string_view other_ways_in =
    "Any other model comes in through PyTorch, with opweld.open_engine(torch.export.export(model, "
    "inputs)) in Python, or through ONNX: run `optimum-cli export onnx --model MODEL out`, and "
    "then "
    "`opweld build out/model.onnx`";

class ModelSource {
 public:
  ModelSource(Graph& graph, const Config& config, const Values& inputs)
      : graph(graph), config(config), given_(inputs) {}

  /// The value that the caller gave, or else a new input.
  Value input(const std::string& name, DType dtype, const std::vector<Axis>& axes,
              const InputOptions& options = {}) const;
  /// All that it has given.
  const Values& inputs() const { return inputs_; }
  /// `input_ids` of up to `positions` tokens, and `attention_mask`.
  std::pair<Value, Value> tokens(std::int64_t positions) const;
  /// `pixel_values`.
  Value pixels(const Axis& height, const Axis& width) const;

  /// The scope of the encoder, which a checkpoint with a head puts under a prefix.
  Graph::Scope encoder_scope(const std::string& prefix, const std::string& some_weight) const;

  /// An adapter's head, or else what `architectures` has after "For", if it is among `heads`. Empty
  /// for a bare encoder, or for one with the head that it was pretrained with. Any other is
  /// refused.
  std::string head(const std::vector<std::string>& heads) const;

  Value linear(const std::string& name, const Value& x, std::int64_t features,
               bool has_bias = true) const;
  /// As wide as its weight is.
  Value classifier(const std::string& name, const Value& x) const;
  Value norm(const std::string& name, const Value& x, double epsilon) const;
  Value embedding(const std::string& name, const Value& indices, std::int64_t rows,
                  std::int64_t width) const;
  /// The one that the config has under `key`.
  Value activate(const std::string& key, const std::string& otherwise, const Value& x) const;

  struct Attention {
    std::array<const char*, 3> projections;
    const char* heads_key;
    bool has_bias = true;
    std::int64_t usual_heads = 12;
    Value score_bias;
  };
  /// From [batch, positions, width] to the same, without the output's projection.
  Value attend(const Attention& attention, const Value& x, const Value& mask) const;

  /// The heads that every text encoder has but the one for sequences, which is `classify`.
  Values with_text_head(Values encoded,
                        const std::function<Value(const Value& first_token)>& classify) const;

  Graph& graph;
  const Config& config;

 private:
  const Values& given_;
  mutable Values inputs_;
};

using ActivationFunction = Value (*)(const Value&);

/// The activation that transformers has under a name; null if opweld lacks it.
ActivationFunction activation(std::string_view name);

/// [batch, width] of [batch, positions, width].
Value first_token(const Value& x);

/// A number of rank 0.
template <class T>
Value number(const Graph& graph, T value) {
  return graph.constant(Tensor::of<T>({}, {value}));
}

}  // namespace opweld
