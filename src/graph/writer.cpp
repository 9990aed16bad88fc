#include "graph/writer.hpp"

#include <random>

#include "builtins/builtins.hpp"
#include "core/dim/dim_node.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "graph/constants.hpp"
#include "graph/known_numbers.hpp"

namespace opweld {
namespace {

// Whether, at some values of their symbols, `a` is 1 while `b` is more. It only samples, so a wrong
// answer must cost no more than a refusal at run time.
bool may_be_repeated(const Dim& a, const Dim& b) {
  constexpr std::array<std::int64_t, 12> extents{1, 1, 1, 1, 2, 3, 5, 8, 17, 64, 224, 1000};
  if (a.min() > 1) return false;
  std::minstd_rand random(1);
  for (int sample = 0; sample < 200; ++sample) {
    Bindings values;
    const auto draw = [&](const Dim& symbol) {
      const std::int64_t extent = extents[random() % extents.size()];
      values.set(symbol_name(symbol),
                 std::clamp(symbol.max() == 1 ? extent % 2 : extent, symbol.min(), symbol.max()));
    };
    for_each_symbol(a, draw);
    for_each_symbol(b, draw);
    try {
      if (a.evaluate(values) == 1 && b.evaluate(values) > 1) return true;
    } catch (const Error&) {
      // No run has these values.
    }
  }
  return false;
}

bool is_view_of(const GraphData::Value& constant, const Tensor& result) {
  return constant.is_constant() && may_overlap(constant.parts[0], result);
}

}  // namespace

std::vector<Expr> Writer::call_all(std::string_view builtin, const std::vector<Expr>& inputs,
                                   const Attributes& attributes) {
  return call_all(own_operator(builtin), inputs, attributes);
}

std::vector<Expr> Writer::call_all(const DefinitionPointer& definition,
                                   const std::vector<Expr>& inputs, const Attributes& attributes) {
  std::vector<int> ids;
  for (const Expr& input : inputs) ids.push_back(input ? reachable(input.id()) : -1);
  GraphData::Node node = graph_.make_node(layer, definition, std::move(ids), attributes);
  graph_.resolve(node);
  std::vector<Expr> results;
  for (const int output : node.outputs) results.emplace_back(*this, output);

  if (const std::optional<std::vector<Tensor>> tensors = folded(node)) {
    for (std::size_t i = 0; i < results.size(); ++i) {
      GraphData::Value& value = graph_.values[node.outputs[i]];
      value.parts = {(*tensors)[i]};
      value.operand.is_constant = true;
    }
    for (const int input : node.inputs) {
      if (input >= 0 && !is_view_of(graph_.values[input], tensors->at(0))) graph_.rely_on(input);
    }
  } else if (editor_ != nullptr) {
    editor_->insert(*place_, std::move(node));
  } else {
    graph_.nodes.push_back(std::move(node));
  }
  return results;
}

std::optional<std::vector<Tensor>> Writer::folded(const GraphData::Node& node) const {
  const Schema& schema = node.definition->schema();
  if (!node.is_builtin() || schema.has(internal_trait) || node.is("dequantize"))
    return std::nullopt;
  const GraphData::Value& first = graph_.values[node.outputs[0]];
  if (const std::optional<Shape> numbers = known_numbers(first);
      numbers && is_constant(*numbers) && node.outputs.size() == 1) {
    std::vector<std::int64_t> integers;
    for (const Dim& number : *numbers) integers.push_back(number.value());
    return {
        {Tensor::of(evaluate(first.operand.shape, {}), integers).converted(first.operand.dtype)}};
  }
  if (!has_constant_results(graph_, node)) return std::nullopt;
  const auto size_of_value = [&](int value) {
    return value < 0 ? 0 : volume(graph_.values[value].operand.shape).value();
  };
  // What is computed from a trained weight stays a node, so that the weight can be replaced.
  const auto is_small = [&](int value) {
    return size_of_value(value) <= max_known_elements &&
           !(graph_.tracker && graph_.tracker->is_trained(graph_, value));
  };
  // A view of a weight costs nothing, unless it repeats it.
  const bool is_free =
      schema.is_view() && size_of_value(node.outputs[0]) <= size_of_value(node.inputs[0]);
  if (!is_free &&
      !(std::ranges::all_of(node.inputs, is_small) && std::ranges::all_of(node.outputs, is_small)))
    return std::nullopt;
  return compute_constants(graph_, node);
}

Expr Writer::constant(const Tensor& tensor, const std::string& name) {
  return {*this, graph_.add_value(constant_of(tensor, tensor.dtype(), name))};
}

Expr Writer::shape(const Shape& numbers) { return {*this, graph_.add_shape(numbers)}; }

Expr Writer::number(const Dim& value, DType dtype) {
  if (value.is_constant())
    return constant(Tensor::of<std::int64_t>({}, {value.value()}).converted(dtype),
                    to_string(value));
  return shape({value}).reshape({}).cast(dtype);
}

Dim Writer::broadcast_extent(const Dim& a, const Dim& b) {
  if (identical(a, b) || identical(b, 1)) return a;
  if (identical(a, 1) || b.is_constant()) return a.is_constant() && !identical(a, 1) ? a : b;
  if (a.is_constant()) return a;
  if (std::pair(DimNode::of(b)->size, compare(b, a)) < std::pair(DimNode::of(a)->size, 0))
    return broadcast_extent(b, a);
  const Dim either = select(a == 1, b, a);
  const auto [entry, is_new] = broadcast_extents_.try_emplace(either);
  if (is_new) entry->second = !may_be_repeated(a, b) ? a : !may_be_repeated(b, a) ? b : either;
  return entry->second;
}

std::vector<Expr> Writer::aligned(std::vector<Expr> values, int kept) {
  Shape whole;
  for (const Expr& value : values) {
    if (value.rank() > std::ssize(whole))
      whole.insert(whole.begin(), value.rank() - whole.size(), 1);
    for (int axis = -value.rank(); axis < -kept; ++axis)
      whole.end()[axis] = broadcast_extent(whole.end()[axis], value.dim(axis));
  }
  for (Expr& value : values) {
    for (int axis = -std::min(kept, value.rank()); axis < 0; ++axis)
      whole.end()[axis] = value.dim(axis);
    // Two constants that differ are for the operator to refuse.
    value = value.fitted_to(whole);
  }
  return values;
}

Outcome Writer::replace_with(const Expr& result) {
  const int old = place_->outputs[0];
  const Shape wanted = graph_.values[old].operand.shape;
  editor_->replace_value(old, result.reshape(wanted).cast(graph_.values[old].operand.dtype).id());
  return fired();
}

}  // namespace opweld
