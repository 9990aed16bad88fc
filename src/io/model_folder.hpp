// Where the parts of a Hugging Face folder are.
#pragma once

#include "core/files/file.hpp"
#include "io/config.hpp"

namespace opweld {

/// A folder of transformers, sentence-transformers or PEFT. A checkpoint's folder needs no config.
struct ModelFolder {
  struct Module {
    Config entry;      ///< In modules.json.
    std::string kind;  ///< As `Pooling`; empty unless the class is sentence-transformers' own.
    std::string path;  ///< Of its folder. With a dot, it goes before the names of its weights.
  };

  explicit ModelFolder(const Path& folder);

  /// Where config.json and the weights are: `encoder`, unless that holds only an adapter.
  Path base() const;

  Path root;
  Path encoder;  ///< `root`, or a sub-folder such as `0_Transformer`. It may hold an adapter.
  std::vector<Module> modules;  ///< Those after the encoder.
};

/// The file in a folder that holds its weights, or lists their shards.
Path find_weights(const Path& folder);
bool has_weights(const Path& folder);

/// Those of a Pooling module, in the order in which their results are joined.
std::vector<std::string> pooling_modes(const Config& config);

/// What a folder's files say about its results that the shapes of its weights do not.
std::map<std::string, std::string> settings_of(const ModelFolder& folder);
/// The part of those that is about its modules.
std::map<std::string, std::string> module_settings(const ModelFolder& folder);
/// The weights of its modules.
Tensors module_weights(const ModelFolder& folder, FileReader read);

/// The path itself if it exists, or else the folder of that hub id in Hugging Face's cache.
std::optional<Path> locate(const Path& model, const std::string& revision = "main");
/// The same, but it throws if there is neither.
Path locate_weights(const Path& weights);
/// A sentence on how to download it, if it may be a hub id.
std::string download_hint(const Path& model);

}  // namespace opweld
