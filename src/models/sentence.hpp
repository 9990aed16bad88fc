// What sentence-transformers puts after an encoder.
#pragma once

#include "models/source.hpp"

namespace opweld {

class SentenceModules {
 public:
  /// Reads the folder's modules.json, and refuses any module or setting that opweld lacks.
  explicit SentenceModules(const std::filesystem::path& folder);

  /// A cross-encoder's folder lists only its Transformer.
  bool pools() const { return !modes_.empty(); }

  /// [batch, width] from [batch, positions, width] and the attention mask.
  Value embed(const Value& tokens, const Value& mask) const;

 private:
  void read_pooling(const Config& config);

  std::vector<std::string> modes_;
  bool normalises_ = false;
};

}  // namespace opweld
