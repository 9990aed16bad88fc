#include "graph/graph_data.hpp"

#include <algorithm>

#include "core/convert.hpp"
#include "core/files/file.hpp"
#include "core/interruption.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

constexpr std::size_t max_nodes = 1'000'000;

}  // namespace

bool GraphData::Node::is(std::string_view builtin) const {
  const std::string_view name = definition->name();
  return name.starts_with("opweld::") && name.substr(name.find("::") + 2) == builtin;
}

int GraphData::add_value(Value value) {
  value.operand.is_constant = value.is_constant();
  values.push_back(std::move(value));
  return static_cast<int>(values.size()) - 1;
}

GraphData::Node GraphData::make_node(const std::string& layer, DefinitionPointer definition,
                                     std::vector<int> node_inputs, const Attributes& attributes) {
  if (nodes.size() >= max_nodes) fail("a graph has at most {} nodes", max_nodes);
  std::string name = definition->schema().id.short_name();
  if (!layer.empty()) name = layer + "/" + name;
  if (const int count = ++name_counts[name]; count > 1) name += formatted("#{}", count);
  node_inputs.resize(std::max(node_inputs.size(), definition->schema().inputs.size()), -1);
  return {std::move(name), std::move(definition), std::move(node_inputs), attributes};
}

Request GraphData::request_of(const Node& node) const {
  // Every pass comes here for each node that it works on.
  check_interruption();
  std::vector<Operand> operands;
  for (const int input : node.inputs) {
    operands.push_back(input < 0 ? absent_operand() : values[input].operand);
  }
  Request request = make_request(node.definition->schema(), std::move(operands), node.attributes);
  request.scope = node.name;
  request.set_typical(typical);
  return request;
}

void GraphData::resolve(Node& node) {
  const std::string layer = layer_of(node);
  const std::string& op = node.definition->name();
  about(layer.empty() ? op : formatted("{} ({})", layer, op), [&] {
    const Request request = request_of(node);
    const std::vector<Operand> results = node.definition->signature(request).outputs;
    node.attributes = by_name(request.attributes);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const std::string name = results.size() == 1 ? node.name : node.name + "." + results[i].name;
      if (i == node.outputs.size()) node.outputs.push_back(add_value({name}));
      values[node.outputs[i]].operand = results[i];
    }
  });
}

int GraphData::append(const std::string& layer, std::string_view builtin,
                      std::vector<int> node_inputs, const Attributes& attributes) {
  Node node =
      make_node(layer, builtins().op(builtin).definition(), std::move(node_inputs), attributes);
  resolve(node);
  return nodes.emplace_back(std::move(node)).outputs[0];
}

std::string layer_of(const GraphData::Node& node) {
  const std::size_t slash = node.name.rfind('/');
  return slash == std::string::npos ? "" : node.name.substr(0, slash);
}

GraphData::Value constant_of(const Tensor& tensor, DType dtype, std::string name) {
  return {std::move(name), dense_operand(dtype, to_shape(tensor.shape())), {tensor}};
}

Tensor tensor_of(const GraphData::Value& constant) {
  return {materialize(constant), constant.operand.dtype, evaluate(constant.operand.shape, {})};
}

Buffer materialize(const GraphData::Value& constant) {
  check_interruption();
  const DType dtype = constant.operand.dtype;
  const std::int64_t bytes = stored_bytes(constant.operand).value();
  const Tensor& first = constant.parts.at(0);
  if (constant.parts.size() == 1 && first.dtype() == dtype && first.view().is_dense()) {
    return part_of(first.buffer(), first.offset() * size_of(dtype), bytes);
  }
  Buffer buffer = allocate_host(bytes);
  std::int64_t offset = 0;
  for (const Tensor& part : constant.parts) {
    const Tensor place(buffer, dtype, part.shape(), dense_strides(part.shape()), offset);
    copy_elements(place.view(), part.view());
    release_pages(part.buffer());
    offset += part.view().size();
  }
  return buffer;
}

}  // namespace opweld
