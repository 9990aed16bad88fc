// The LoRA adapters that PEFT saves.
#pragma once

#include "core/files/file.hpp"
#include "io/config.hpp"
#include "opweld/weights.hpp"

namespace opweld {

inline constexpr const char* adapter_config = "adapter_config.json";

inline bool has_adapter(const Path& folder) { return is_present(folder / adapter_config); }

class Adapter {
 public:
  /// Throws, by name, for a setting or a tensor that merging could not honour.
  Adapter(const Path& folder, FileReader read);

  /// The adapter at a path, if that is its file, or a folder with no other weights.
  static std::optional<Adapter> alone_at(const Path& path);

  /// The head that it was trained with, as `SequenceClassification`; empty if it names none.
  std::string head() const;
  /// The names of the weights that it adds to.
  std::vector<std::string> targets() const;
  /// Its whole tensors, such as a head's, and each of `base` with the adapter's part added, in f32.
  /// `base` has some of the targets.
  Tensors changes_to(const Tensors& base) const;

  /// Puts those changes into a model's weights. Throws, listing the targets that they lack.
  void merge_into(Weights& weights) const;

  const Path& folder() const { return folder_; }
  /// Those of the modules beside it, as in `Weights::settings`.
  const std::map<std::string, std::string>& settings() const { return settings_; }

 private:
  struct Layer {
    std::optional<Tensor> down;       ///< PEFT's A.
    std::optional<Tensor> up;         ///< PEFT's B.
    std::optional<Tensor> bias;       ///< Of B.
    std::optional<Tensor> magnitude;  ///< DoRA's.
    bool is_embedding = false;
  };

  void add(std::string name, const Tensor& tensor);
  float scale_of(const std::string& name, const Layer& layer) const;
  Tensor merged_weight(const Layer& layer, float scale, const Tensor& base) const;

  Path folder_;
  Config config_;
  std::map<std::string, Layer> layers_;
  Tensors whole_;
  std::map<std::string, std::string> settings_;
};

}  // namespace opweld
