// The ways to an engine: from a graph, from what TensorRT reads, and from an engine file.
#pragma once

#include "engine/file/engine_cache.hpp"

namespace opweld {

/// Counts the files that the options' packs and samples came from among the `InputFiles`.
void add_input_files(const EngineOptions& options);

/// The graph that a function makes, without the nodes that no output needs, and with the options'
/// replacements.
GraphData graph_from(const GraphFunction& define, Weights weights, const EngineOptions& options);

/// Finds the ranges that `numerics` lacks, and writes ONNX.
std::vector<Path> export_graph(const GraphData& graph, Numerics numerics, const Path& file,
                               const EngineOptions& options);

Engine open_graph(const GraphFunction& define, Weights weights, const EngineOptions& options,
                  const FindTensorRt& tensorrt);
/// `source` has a function, which reads `weights`.
Engine open_network(const NetworkSource& source, const Weights& weights,
                    const EngineOptions& options, const FindTensorRt& tensorrt);
/// The graph of an ONNX file, with the options' shapes, constants and replacements.
GraphData graph_of_onnx(const Path& path, const EngineOptions& options);

/// The same for an export of a program, whose axes are equal if they have one name. `state` names
/// those of the options' constants that are in its `state_dict`.
GraphData graph_of_program(const Buffer& onnx, const EngineOptions& options,
                           const std::vector<std::string>& state = {});

/// Opens a graph that has had its replacements.
Engine open_graph(GraphData graph, const EngineOptions& options, const FindTensorRt& tensorrt);

Engine open_onnx_file(const Path& path, const EngineOptions& options, const FindTensorRt& tensorrt);
/// Opens an engine file, or what was built from it for this machine.
Engine open_engine_file(const Path& path, const EngineOptions& options,
                        const FindTensorRt& tensorrt);

/// Throws for options that only a model can honour.
void check_file_options(const EngineOptions& options);

/// Whether its precision has left it with fewer digits of some weights than the graph had.
bool has_rounded_weights(const EngineFile& file);

/// The graph in an engine file. Throws if it has none, or a pack is missing.
GraphData graph_in(const EngineFile& file, const std::vector<DefinitionPointer>& operators);

/// Throws, naming each tensor, field and both values, unless the engine is as the options expect.
void check_expectations(const Engine& engine, const EngineOptions& options);

}  // namespace opweld
