// Tensors in files. Reading copies the file, checks every offset, and runs no code.
#pragma once

#include <filesystem>

#include "opweld/tensor.hpp"

namespace opweld {

/// Named tensors, as a model's files hold them.
struct Weights {
  Tensors tensors;
  std::map<std::string, std::string> metadata;
  std::string source;  ///< Where they came from, for errors.
  /// The entries of a PyTorch checkpoint that are not tensors, such as an epoch.
  std::vector<std::string> skipped;
  /// For a model's folder: the settings that change its results, and that no weight's shape shows.
  std::map<std::string, std::string> settings;
};

/// Reads a safetensors file, a PyTorch checkpoint, a .npz file, a sharded model's index, or a
/// folder that holds one. A folder's LoRA adapter is merged. The tensors own their memory, so they
/// and the files may then change freely.
Weights read_weights(const std::filesystem::path& path);

/// Writes host tensors as safetensors. The file appears complete or not at all.
void write_safetensors(const std::filesystem::path& path, const Tensors& tensors,
                       const std::map<std::string, std::string>& metadata = {});

/// Reads NumPy's .npy format, in either order of axes or of bytes.
Tensor read_npy(const std::filesystem::path& path);
/// Writes a host tensor as .npy, which has no bf16 or fp8.
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace opweld
