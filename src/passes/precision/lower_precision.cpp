// Gives GEMMs, and the tensors between layers, a type of 16 bits. A node stays in f32 if
// - it is a sum, or a product or the like that only feeds sums, softmaxes, norms and outputs;
// - its result becomes an angle, a coordinate or an integer;
// - it is no GEMM, and all that it reads is in f32 already, as positions and inputs are;
// - one of its constants does not fit, or it is no GEMM and reads what such a node gave;
// - it follows from a tensor that the model itself cast up.
#include <algorithm>
#include <cmath>

#include "core/text.hpp"
#include "operator/overflow.hpp"
#include "passes/layers.hpp"
#include "passes/precision/constant_ranges.hpp"
#include "passes/precision/demands.hpp"
#include "passes/tactics.hpp"

namespace opweld {
namespace {

// What a value that the model states as f32 asks of its readers. Each is stronger than the last.
enum class Width {
  narrow,
  wide,     // It stays in f32 until it meets a narrow one.
  large,    // It may not fit, so it stays in f32 up to a norm, a softmax or a GEMM.
  cast_up,  // Everything that follows from it stays in f32.
};

class PrecisionLowering {
 public:
  PrecisionLowering(GraphData& graph, const Narrowing& narrowing, const Target& target)
      : graph_(graph),
        narrowing_(narrowing),
        target_(target),
        demands_(graph, narrowing),
        widths_(graph.values.size(), Width::wide) {
    for (const GraphData::Value& value : graph.values) {
      current_.push_back(static_cast<int>(declared_.size()));
      declared_.push_back(value.operand.dtype);
    }
  }

  void run() {
    const std::vector<GraphData::Node> nodes = std::exchange(graph_.nodes, {});
    for (std::size_t i = 0; i < nodes.size(); ++i) lower(nodes[i], demands_.natures[i]);
    for (GraphData::Port& port : graph_.outputs)
      port.value = converted(current_[port.value], declared_[port.value], port.name);
  }

 private:
  using Kind = NodeNature::Kind;
  using Node = GraphData::Node;

  struct Decision {
    bool computes_in_f32 = false;
    Width result = Width::narrow;
  };

  // Over those of a node's f32 inputs that could be narrowed.
  struct Survey {
    Width widest = Width::narrow;
    bool has_computed = false;
    bool has_narrow = false;  ///< Among those that are computed.
    Width widest_constant = Width::narrow;
  };

  void lower(const Node& node, const NodeNature& nature) {
    const DType dtype = narrowing_.type_of(node);
    Decision decision = decide(node, nature, dtype);
    Node lowered = with_inputs(node, nature.kind, decision.computes_in_f32 ? f32 : dtype);
    if (!decision.computes_in_f32 && (!can_run(lowered) || takes_only_f32(node, nature, dtype))) {
      lowered = with_inputs(node, nature.kind, f32);
      decision = {true, Width::wide};
      if (can_run(lowered)) {
        graph_.warnings.insert(
            formatted("{} does not take {} on this device, so it computes in f32",
                      node.definition->name(), dtype));
      }
    }
    graph_.resolve(lowered);
    graph_.nodes.push_back(std::move(lowered));
    // A layer is kept in a type of a wider range for the sake of what it gives.
    if (dtype != narrowing_.usual && dtype != f16 && nature.kind != Kind::view)
      decision.result = std::max(decision.result, Width::large);
    for (const int output : node.outputs) {
      if (declared_[output] != f32) continue;
      widths_[output] = decision.result;
      if (graph_.values[output].operand.dtype != f32) {
        graph_.values[output].narrowed_in = glob_for(node);
      } else if (decision.result == Width::narrow && nature.kind != Kind::view) {
        current_[output] = converted_for(node, output, dtype);
      }
    }
  }

