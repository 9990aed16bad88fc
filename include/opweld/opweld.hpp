// Everything that a program needs to build and run engines.
#pragma once

#include "opweld/batcher.hpp"
#include "opweld/compare.hpp"
#include "opweld/compare_layers.hpp"
#include "opweld/device.hpp"
#include "opweld/engine.hpp"
#include "opweld/model.hpp"
#include "opweld/verify.hpp"

namespace opweld {

/// The engine for an ONNX file or a Hugging Face folder, or the one in an engine file. An engine
/// file is code: open only what you trust.
Engine open_engine(const std::filesystem::path& model, const EngineOptions& options = {});

/// `export_onnx` for an ONNX file, a Hugging Face folder, or the graph in an engine file.
std::vector<std::filesystem::path> export_onnx(const std::filesystem::path& model,
                                               const std::filesystem::path& file,
                                               const EngineOptions& options = {});

}  // namespace opweld
