#include "passes/precision/demands.hpp"

#include <algorithm>

namespace opweld {
namespace {

using Kind = NodeNature::Kind;

bool has_any(const Formula& formula, std::initializer_list<Opcode> opcodes) {
  return std::ranges::any_of(opcodes, [&](Opcode opcode) { return formula.has(opcode); });
}

Kind kind_of_formula(const GraphData& graph, const GraphData::Node& node, const Formula& formula) {
  const bool is_elementwise = node.definition->schema().is_elementwise_formula();
  if (!formula.reduces()) return is_elementwise ? Kind::elementwise : Kind::other;
  const Shape& result = graph.values[node.outputs[0]].operand.shape;
  if (node.inputs[0] >= 0 && identical(result, graph.values[node.inputs[0]].operand.shape))
    return node.is_builtin() ? Kind::normalising : Kind::elementwise;
  return is_elementwise ? Kind::sum : Kind::other;
}

bool has_few_weights(const GraphData& graph, const GraphData::Node& gemm) {
  constexpr std::int64_t most_weights = 1024;
  return gemm.is("linear|conv2d|matmul") && graph.values[gemm.inputs[1]].is_constant() &&
         volume(graph.values[gemm.inputs[1]].operand.shape).value() <= most_weights;
}

NodeNature nature_of(const GraphData& graph, const GraphData::Node& node) {
  using enum Opcode;
  const Schema& schema = node.definition->schema();
  const auto gives = [&](const auto& is_wanted) {
    return std::ranges::any_of(
        node.outputs, [&](int value) { return is_wanted(graph.values[value].operand.dtype); });
  };
  if (schema.is_view() || node.is("quantize")) return {Kind::view};
  if (node.is("cast")) return {.needs_digits = gives(is_integer)};
  if (schema.keeps_types || !gives([](DType dtype) { return dtype == f32; })) return {};
  if (schema.has(Trait::accumulates)) return {Kind::sum};
  if (schema.has(Trait::absorbs_epilogue) || node.is("attention") || dequantizes(node))
    return {.kind = Kind::gemm, .is_slight = has_few_weights(graph, node)};
  const ResolvedSignature signature = node.definition->signature(graph.request_of(node));
  if (!signature.formula) {
    if (node.is_builtin()) return {Kind::other};
    // What lies beyond a data-dependent extent could not be told from an overflow.
    return {signature.sizes.empty() ? Kind::kernel : Kind::exact};
  }
  const Formula& formula = *signature.formula;
  const Kind kind = kind_of_formula(graph, node, formula);
  if (kind != Kind::elementwise) return {kind};
  return {kind,
          has_any(formula, {multiply, divide, power, exponential, exponential_less_one,
                            hyperbolic_sine, hyperbolic_cosine}),
          has_any(formula, {sine, cosine, tangent, arc_tangent, round_down, round_up, round_to_even,
                            floor_remainder, floor_quotient, truncated_remainder})};
}

}  // namespace

bool has_own_type(const GraphData::Node& node, std::size_t input) {
  return node.is("attention") && input == node.definition->schema().input_position("bias");
}

bool dequantizes(const GraphData::Node& node) {
  return node.is("dequantize|quantized_linear|quantized_conv2d");
}

Demand Demands::on(const GraphData::Node& node) const {
  Demand strongest = Demand::none;
  for (const int output : node.outputs) strongest = std::max(strongest, on_values[output]);
  return strongest;
}

Demands::Demands(const GraphData& graph, const Narrowing& narrowing)
    : on_values(graph.values.size(), Demand::preferred) {
  for (const GraphData::Node& node : graph.nodes) natures.push_back(nature_of(graph, node));
  const auto demand_of_reader = [&](const GraphData::Node& node, const NodeNature& nature,
                                    std::size_t input) {
    const Schema& schema = node.definition->schema();
    if (nature.needs_digits) return Demand::required;
    if (nature.kind == Kind::exact) return Demand::preferred;
    // As a grid of coordinates does, beside an image of any type.
    if (!schema.takes(input, f16) && schema.takes(0, f16)) return Demand::required;
    if (node.is("quantize")) return Demand::none;
    if (nature.is_slight && on(node) == Demand::required) return Demand::required;
    const bool takes_f32 = nature.kind == Kind::sum || nature.kind == Kind::normalising ||
                           (nature.kind == Kind::elementwise && narrowing.widens_chains) ||
                           has_own_type(node, input) || narrowing.type_of(node) == f32;
    const bool passes_on = nature.kind != Kind::gemm && nature.kind != Kind::kernel &&
                           nature.kind != Kind::normalising;
    return std::max(takes_f32 ? Demand::preferred : Demand::none,
                    passes_on ? on(node) : Demand::none);
  };
  for (std::size_t i = graph.nodes.size(); i-- > 0;) {
    const GraphData::Node& node = graph.nodes[i];
    for (std::size_t input = 0; input < node.inputs.size(); ++input) {
      if (node.inputs[input] < 0) continue;
      Demand& demand = on_values[node.inputs[input]];
      const Demand own = demand_of_reader(node, natures[i], input);
      if (demand != Demand::required && own != Demand::preferred) demand = own;
    }
  }
}

}  // namespace opweld