  Decision decide(const Node& node, const NodeNature& nature, DType dtype) {
    if (nature.kind == Kind::exact) return {true, width_after_exact(node)};
    const Survey inputs = survey(node, nature, dtype);
    const Width widest = std::max(inputs.widest, inputs.widest_constant);
    const Demand demand = demands_.on(node);
    const bool is_all_wide = inputs.has_computed && !inputs.has_narrow;
    if (dtype == f32 || (widest == Width::cast_up && dtype == narrowing_.usual))
      return {true, std::max(widest, Width::wide)};
    switch (nature.kind) {
      case Kind::gemm:
        if (inputs.widest_constant > Width::narrow) return {true, inputs.widest_constant};
        if (gives_integer_sums(node)) return {true, Width::large};
        if (demand == Demand::required && (is_all_wide || nature.is_slight))
          return {true, Width::wide};
        return {};
      case Kind::kernel: return widest >= Width::large ? Decision{true, widest} : Decision{};
      case Kind::normalising:
        if (widest == Width::narrow) return {};
        return {true, demand == Demand::none ? Width::narrow : Width::wide};
      case Kind::sum: return {true, std::max(widest, Width::wide)};
      case Kind::view:
        if (inputs.has_computed) return {widest > Width::narrow, widest};
        break;
      default: break;
    }
    const bool is_generated = nature.kind == Kind::elementwise && !inputs.has_computed;
    const bool is_worth_it = widest > Width::narrow || nature.magnifies;
    if (widest >= Width::large || inputs.widest_constant > Width::narrow || is_all_wide ||
        is_generated || demand == Demand::required || (demand == Demand::preferred && is_worth_it))
      return {true, std::max(widest, Width::wide)};
    return {widest > Width::narrow && (nature.magnifies || nature.needs_digits), Width::narrow};
  }

  // An imported model may scale the sums of its 8-bit GEMM only later.
  bool gives_integer_sums(const Node& node) const {
    if (!node.is("quantized_linear|quantized_conv2d")) return false;
    const GraphData::Value& scale = graph_.values[node.input("scale")];
    return scale.is_constant() && range_of_constant(scale).largest >= 1;
  }

  Width width_after_exact(const Node& node) const {
    Width widest = Width::wide;
    for (const int input : node.inputs) {
      if (input < 0 || graph_.values[input].is_constant()) continue;
      if (node.is("cast") && (declared_[input] == f16 || declared_[input] == bf16))
        return Width::cast_up;
      if (declared_[input] == f32) widest = std::max(widest, widths_[input]);
    }
    return widest;
  }

  Survey survey(const Node& node, const NodeNature& nature, DType dtype) {
    Survey found;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (!can_narrow(node, i, dtype) || has_own_type(node, i)) continue;
      if (graph_.values[node.inputs[i]].is_constant()) {
        found.widest_constant =
            std::max(found.widest_constant, width_of_constant(node, nature.kind, i, dtype));
        continue;
      }
      const Width width = widths_[node.inputs[i]];
      found.widest = std::max(found.widest, width);
      found.has_computed = true;
      found.has_narrow |= width == Width::narrow;
      // Nothing checks a norm's result, so its weight has to be known.
      if (is_norms_parameter(node, nature.kind, i)) found.widest_constant = Width::wide;
    }
    return found;
  }

  bool can_narrow(const Node& node, std::size_t input, DType dtype) const {
    return node.inputs[input] >= 0 && declared_[node.inputs[input]] == f32 &&
           node.definition->schema().takes(input, dtype);
  }

  static bool is_norms_parameter(const Node& node, Kind kind, std::size_t input) {
    const Schema& schema = node.definition->schema();
    const std::string& role = schema.input_at(input).name;
    return kind == Kind::normalising && schema.has(Trait::bounded) &&
           (role == "weight" || role == "bias");
  }

  Width width_of_constant(const Node& node, Kind kind, std::size_t input, DType dtype) {
    if (dtype == f32) return Width::narrow;
    const GraphData::Value& constant = graph_.values[node.inputs[input]];
    const auto [entry, is_new] = ranges_.try_emplace(node.inputs[input]);
    if (is_new) entry->second = range_of_constant(constant);
    double largest = entry->second.largest;
    // One of n normalised elements is at most the root of n. Half the range is left for the bias.
    if (is_norms_parameter(node, kind, input))
      largest *= 2 * std::sqrt(volume(constant.operand.shape).value());
    if (entry->second.has_infinity || largest >= overflow_limit(dtype)) return Width::large;
    // A bias of next to nothing may as well vanish, but a factor or a lower bound may not.
    constexpr double least_normal_f16 = 0x1p-14;
    const bool matters = kind == Kind::elementwise ||
                         (kind != Kind::normalising && constant.operand.shape.size() > 1);
    return matters && dtype == f16 && largest > 0 && largest < least_normal_f16 ? Width::wide
                                                                                : Width::narrow;
  }

