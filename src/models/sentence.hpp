// What sentence-transformers puts after an encoder.
#pragma once

#include "io/model_folder.hpp"
#include "models/source.hpp"

namespace opweld {

class SentenceModules {
 public:
  /// Refuses any module or setting that opweld lacks.
  explicit SentenceModules(const ModelFolder& folder);

  /// A cross-encoder's folder lists only its Transformer.
  bool pools() const { return !modes_.empty(); }

  /// [batch, width] from the encoder's [batch, positions, width].
  Value embed(const ModelSource& model, const Value& tokens) const;

 private:
  using Layer = std::function<Value(const ModelSource&, const Value&)>;

  std::vector<std::string> modes_;
  bool includes_prompt_ = true;
  std::vector<Layer> layers_;  ///< Those after the pooling.
  std::int64_t max_width_;
};

}  // namespace opweld
