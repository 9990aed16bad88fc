// The arguments that every command on a model takes.
#pragma once

#include "cli/command.hpp"
#include "opweld/opweld.hpp"

namespace opweld::cli {

class ModelOptions {
 public:
  explicit ModelOptions(Parser& parser);

  /// Opens the engine, and starts the report with where it came from.
  Engine open(Report& report) const;

 private:
  std::string model_;
  std::string device_ = "auto";
  std::string precision_;
  std::vector<std::string> shapes_;
  std::vector<std::string> packs_;
  bool rebuild_ = false;
  bool tf32_ = false;
};

/// Splits `NAME=VALUE`.
std::pair<std::string, std::string> split_assignment(const char* option, const std::string& text);

/// Reads each `--input`: a safetensors file, or `NAME=FILE.npy`.
Tensors read_inputs(const std::vector<std::string>& inputs);

/// `{"dtype": ..., "shape": [...]}` for each tensor.
Json describe(const Tensors& tensors);

}  // namespace opweld::cli
