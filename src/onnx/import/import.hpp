// From an ONNX file to a graph.
#pragma once

#include "graph/graph_data.hpp"
#include "onnx/file.hpp"

namespace opweld {

struct ImportOptions {
  ShapeRanges shapes;
  /// Inputs, or initializers that are also inputs, that have these values.
  Tensors constants;
  /// For the nodes in packs' domains.
  std::vector<DefinitionPointer> operators;
  /// Whether axes that have one name are taken to be equal.
  bool ties_names = false;
  /// Those of `constants` that are a module's trained weights.
  std::vector<std::string> trained;
  /// Is given the graph as the file writes it, before operators are recovered, and the names of the
  /// tensors that the nodes of the main graph give.
  std::function<void(GraphData&, std::vector<GraphData::Port>)> as_written;
};

/// The graph's weights share the file's memory. Throws, listing every node that it cannot take.
GraphData import_onnx(const OnnxFile& file, const ImportOptions& options);

/// The initializers of a file's main graph, through `map_file`.
Weights onnx_weights(const Path& path);

/// The operators that it takes, as Markdown.
std::string onnx_operator_table();

}  // namespace opweld
