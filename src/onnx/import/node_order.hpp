// The order in which a graph's nodes are imported.
#pragma once

#include "onnx/file.hpp"

namespace opweld::importing {

/// Those that the outputs need, each after the nodes that it reads, and otherwise in the file's
/// order. Throws for a cycle, or for a name that two nodes give.
std::vector<const OnnxFile::Node*> needed_in_order(const OnnxFile::Graph& graph);

/// The path of the layer that a node's name, or PyTorch's metadata, puts it in.
std::string layer_of(const OnnxFile::Node& node);

}  // namespace opweld::importing
