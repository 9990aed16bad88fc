// Models from Hugging Face folders.
#pragma once

#include "opweld/graph.hpp"

namespace opweld {

class Config;
class ModelSource;
class SentenceModules;

/// Values by name.
using Values = std::map<std::string, Value, std::less<>>;

/// A folder with config.json, and weights as safetensors or pytorch_model.bin.
class Model {
 public:
  /// Throws if its architecture is not one that opweld has.
  explicit Model(const std::filesystem::path& folder);

  /// They are not copied, so unlike those of `read_weights` they may not be aligned.
  const Weights& weights() const { return weights_; }

  /// Adds the model's inputs and layers to a graph that has its weights. Returns its results under
  /// transformers' names, for the caller to make outputs or to compute on. An input that is
  /// among `inputs` is that value, and is not declared.
  Values define(Graph& graph, const Values& inputs = {}) const;

 private:
  std::shared_ptr<const Config> config_;
  Values (*define_)(const ModelSource&);
  std::shared_ptr<const SentenceModules> sentence_;
  Weights weights_;
};

}  // namespace opweld
