// The arguments that every command on a model takes.
#pragma once

#include "cli/command.hpp"
#include "device/target.hpp"
#include "opweld/opweld.hpp"

namespace opweld::cli {

class ModelOptions {
 public:
  explicit ModelOptions(Parser& parser);

  const std::string& path() const { return model_; }
  EngineOptions options() const;
  /// Opens the engine, and starts the report with where it came from.
  Engine open(Report& report) const;
  /// Has an engine file built again from its graph, rather than opened. Returns whether it is one.
  bool rebuild_if_engine_file();

 private:
  std::string model_;
  std::string device_ = "auto";
  std::string precision_;
  std::string backend_;
  std::string workspace_;
  std::string level_;
  std::vector<std::string> plugins_;
  std::string name_;
  std::string graph_version_;
  std::vector<std::string> shapes_;
  std::vector<std::string> packs_;
  bool rebuild_ = false;
  bool tf32_ = false;
};

/// Splits `NAME=VALUE`.
std::pair<std::string, std::string> split_assignment(const char* option, const std::string& text);

/// Reads weights in any form, or a .npy file, whose tensor takes its name.
Weights read_tensors(const std::filesystem::path& path);

/// Reads each `--input`: a safetensors file, or `NAME=FILE.npy`.
Tensors read_inputs(const std::vector<std::string>& inputs);

/// `{"dtype": ..., "shape": [...]}` for each tensor.
Json describe(const Tensors& tensors);
/// Values by name.
Json describe(const std::vector<Property>& properties);

}  // namespace opweld::cli
