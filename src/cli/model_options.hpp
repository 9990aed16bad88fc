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
  /// `--tolerance`, for a command that has a use for it besides `--verify`.
  std::optional<double> claim_tolerance();
  /// With `--verify`, runs the quality gate, adds it to the report, and fails the report if it
  /// does.
  void verify(Report& report, const EngineOptions& options) const;

  /// Opens the engine, and starts the report with where it came from. It runs that gate too.
  Engine open(Report& report) const;
  /// If the model is an engine file, turns on `--rebuild`, unless other weights are given. Returns
  /// whether it is an engine file.
  bool rebuild_if_engine_file();

 private:
  void add_layer_options(EngineOptions& options) const;
  std::optional<double> tolerance() const;

  std::string model_;
  std::string weights_;
  std::string device_ = "auto";
  std::string precision_;
  std::string backend_;
  std::string workspace_;
  std::string level_;
  std::vector<std::string> plugins_;
  std::string name_;
  std::string graph_version_;
  std::vector<std::string> shapes_;
  std::vector<std::string> constants_;
  std::vector<std::string> packs_;
  std::vector<std::string> replace_;
  std::vector<std::string> taps_;
  std::vector<std::string> only_;
  std::vector<std::string> keep_;
  std::vector<std::string> ranges_;
  std::string calibrate_;
  std::string verify_;
  std::string tolerance_;
  bool is_tolerance_claimed_ = false;
  bool rebuild_ = false;
  bool tf32_ = false;
  bool skip_padding_ = false;
};

/// Splits `NAME=VALUE`.
std::pair<std::string, std::string> split_assignment(const char* option, const std::string& text);

/// Reads weights in any form, or a .npy file, whose tensor takes its name.
Weights read_tensors(const std::filesystem::path& path);

/// Reads each value of an option: a file of tensors, or `NAME=FILE`.
Tensors read_inputs(const std::string& option, const std::vector<std::string>& inputs);

/// `{"dtype": ..., "shape": [...]}` for each tensor.
Json describe(const Tensors& tensors);
/// Values by name.
Json describe(const std::vector<Property>& properties);

}  // namespace opweld::cli
