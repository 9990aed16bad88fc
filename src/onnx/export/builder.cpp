#include "onnx/export/builder.hpp"

#include "core/dim/dim_node.hpp"
#include "core/layout.hpp"
#include "core/onnx_types.hpp"
#include "core/text.hpp"

namespace opweld {

std::string OnnxBuilder::new_name(const std::string& wish) {
  const int count = ++name_counts_[wish];
  return count == 1 ? wish : new_name(formatted("{}_{}", wish, count));
}

std::string OnnxBuilder::node(std::string_view type, std::vector<std::string> inputs,
                              const Attributes& attributes) {
  std::string name = new_name(formatted("{}/{}", scope, type));
  model.nodes.push_back({std::string(type), "", std::move(inputs), {name}, attributes});
  return name;
}

std::string OnnxBuilder::cast(const std::string& tensor, DType to) {
  return node("Cast", {tensor}, {{"to", onnx_type(to)}});
}

std::string OnnxBuilder::constant(const GraphData::Value& value) {
  model.constants.push_back({{new_name(value.name), value.operand.dtype, value.operand.shape},
                             [value] { return materialize(value); }});
  return model.constants.back().name;
}

std::string OnnxBuilder::constant(const Tensor& tensor) {
  std::string& name = small_constants_[to_string(tensor).append(text_of(tensor.buffer()))];
  if (name.empty()) name = constant(constant_of(tensor, tensor.dtype(), "constant"));
  return name;
}

std::string OnnxBuilder::numbers(const Shape& values) {
  if (is_constant(values)) {
    const Extents known = evaluate(values, {});
    return constant(Tensor::of<std::int64_t>({std::ssize(known)}, {known.begin(), known.end()}));
  }
  std::vector<std::string> parts;
  for (const Dim& value : values) {
    const int index = lower(value);
    parts.push_back(integers_[index]);
  }
  return parts.size() == 1 ? parts[0] : node("Concat", parts, {{"axis", 0}});
}

void OnnxBuilder::define(const Dim& symbol, std::function<std::string()> write) {
  if (!symbol_name(symbol).empty()) extents_.emplace(symbol, std::move(write));
}

void OnnxBuilder::redefine(const Dim& extent, std::function<std::string()> write) {
  extents_[extent] = std::move(write);
}

void OnnxBuilder::start_body() { outer_nodes_.push_back(std::exchange(model.nodes, {})); }

OnnxModel::Body OnnxBuilder::end_body(std::string name, std::vector<OnnxModel::Value> inputs,
                                      std::vector<OnnxModel::Value> outputs) {
  // A graph's output must be made in it.
  for (OnnxModel::Value& output : outputs) output.name = node("Identity", {output.name});
  OnnxModel::Body body{std::move(name), std::exchange(model.nodes, std::move(outer_nodes_.back())),
                       std::move(inputs), std::move(outputs)};
  outer_nodes_.pop_back();
  forget();
  return body;
}

int OnnxBuilder::keep(std::string name) {
  integers_.push_back(std::move(name));
  return static_cast<int>(integers_.size()) - 1;
}

int OnnxBuilder::constant(std::int64_t value) { return keep(numbers({value})); }

std::optional<int> OnnxBuilder::given(const Dim& dim) {
  const auto found = extents_.find(dim);
  return found == extents_.end() ? std::nullopt : std::optional(keep(found->second()));
}

int OnnxBuilder::symbol(std::string_view name) { fail("no input gives {} its value", name); }

int OnnxBuilder::apply(Operation operation, int a, int b) {
  const std::vector operands{integers_[a], integers_[b]};
  switch (operation) {
    case Operation::add: return keep(node("Add", operands));
    case Operation::subtract: return keep(node("Sub", operands));
    case Operation::multiply: return keep(node("Mul", operands));
    case Operation::min: return keep(node("Min", operands));
    case Operation::max: return keep(node("Max", operands));
    case Operation::equal: return keep(cast(node("Equal", operands), i64));
    case Operation::less: return keep(cast(node("Less", operands), i64));
    case Operation::floor_divide: break;
  }
  // Div rounds towards zero, so it is one too high where the remainder and divisor differ in sign.
  const int near = keep(node("Div", operands));
  const int rest = apply(Operation::subtract, a, apply(Operation::multiply, near, b));
  const int product = apply(Operation::multiply, rest, b);
  return apply(Operation::subtract, near, apply(Operation::less, product, lower(0)));
}

}  // namespace opweld
