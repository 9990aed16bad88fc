#include "opweld/graph.hpp"

#include <algorithm>

#include "core/integer.hpp"
#include "core/layout.hpp"
#include "graph/graph_data.hpp"
#include "opweld/device.hpp"

namespace opweld {
namespace {

std::string in_scope(const GraphData& graph, std::string_view name) {
  return graph.scope.empty() || name.empty() ? graph.scope + std::string(name)
                                             : formatted("{}.{}", graph.scope, name);
}

const Tensor& find_weight(const GraphData& graph, const std::string& name) {
  const Weights& weights = *graph.weights;
  const auto found = weights.tensors.find(name);
  if (found != weights.tensors.end()) return found->second;
  std::vector<std::string> names;
  for (const auto& [other, tensor] : weights.tensors) names.push_back(other);
  fail("the weight {} is missing from {}{}", name,
       weights.source.empty() ? "the graph's weights" : weights.source, suggestion(name, names));
}

}  // namespace

Graph::Graph(Weights weights, ShapeRanges shapes) : state_(std::make_shared<GraphData>()) {
  state_->weights = std::make_shared<const Weights>(std::move(weights));
  state_->ranges = std::move(shapes);
  state_->tracker = std::make_shared<WeightTracker>();
  for (const auto& [name, tensor] : state_->weights->tensors) state_->tracker->add_name(name);
}

int Graph::id_of(const Value& value) const {
  if (value && value.state_ != state_) fail("{} belongs to another graph", value);
  return value.id_;
}

Value Graph::operator[](std::string_view input) const {
  for (const GraphData::Port& port : state_->inputs) {
    if (port.name == input) return {state_, port.value};
  }
  fail("the graph has no input {}; it has {}", input,
       join(state_->inputs, ", ", &GraphData::Port::name));
}

bool Graph::has_weight(std::string_view name) const {
  return state_->weights->tensors.contains(in_scope(*state_, name));
}

Value Graph::weight(std::string_view name, const Extents& shape, DType dtype) const {
  const std::string path = in_scope(*state_, name);
  const Tensor& tensor = find_weight(*state_, path);
  if (tensor.shape() != shape ||
      (tensor.dtype() != dtype && !(is_float(dtype) && is_float(tensor.dtype())))) {
    fail("the weight {} is {}, but the model needs {}{}", path, tensor, dtype, shape);
  }
  const Tensor on_host = tensor.device().is_cuda() ? copy_to(tensor, Device::cpu()) : tensor;
  return {state_,
          state_->add_value(constant_of(state_->tracker->add(path, on_host, {}), dtype, path))};
}

Value Graph::weight(std::string_view name) const {
  const Tensor& tensor = find_weight(*state_, in_scope(*state_, name));
  return weight(name, tensor.shape(), tensor.dtype());
}

Value Graph::constant(const Tensor& tensor) const {
  const Tensor copy = copy_to(tensor, Device::cpu());
  return {state_, state_->add_value(constant_of(copy, copy.dtype(), "a constant"))};
}

Value Graph::shape(const Shape& numbers) const { return {state_, state_->add_shape(numbers)}; }

std::vector<Value> Graph::call_all(const Operator& op, const std::vector<Value>& inputs,
                                   const Attributes& attributes) const {
  std::vector<int> ids;
  for (const Value& input : inputs) ids.push_back(id_of(input));
  GraphData::Node node =
      state_->make_node(state_->scope, definition_of(op), std::move(ids), attributes);
  state_->resolve(node);
  std::vector<Value> outputs;
  for (const int id : node.outputs) outputs.push_back({state_, id});
  state_->nodes.push_back(std::move(node));
  return outputs;
}

Value Graph::call(const Operator& op, const std::vector<Value>& inputs,
                  const Attributes& attributes) const {
  const std::size_t outputs = definition_of(op)->schema().outputs.size();
  if (outputs != 1) fail("{} has {} outputs; use call_all", op.name(), outputs);
  return call_all(op, inputs, attributes)[0];
}

Value Graph::call(std::string_view builtin, const std::vector<Value>& inputs,
                  const Attributes& attributes) const {
  return call(builtins().op(builtin), inputs, attributes);
}

void Graph::output(const std::string& name, const Value& value,
                   const OutputOptions& options) const {
  state_->check_port_name(name);
  if (!value) fail("the output {} has no value", name);
  if (options.optional && volume(value.shape()).max() == Dim::unbounded)
    fail("the output {} has no largest size, so it cannot be optional", name);
  state_->outputs.push_back({name, id_of(value)});
  if (options.optional) state_->outputs.back().options.fill = 0;
  state_->port_names.insert(name);
}

Graph::Scope::Scope(const Graph& graph, std::string_view name)
    : state_(graph.state_), outer_(std::exchange(state_->scope, in_scope(*state_, name))) {}

Graph::Scope::~Scope() { state_->scope = std::move(outer_); }

Graph Value::graph() const {
  if (!state_) fail("this Value is empty");
  return {Graph::Shared(), state_};
}

DType Value::dtype() const { return state_of(graph()).values[id_].operand.dtype; }

Shape Value::shape() const { return state_of(graph()).values[id_].operand.shape; }

Dim Value::dim(int axis) const { return shape()[axis_index(axis, shape().size())]; }

Value Value::reshape(const Shape& shape) const {
  return graph().call("reshape", {*this, graph().shape(shape)});
}

Value Value::transpose(const std::vector<std::int64_t>& order) const {
  return graph().call("transpose", {*this}, {{"order", order}});
}

Value Value::slice(int axis, const Dim& start, const Dim& stop, int step) const {
  return graph().call("slice", {*this, graph().shape({start, stop})},
                      {{"axis", axis}, {"step", step}});
}

std::vector<Value> Value::split(int axis, const std::vector<std::int64_t>& sizes) const {
  std::vector<Value> parts;
  do {
    parts.push_back(
        graph().call("split", {*this}, {{"sizes", sizes}, {"axis", axis}, {"part", parts.size()}}));
  } while (parts.size() < sizes.size());
  return parts;
}

Value operator+(const Value& a, const Value& b) { return a.graph().call("add", {a, b}); }
Value operator-(const Value& a, const Value& b) { return a.graph().call("subtract", {a, b}); }
Value operator*(const Value& a, const Value& b) { return a.graph().call("multiply", {a, b}); }
Value operator/(const Value& a, const Value& b) { return a.graph().call("divide", {a, b}); }

std::string to_string(const Value& value) {
  return value ? to_string(value.dtype()) + to_string(value.shape()) : "omitted";
}

std::string to_string(const Graph& graph) { return to_string(state_of(graph)); }

}  // namespace opweld