  Node with_inputs(Node node, Kind kind, DType floats) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const int input = node.inputs[i];
      if (input < 0) continue;
      if (kind == Kind::view && !graph_.values[input].is_constant()) {
        node.inputs[i] = current_[input];
        continue;
      }
      const bool narrows = can_narrow(node, i, floats) && !stays_in_f32(node, i, floats);
      node.inputs[i] = converted_for(node, current_[input], narrows ? floats : declared_[input]);
    }
    if (dequantizes(node) && kind == Kind::gemm) node.attributes["to"] = to_string(floats);
    return node;
  }

  bool stays_in_f32(const Node& node, std::size_t input, DType floats) {
    const int value = node.inputs[input];
    if (!graph_.values[value].is_constant())
      return has_own_type(node, input) && widths_[value] > Width::narrow;
    if (has_own_type(node, input))
      return width_of_constant(node, Kind::gemm, input, floats) > Width::narrow;
    // A formula computes in f32 anyway, so a lone number keeps its digits there.
    return node.definition->schema().is_elementwise_formula() &&
           graph_.values[value].operand.shape.empty();
  }

  // An input that must be f32, as a scale, stays so. This is whether they all must.
  bool takes_only_f32(const Node& node, const NodeNature& nature, DType dtype) const {
    bool has_f32 = false;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (can_narrow(node, i, dtype)) return false;
      has_f32 |= node.inputs[i] >= 0 && declared_[node.inputs[i]] == f32;
    }
    return has_f32 && !dequantizes(node) && nature.kind != Kind::view;
  }

  bool can_run(const Node& node) const try {
    const ResolvedSignature signature = node.definition->signature(graph_.request_of(node));
    // A built-in has a tactic for every type that it takes.
    return node.is_builtin() || signature.formula || signature.outputs[0].has_values ||
           !tactics_of(graph_, node, target_).empty();
  } catch (const Error&) {
    return false;
  }

  int converted_for(const Node& node, int value, DType dtype) {
    const int result = converted(value, dtype, node.layer);
    GraphData::Value& made = graph_.values[result];
    if (result != value && dtype != f32 && !made.is_constant() && !made.is_narrowed())
      made.narrowed_in = glob_for(node);
    return result;
  }

  int converted(int value, DType dtype, const std::string& layer) {
    if (graph_.values[value].operand.dtype == dtype) return value;
    const auto [entry, is_new] = conversions_.try_emplace({value, dtype});
    if (!is_new) return entry->second;
    GraphData::Value constant = graph_.values[value];
    constant.operand.dtype = dtype;
    return entry->second = constant.is_constant()
                               ? graph_.add_value(std::move(constant))
                               : graph_.append(layer, "cast", {value}, {{"to", to_string(dtype)}});
  }

  GraphData& graph_;
  const Narrowing& narrowing_;
  const Target& target_;
  const Demands demands_;
  // These three are by the values that the graph had before this pass.
  std::vector<Width> widths_;
  std::vector<DType> declared_;
  std::vector<int> current_;  ///< The value itself, or the cast that narrows it for all readers.
  std::map<int, ConstantRange> ranges_;
  std::map<std::pair<int, DType>, int> conversions_;
};

}  // namespace

void lower_precision(GraphData& graph, const Narrowing& narrowing, const Target& target) {
  PrecisionLowering(graph, narrowing, target).run();
  prune(graph);
}

void allow_tf32(GraphData& graph) {
  for (GraphData::Node& node : graph.nodes) {
    if (node.attributes.contains("tf32") && node.is_builtin()) node.attributes["tf32"] = true;
  }
}

}  // namespace opweld
