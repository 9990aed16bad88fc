// Rewrites of a graph. Each keeps the values of its outputs, up to rounding.
#pragma once

#include <functional>

#include "graph/editor.hpp"
#include "schedule/size_class.hpp"

namespace opweld {

using Rules = std::vector<Rule>;

/// Runs one named pass, and adds it to the graph's trace if there is one. With the variable
/// OPWELD_VERIFY_PASSES set, the graph is then verified.
void run_pass(GraphData& graph, std::string name, const std::function<void()>& body);
/// The same for a pass that applies some rules until none fires.
void run_pass(GraphData& graph, const Target& target, std::string name,
              std::initializer_list<Rules> groups);

/// Finds the norms, GELUs and attentions that are written out, and makes each `matmul` by a
/// constant a `linear` of the same name.
void recover_operators(GraphData& graph);

/// After that, and with each operator that stands for GEMMs or a `conv2d` as those.
GraphData with_linears(GraphData graph);

/// The passes that join nodes, in their order.
void fuse(GraphData& graph, const Target& target);

/// A norm's weight and its bias, each times the weight of a GEMM that reads the norm.
struct FoldedNorm {
  std::vector<float> drifts;
  std::vector<float> shifts;
};
/// By the values of those three. The copies of one graph share it, to read each weight only once.
using FoldedNorms = std::map<std::array<int, 3>, FoldedNorm>;

/// Then those that depend most on the typical shapes, and so run for each class of sizes.
void fuse_for_sizes(GraphData& graph, const Target& target, TypicalSize size, FoldedNorms& folded);

// Each group of rules has a file, whose first lines say what they do.
Rules view_folding_rules();
Rules folding_rules();
Rules view_rules();
Rules cast_rules();
Rules norm_rules();
Rules gelu_rules();
Rules attention_rules();
/// The same for one with any pointwise formulas between its GEMMs, on a GPU.
Rules scored_attention_rules();
Rules score_rules();
/// With `skips_padding`, a query that sees no key may give zeros, whatever it gave before.
Rules mask_rules(bool skips_padding);
Rules zero_point_rules();
Rules einsum_rules();
Rules convolution_rules();
Rules transposed_convolution_rules();
Rules matmul_rules();
Rules batch_norm_rules();
Rules quantized_gemm_rules();
Rules patch_rules();
Rules group_rules();
Rules pixel_rules();
Rules window_rules();
Rules width_rules();
Rules activation_rules();
Rules norm_addend_rules();
Rules gemm_addend_rules();
Rules quantization_rules();
Rules head_rules();
Rules pointwise_rules();
Rules epilogue_rules();
Rules packing_rules();
Rules formula_rules();

/// Whether a GEMM or convolution applies nothing after its sum, so that an addend can be added
/// there.
bool is_bare_gemm(const GraphData::Node& node);

/// The convolution that a node would be folded into, if it is a batch norm; else null.
const GraphData::Node* convolution_under_norm(const Uses& uses, const GraphData::Node& node);

/// GEMMs can be packed if their keys are equal and not empty.
std::string packing_key(const Editor& editor, const GraphData::Node& node);
/// Replaces such GEMMs, earliest first, by slices of one.
void pack_linears(Editor& editor, const std::vector<GraphData::Node*>& group);

/// The type that each node is to compute in, by the node's name.
using NodeTypes = std::map<std::string, DType>;

/// Whether a node is a GEMM or convolution that `quantize_gemms` takes.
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

/// Quantises the input and weight of each GEMM that is in both `types` and `ranges`, by adding
/// explicit nodes.
void quantize_gemms(GraphData& graph, const NodeTypes& types,
                    const std::vector<InputRange>& ranges);

struct Narrowing {
  /// The type that a node's f32 tensors are to have, where no rule keeps them wide.
  std::function<DType(const GraphData::Node&)> type_of;
  DType usual = f32;  ///< That of the layers that are not kept.
  /// For a runtime that rounds each node's result: whether a product or the like stays in f32 when
  /// only elementwise nodes read it, as it does inside opweld's fused kernels.
  bool widens_chains = false;
};

/// An operator that cannot compute in its type stays in f32, with a warning.
void lower_precision(GraphData& graph, const Narrowing& narrowing, const Target& target);

/// Adds a warning for each constant whose type cannot hold its values.
void find_overflows(GraphData& graph);

/// Lets f32 GEMMs use TF32.
void allow_tf32(GraphData& graph);

/// Skips the tokens that attention's mask marks as padding. Unlike the other passes, it changes the
/// outputs: whatever follows from a GEMM holds zeros for those tokens.
void skip_padding(GraphData& graph, const Target& target);

/// Leaves the work of a layer or RMS norm to the GEMMs around it.
void fuse_norms(GraphData& graph, const Target& target, TypicalSize size, FoldedNorms& folded);

/// Makes each of a user's formulas an `opweld::fused`, at the graph's own types, so that the graph
/// needs no pack for it.
void inline_formulas(GraphData& graph);

}  // namespace opweld
