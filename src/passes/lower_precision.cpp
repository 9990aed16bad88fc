#include <algorithm>

#include "core/text.hpp"
#include "passes/passes.hpp"
#include "passes/tactics.hpp"

namespace opweld {
namespace {

class Lowering {
 public:
  Lowering(GraphData& graph, const Target& target) : graph_(graph), target_(target) {
    for (const GraphData::Value& value : graph.values) declared_.push_back(value.operand.dtype);
    is_counted_.resize(declared_.size());
    for (const GraphData::Node& node : graph.nodes) {
      const bool counts = follows_from_integers(node);
      for (const int output : node.outputs) is_counted_[output] = counts;
      roles_[node.name] = counts && role_of(node) == Role::arithmetic ? Role::exact : role_of(node);
    }
  }

  void run(const std::function<DType(const GraphData::Node&)>& type_of) {
    for (GraphData::Node& node : std::exchange(graph_.nodes, {})) {
      const DType dtype = type_of(node);
      GraphData::Node lowered = with_inputs(node, dtype);
      if (dtype != f32 && (!can_run(lowered) || is_too_narrow(node, dtype))) {
        lowered = with_inputs(node, f32);
        if (can_run(lowered)) {
          graph_.warnings.insert(
              formatted("{} does not take {} on this device, so it computes in f32",
                        node.definition->name(), dtype));
        }
      }
      graph_.resolve(lowered);
      for (const int output : lowered.outputs)
        graph_.values[output].is_narrowed =
            declared_[output] == f32 && size_of(graph_.values[output].operand.dtype) == 2;
      graph_.nodes.push_back(std::move(lowered));
    }
    for (GraphData::Port& port : graph_.outputs) {
      port.value = converted(port.value, declared_[port.value], port.name);
    }
  }

 private:
  enum class Role {
    arithmetic,
    view,   ///< It shows, or rounds, its input in whatever type that now has.
    exact,  ///< A cast, or a count or comparison, or whatever else narrowing would change.
  };

  // Whether it is a formula of integers and constants, such as a position, an angle or a sum of
  // int8 products. Those are often too large for 16 bits, or need more digits.
  bool follows_from_integers(const GraphData::Node& node) const {
    const Schema& schema = node.definition->schema();
    bool has_integers = false;
    for (const int input : node.inputs) {
      if (input < 0 || graph_.values[input].is_constant() ||
          graph_.values[input].operand.has_values)
        continue;
      if (is_float(declared_[input]) ? !is_counted_[input] : size_of(declared_[input]) < 4)
        return false;
      has_integers = true;
    }
    return has_integers && node.is_builtin() &&
           (schema.is_elementwise_formula() || schema.is_view() || node.is("concat"));
  }

  Role role_of(const GraphData::Node& node) const {
    if (node.definition->schema().is_view() || node.is("quantize")) return Role::view;
    const bool gives_f32 = std::any_of(node.outputs.begin(), node.outputs.end(),
                                       [&](int value) { return declared_[value] == f32; });
    return gives_f32 && !node.is("cast") && !node.definition->schema().keeps_types
               ? Role::arithmetic
               : Role::exact;
  }

  GraphData::Node with_inputs(GraphData::Node node, DType floats) {
    const Role role = roles_.at(node.name);
    const auto is_number = [&](int value) {
      return graph_.values[value].is_constant() && graph_.values[value].operand.shape.empty();
    };
    // A formula computes in f32 anyway, so a lone number keeps its digits there.
    const bool keeps_numbers = node.definition->schema().is_elementwise_formula();
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      int& input = node.inputs[i];
      if (input < 0 || (role == Role::view && !graph_.values[input].is_constant())) continue;
      const bool lowers = role != Role::exact && declared_[input] == f32 &&
                          node.definition->schema().takes(i, floats) &&
                          !(keeps_numbers && is_number(input));
      input = converted(input, lowers ? floats : declared_[input], node.layer);
    }
    if (widens(node) && role == Role::arithmetic) node.attributes["to"] = to_string(floats);
    return node;
  }

  // Whether its result's type is an attribute, since its operands have 8 bits.
  static bool widens(const GraphData::Node& node) {
    return node.is("dequantize|quantized_linear|quantized_conv2d");
  }

  // An input that must be f32, as a scale, stays so. This is whether they all must.
  bool is_too_narrow(const GraphData::Node& node, DType dtype) const {
    bool has_f32 = false;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] < 0 || declared_[node.inputs[i]] != f32) continue;
      if (node.definition->schema().takes(i, dtype)) return false;
      has_f32 = true;
    }
    return has_f32 && !widens(node) && roles_.at(node.name) == Role::arithmetic;
  }

  bool can_run(const GraphData::Node& node) const try {
    const ResolvedSignature signature = node.definition->signature(graph_.request_of(node));
    return signature.formula || signature.outputs[0].has_values ||
           !tactics_of(graph_, node, target_).empty();
  } catch (const Error&) {
    return false;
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
  const Target& target_;
  std::vector<DType> declared_;  ///< Each value's type before this pass.
  std::vector<bool> is_counted_;
  std::map<std::pair<int, DType>, int> conversions_;
  std::map<std::string, Role> roles_;
};

}  // namespace

void lower_precision(GraphData& graph, const std::function<DType(const GraphData::Node&)>& type_of,
                     const Target& target) {
  Lowering(graph, target).run(type_of);
  prune(graph);
}

void allow_tf32(GraphData& graph) {
  for (GraphData::Node& node : graph.nodes) {
    if (node.attributes.contains("tf32") && node.is_builtin()) node.attributes["tf32"] = true;
  }
}

}  // namespace opweld
