// Rewrites of a graph. Each keeps the values of its outputs, up to rounding.
#pragma once

#include "graph/graph_data.hpp"

namespace opweld {

/// Removes the nodes that no output depends on.
void prune(GraphData& graph);

/// Replaces the nodes that read only constants by their results, computed on the CPU.
void fold_constants(GraphData& graph);

/// Computes the graph's f32 tensors in `dtype`. An operator that cannot stays in f32, with a
/// warning.
void lower_precision(GraphData& graph, DType dtype, const Target& target);

/// Lets f32 products round their operands.
void allow_tf32(GraphData& graph);

/// Moves a bias and an activation into the product before them.
void fuse_linear_epilogues(GraphData& graph, const Target& target);

/// Makes products of one input, such as attention's query, key and value, one wider product.
void pack_linears(GraphData& graph);

/// Moves an addition into the layer norm after it.
void fuse_residual_norms(GraphData& graph, const Target& target);

/// Makes a node that `is_fusible` a formula that needs no pack. Its attributes become constants.
void to_fused(const GraphData& graph, GraphData::Node& node);

/// Does that to users' formulas, at the graph's own types. They are then all in the graph itself.
void inline_formulas(GraphData& graph);

/// Makes each pointwise node a formula that needs no pack, and joins chains of them and of the
/// views between them into one.
void fuse_pointwise(GraphData& graph, const Target& target);

}  // namespace opweld
