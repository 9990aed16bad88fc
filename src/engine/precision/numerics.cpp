#include "engine/precision/numerics.hpp"

#include "core/text.hpp"
#include "engine/other_weights.hpp"
#include "passes/layers.hpp"
#include "passes/tactics.hpp"

namespace opweld {
namespace {

bool has_eight_bits(Precision precision) {
  return precision == Precision::int8 || precision == Precision::fp8;
}

class Precisions {
 public:
  Precisions(GraphData& graph, const Numerics& numerics) : numerics_(numerics) {
    for (const Numerics::Kept& kept : numerics.kept) patterns_.emplace_back(kept.layers);
    if (patterns_.empty()) return;
    // A batch norm is folded into its convolution, which must then have the norm's precision.
    const Uses uses(graph);
    for (const GraphData::Node& node : graph.nodes) {
      const GraphData::Node* owner = convolution_under_norm(uses, node);
      if (owner != nullptr && of(node) != numerics.precision)
        kept_with_norms_[owner->name] = of(node);
    }
  }

  Precision of(const GraphData::Node& node) const {
    if (kept_with_norms_.contains(node.name)) return kept_with_norms_.at(node.name);
    for (std::size_t i = patterns_.size(); i-- > 0;) {
      if (patterns_[i].match(node)) return numerics_.kept[i].precision;
    }
    return numerics_.precision;
  }

 private:
  const Numerics& numerics_;
  std::vector<LayerPattern> patterns_;
  std::map<std::string, Precision> kept_with_norms_;
};

DType float_type(Precision precision, DType beside_eight_bits) {
  if (has_eight_bits(precision)) return beside_eight_bits;
  return precision == Precision::fp32 ? f32 : precision == Precision::fp16 ? f16 : bf16;
}

void check_precision(Precision precision, const Target& target) {
  if (!target.is_cuda() && precision == Precision::fp8) fail("the CPU has no fp8 GEMMs; use int8");
  const int needed = least_architecture(precision);
  if (target.is_cuda() && target.architecture < needed) {
    fail("{} is sm_{}, and {} needs sm_{}", target.identity.at(0).value, target.architecture,
         precision, needed);
  }
}

}  // namespace

int least_architecture(Precision precision) {
  if (precision == Precision::fp8) return 89;
  return precision == Precision::int8 || precision == Precision::bf16 ? 80 : 0;
}

bool Numerics::asks_for_eight_bits() const {
  return has_eight_bits(precision) || std::ranges::any_of(kept, has_eight_bits, &Kept::precision);
}

std::vector<Numerics::Kept> kept_in(const EngineOptions& options) {
  std::vector<Numerics::Kept> kept;
  for (const LayerPrecision& each : options.keep) {
    if (each.precision == Precision::automatic)
      fail("auto is a precision for the whole model, so {} cannot be kept in it", each.layers);
    kept.push_back({each});
  }
  return kept;
}

Numerics with_options(Numerics numerics, const EngineOptions& options) {
  if (options.precision.value_or(numerics.precision) != numerics.precision) numerics.kept.clear();
  numerics.precision = options.precision.value_or(numerics.precision);
  for (const Numerics::Kept& kept : kept_in(options)) {
    std::erase_if(numerics.kept,
                  [&](const Numerics::Kept& earlier) { return earlier.layers == kept.layers; });
    numerics.kept.push_back(kept);
  }
  if (has_other_weights(options)) numerics.ranges.clear();
  numerics.skips_padding |= options.skip_padding;
  return numerics;
}

void check_device(const Numerics& numerics, const Target& target) {
  check_precision(numerics.precision, target);
  for (const Numerics::Kept& kept : numerics.kept) check_precision(kept.precision, target);
}

// A GEMM that serves only an optional output stays wide, so that it needs no range.
NodeTypes quantized_gemms(GraphData graph, const Numerics& numerics) {
  const Precisions precisions(graph, numerics);
  const auto is_optional = [](const GraphData::Port& port) {
    return port.options.fill.has_value();
  };
  if (std::erase_if(graph.outputs, is_optional) > 0) prune(graph);
  NodeTypes types;
  // Samples may never reach a branch, and show only the last turn of a loop.
  const std::vector<bool> is_in_block = nodes_in_blocks(graph);
  for (const GraphData::Node& node : graph.nodes) {
    const Precision precision = precisions.of(node);
    if (has_eight_bits(precision) && is_quantizable(graph, node) &&
        !is_in_block[&node - graph.nodes.data()])
      types[node.name] = precision == Precision::int8 ? i8 : f8e4m3;
  }
  return types;
}

void apply_numerics(GraphData& graph, const Numerics& numerics, const Target& target, Gemms gemms,
                    std::optional<DType> beside_eight_bits) {
  prune(graph);
  // A glob may name a node as the model has it, or the operator that is recovered from it.
  std::vector<std::string> unmatched;
  for (const Numerics::Kept& kept : numerics.kept) {
    if (!LayerPattern(kept.layers).matches_any(graph)) unmatched.push_back(kept.layers);
  }
  graph = with_linears(std::move(graph));
  for (const std::string& glob : unmatched) LayerPattern(glob).require_match(graph);
  const Precisions precisions(graph, numerics);
  run_pass(graph, target, "masks", {mask_rules(numerics.skips_padding)});
  const DType beside = beside_eight_bits.value_or(target.is_cuda() ? f16 : f32);
  const auto type_of = [&](const GraphData::Node& node) {
    return float_type(precisions.of(node), beside);
  };
  NodeTypes floats;
  for (const GraphData::Node& node : graph.nodes) floats[node.name] = type_of(node);

  // Folding would hide the constants that the graph itself narrows.
  find_overflows(graph);
  if (numerics.asks_for_eight_bits()) {
    run_pass(graph, target, "batch-norms", {batch_norm_rules()});
    run_pass(graph, "quantise",
             [&] { quantize_gemms(graph, quantized_gemms(graph, numerics), numerics.ranges); });
  }
  run_pass(graph, target, "folding",
           {folding_rules(), matmul_rules(), batch_norm_rules(),
            target.is_cuda() ? Rules() : transposed_convolution_rules(),
            gemms == Gemms::fused ? quantized_gemm_rules() : Rules()});
  find_overflows(graph);
  if (numerics.precision == Precision::fp32 && numerics.kept.empty()) return;
  const auto named_type = [&](const GraphData::Node& node) {
    return floats.contains(node.name) ? floats[node.name] : type_of(node);
  };
  const Narrowing narrowing{named_type, float_type(numerics.precision, beside),
                            gemms == Gemms::explicit_nodes};
  run_pass(graph, "precision", [&] { lower_precision(graph, narrowing, target); });
}

GraphData for_export(GraphData graph, const Numerics& numerics, DType beside_eight_bits) {
  if (numerics.skips_padding) fail("only opweld's own backend can skip padding");
  apply_numerics(graph, numerics, cuda_target(90), Gemms::explicit_nodes, beside_eight_bits);
  return graph;
}

}  // namespace opweld
