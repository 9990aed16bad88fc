// Models from Hugging Face folders.
#pragma once

#include "opweld/graph.hpp"

namespace opweld {

/// Values by name.
using Values = std::map<std::string, Value, std::less<>>;

/// A folder with config.json, and weights as safetensors or pytorch_model.bin.
class Model {
 public:
  /// Throws if its architecture is not one that opweld has.
  explicit Model(const std::filesystem::path& folder);

  /// The folder's weights, as `read_weights` gives them. They are read at the first call.
  const Weights& weights() const;

  /// Adds the model's inputs and layers to a graph that has its weights. Returns its results under
  /// transformers' names, for the caller to make outputs or to compute on. For a name in `inputs`,
  /// the model reads that value and declares no input.
  Values define(Graph& graph, const Values& inputs = {}) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace opweld
