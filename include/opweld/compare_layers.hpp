// Finding the first tensor of a model that departs from a reference.
#pragma once

#include "opweld/engine.hpp"

namespace opweld {

/// How far each tensor of a model is from a reference. Errors are measured as in a `Verdict`.
struct LayerReport {
  /// One tensor and its error.
  struct Entry {
    std::string name;
    std::string node;  ///< The node that makes the tensor, as `layer/operator`.
    double error = 0;
  };

  double tolerance = 0;
  /// The inner tensors, in the order in which they are computed. They come from a second engine
  /// that has them as outputs.
  std::vector<Entry> tensors;
  /// The engine's own outputs. One whose shape differs has an infinite error.
  std::vector<Entry> outputs;
  /// The reference's tensors for which the model has none of the same name and shape.
  std::vector<std::string> unmatched;

  /// The first of the tensors, or else of the outputs, that is outside the tolerance.
  std::optional<Entry> first_departure() const;
  /// Whether every tensor is within the tolerance.
  bool passed() const { return !first_departure(); }
};

/// The first departure, with the tensors around it and the outputs.
std::string to_string(const LayerReport& report);

/// Runs the engine on `inputs`, and compares its outputs and inner tensors with those that have
/// their names in `reference`. The options' `taps` limit the inner ones, and the default tolerance
/// is `verify`'s for the lowest precision in the engine or the model. Throws if nothing can be
/// compared.
LayerReport compare_layers(const GraphFunction& define, const Weights& weights,
                           const Tensors& inputs, const Tensors& reference,
                           const EngineOptions& options = {}, std::optional<double> tolerance = {});

/// The same for an ONNX file, a Hugging Face folder or an engine file.
LayerReport compare_layers(const std::filesystem::path& model, const Tensors& inputs,
                           const Tensors& reference, const EngineOptions& options = {},
                           std::optional<double> tolerance = {});

}  // namespace opweld
