// The quality gate: how far an engine is from fp32, and where the error comes from.
#pragma once

#include "opweld/engine.hpp"

namespace opweld {

/// Every error is a relative L2 norm over all the samples. One that is not finite is infinite.
/// For an output of integers, it is the share of them that differ.
struct Verdict {
  /// One layer and its error.
  struct Layer {
    std::string name;
    double error = 0;
    double growth = 0;  ///< Over the largest error among the layers that it reads.
  };

  double tolerance = 0;
  std::map<std::string, double> outputs;
  /// Those where the error grows, by falling growth.
  std::vector<Layer> layers;

  /// Whether every output is within the tolerance.
  bool passed() const;
};

/// The outputs' errors, and the layers where it grows the most.
std::string to_string(const Verdict& verdict);

/// Opens the engine as `open_engine` does, and compares it with fp32 on sample inputs, which lie
/// along their first axis. Unless given, the tolerance is 1e-4 for fp32, 1e-2 for fp16 or TF32,
/// 3e-2 for bf16, and 0.14, a cosine of 0.99, for int8 and fp8.
Verdict verify(const GraphFunction& define, const Weights& weights, const Tensors& samples,
               const EngineOptions& options = {}, std::optional<double> tolerance = {});

/// The same for an ONNX file, a Hugging Face folder or an engine file.
Verdict verify(const std::filesystem::path& model, const Tensors& samples,
               const EngineOptions& options = {}, std::optional<double> tolerance = {});

}  // namespace opweld
