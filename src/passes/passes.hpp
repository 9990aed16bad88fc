// Rewrites of a graph. Each keeps the values of its outputs, up to rounding.
#pragma once

#include "graph/graph_data.hpp"

namespace opweld {

/// Removes the nodes that no output depends on.
void prune(GraphData& graph);

/// Replaces the nodes that read only constants by their results, computed on the CPU. A
/// `dequantize` stays, for a GEMM to absorb.
void fold_constants(GraphData& graph);

/// Moves a batch norm into the weights of the convolution before it.
void fold_batch_norms(GraphData& graph, const Target& target);

/// The type that each node is to compute in, by the node's name.
using NodeTypes = std::map<std::string, DType>;

/// Whether a node is a GEMM that `quantize_gemms` takes.
bool is_quantizable(const GraphData& graph, const GraphData::Node& node);

/// What a GEMM's input has to hold in 8 bits.
struct InputRange {
  std::string node;
  double largest = 0;
  /// `largest` after a `hadamard` of `rotation_size`; 0 unless it was calibrated.
  double largest_rotated = 0;

  static auto fields(auto& r) { return std::tie(r.node, r.largest, r.largest_rotated); }
};

/// The size of the `hadamard` that int8 may give a GEMM's operands.
std::int64_t rotation_size(const GraphData& graph, const GraphData::Node& gemm);

/// Gives the GEMMs that `types` has a quantised input and weight, by explicit nodes.
void quantize_gemms(GraphData& graph, const NodeTypes& types,
                    const std::vector<InputRange>& ranges);

/// Makes a GEMM of two dequantised tensors one of 8 bits. It keeps its name.
void fuse_quantized_gemms(GraphData& graph, const Target& target);

/// Computes each node's f32 tensors in its own type. An operator that cannot stays in f32, with a
/// warning.
void lower_precision(GraphData& graph, const std::function<DType(const GraphData::Node&)>& type_of,
                     const Target& target);

/// Adds a warning for each constant whose type cannot hold its values.
void find_overflows(GraphData& graph);

/// Lets f32 GEMMs round their operands.
void allow_tf32(GraphData& graph);

/// Makes a convolution that only cuts an image of few channels into patches a GEMM of them.
void patches_to_gemm(GraphData& graph);

/// Computes only the tokens that attention's mask leaves. This one changes the outputs: what a
/// GEMM feeds holds zeros at the others.
void skip_padding(GraphData& graph, const Target& target);

/// Moves a bias, a residual and an activation into the GEMM or convolution before them.
void fuse_epilogues(GraphData& graph, const Target& target);

/// Moves rounding to 8 bits into the GEMM or `hadamard` before it; on a GPU, also into a norm or
/// an attention.
void fuse_quantization(GraphData& graph, const Target& target);

/// Makes GEMMs of one input, such as attention's query, key and value, one wider GEMM.
void pack_linears(GraphData& graph);

/// Moves an addition into the layer norm after it.
void fuse_residual_norms(GraphData& graph, const Target& target);

/// Leaves the work of a layer or RMS norm to the GEMMs of few rows around it.
void fuse_norms(GraphData& graph, const Target& target);

/// Makes a node that `is_fusible` a formula that needs no pack. Its attributes become constants.
void to_fused(const GraphData& graph, GraphData::Node& node);

/// Does that to users' formulas, at the graph's own types. They are then all in the graph itself.
void inline_formulas(GraphData& graph);

/// Makes each pointwise node a formula that needs no pack, and joins chains of them and of the
/// views between them into one.
void fuse_pointwise(GraphData& graph, const Target& target);

}  // namespace opweld
