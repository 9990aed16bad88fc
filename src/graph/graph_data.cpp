#include "graph/graph_data.hpp"

#include <algorithm>

#include "builtins/builtins.hpp"
#include "core/convert.hpp"
#include "core/dim/dim_node.hpp"
#include "core/files/file.hpp"
#include "core/integer.hpp"
#include "core/interruption.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"
#include "device/cpu.hpp"
#include "graph/known_numbers.hpp"

namespace opweld {
namespace {

constexpr std::size_t max_nodes = 1'000'000;

void copy_in_parallel(const View& to, const View& from) {
  constexpr std::int64_t piece = 1 << 16;
  if (!from.is_dense()) return copy_elements(to, from);
  for_each_in_parallel(ceil_divide(from.size(), piece), [&](std::int64_t i) {
    convert_run({element_at(to, i * piece), to.dtype}, {element_at(from, i * piece), from.dtype},
                std::min(piece, from.size() - i * piece));
  });
}

}  // namespace

bool GraphData::Node::is(std::string_view builtins) const {
  const std::string_view qualified = definition->name();
  return is_builtin() &&
         find_word(builtins, qualified.substr(qualified.find("::") + 2)) != std::string_view::npos;
}

int GraphData::add_value(Value value) {
  value.operand.is_constant = value.is_constant();
  values.push_back(std::move(value));
  return static_cast<int>(values.size()) - 1;
}

int GraphData::add_shape(const Shape& numbers) {
  return add_value({to_string(numbers), shape_operand(numbers)});
}

std::vector<int> GraphData::holders_of_sizes(const Shape& numbers) const {
  std::vector<int> holders;
  for (const Dim& number : numbers) {
    for_each_symbol(number, [&](const Dim& symbol) {
      if (const auto found = size_holders.find(symbol_name(symbol)); found != size_holders.end())
        holders.push_back(found->second);
    });
  }
  return holders;
}

GraphData::Node GraphData::make_node(const std::string& layer, std::string_view builtin,
                                     std::vector<int> node_inputs, const Attributes& attributes) {
  return make_node(layer, own_operator(builtin), std::move(node_inputs), attributes);
}

GraphData::Node GraphData::make_node(const std::string& layer, DefinitionPointer definition,
                                     std::vector<int> node_inputs, const Attributes& attributes) {
  if (nodes.size() >= max_nodes) fail("a graph has at most {} nodes", max_nodes);
  std::string name = definition->schema().id.short_name();
  if (!layer.empty()) name = layer + "/" + name;
  if (const int count = ++name_counts[name]; count > 1) name += formatted("#{}", count);
  node_inputs.resize(std::max(node_inputs.size(), definition->schema().inputs.size()), -1);
  return {std::move(name), layer, std::move(definition), std::move(node_inputs), attributes};
}

Request GraphData::request_of(const Node& node) const {
  // Every pass comes here for each node that it works on.
  check_interruption();
  std::vector<Operand> operands;
  operands.reserve(node.inputs.size());
  for (const int input : node.inputs) {
    operands.push_back(input < 0 ? absent_operand() : values[input].operand);
  }
  Request request =
      make_request(node.definition->schema(), std::move(operands), node.attributes, node.epilogue);
  request.scope = node.name;
  request.set_typical(typical);
  return request;
}

void GraphData::resolve(Node& node) {
  const Schema& schema = node.definition->schema();
  about(node.layer.empty() ? schema.id.name : formatted("{} ({})", node.layer, schema.id.name),
        [&] {
          // A shape that was computed needs none of the nodes that computed it.
          for (std::size_t i = 0; i < schema.inputs.size(); ++i) {
            const int input = node.inputs[i];
            if (schema.inputs[i].kind != InputSchema::Kind::shape || input < 0) continue;
            const Operand& given = values[input].operand;
            const bool is_vector =
                !given.has_values && given.shape.size() == 1 && is_integer(given.dtype);
            if (const auto numbers = is_vector ? known_numbers(values[input]) : std::nullopt) {
              rely_on(input);
              node.inputs[i] = add_shape(*numbers);
            }
          }
          const Request request = request_of(node);
          const ResolvedSignature signature = node.definition->signature(request);
          const std::vector<Operand>& results = signature.outputs;
          // A trained weight's elements are not followed, even if they are round numbers now.
          const auto is_trained = [&](int input) {
            return tracker && tracker->is_trained(*this, input);
          };
          const std::vector<std::optional<Fractions>> numbers =
              std::ranges::any_of(node.inputs, is_trained)
                  ? std::vector<std::optional<Fractions>>(results.size())
                  : known_results(*this, node, request, signature);
          if (std::ranges::any_of(numbers, &std::optional<Fractions>::has_value)) {
            for (const int input : node.inputs) rely_on(input);
          }
          node.attributes = by_name(request.attributes);
          for (std::size_t i = 0; i < results.size(); ++i) {
            const std::string name =
                results.size() == 1 ? node.name : node.name + "." + results[i].name;
            if (i == node.outputs.size()) node.outputs.push_back(add_value({name}));
            values[node.outputs[i]].operand = results[i];
            values[node.outputs[i]].numbers = numbers[i];
          }
          for (const Size& size : signature.sizes) {
            const std::string name(symbol_name(size.symbol));
            size_holders[name] = node.outputs[size.output];
            // The host reads a size that has no bound, so it is tuned for as an input's extent is.
            if (identical(size.upper, Dim::unbounded) && !typical.find(name))
              typical.set(name, std::clamp(size.typical.evaluate(typical), size.symbol.min(),
                                           size.symbol.max()));
          }
        });
}

int GraphData::append(const std::string& layer, std::string_view builtin,
                      std::vector<int> node_inputs, const Attributes& attributes) {
  Node node = make_node(layer, builtin, std::move(node_inputs), attributes);
  resolve(node);
  return nodes.emplace_back(std::move(node)).outputs[0];
}

std::string to_string(const GraphData& graph) {
  const auto name = [&](int id) { return id < 0 ? "-" : graph.values[id].name; };
  const auto type = [&](int id) { return graph.values[id].operand; };
  std::string text;
  for (const GraphData::Port& port : graph.inputs)
    text += formatted("input {}: {}\n", port.name, type(port.value));
  for (const GraphData::Node& node : graph.nodes) {
    const bool is_renamed =
        name(node.outputs[0]) != node.name && !name(node.outputs[0]).starts_with(node.name + ".");
    text +=
        formatted("{} = {}({}){}: {}\n", is_renamed ? join(node.outputs, ", ", name) : node.name,
                  node.definition->name(), join(node.inputs, ", ", name),
                  node.epilogue ? " with an epilogue" : "", join(node.outputs, ", ", type));
  }
  for (const GraphData::Port& port : graph.outputs)
    text += formatted("output {} = {}\n", port.name, name(port.value));
  return escaped(text);
}

std::vector<bool> nodes_in_blocks(const GraphData& graph) {
  std::vector<bool> is_inside;
  int depth = 0;
  for (const GraphData::Node& node : graph.nodes) {
    depth += node.starts_block() ? 1 : 0;
    is_inside.push_back(depth > 0);
    depth -= node.ends_block() ? 1 : 0;
  }
  return is_inside;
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
    copy_in_parallel(place.view(), part.view());
    release_pages(part.buffer());
    offset += part.view().size();
  }
  return buffer;
}

}  // namespace opweld
