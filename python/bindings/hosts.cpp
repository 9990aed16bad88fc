// What the modules for PyTorch, JAX and TensorRT need of an operator.
#include <nanobind/stl/tuple.h>

#include "bindings.hpp"
#include "engine/open.hpp"
#include "hosts/jax/handler.hpp"
#include "hosts/node.hpp"
#include "hosts/torch/schema.hpp"

namespace opweld::python {
namespace {

using Values = std::map<std::string, nb::object>;
using Positions = std::vector<std::int64_t>;

ResolvedSignature resolve(const Operator& op, const std::vector<std::optional<Operand>>& given,
                          const Values& attributes) {
  return about(op.name(), [&] {
    std::vector<Operand> inputs;
    for (const std::optional<Operand>& input : given)
      inputs.push_back(input.value_or(absent_operand()));
    return definition_of(op)->signature(
        make_request(definition_of(op)->schema(), std::move(inputs), to_attributes(attributes)));
  });
}

// A string is bytes here, as it is in ONNX.
Values node_attributes(const Operator& op, const Values& given, const Positions& omitted,
                       std::size_t inputs, bool aliases) {
  const Schema& schema = definition_of(op)->schema();
  const auto attributes =
      about(op.name(), [&] { return complete_attributes(schema, to_attributes(given)); });
  Values values;
  for (auto [name, value] : to_node(schema, {by_name(attributes), omitted, aliases}, inputs)) {
    if (value.kind == Attribute::Kind::string) value.kind = Attribute::Kind::bytes;
    if (value.dtype == boolean) value = value.converted(value.kind, i64);
    values[name] = from_attribute(value);
  }
  return values;
}

using Port = std::tuple<std::string, std::string, Extents, bool>;

NetworkTensor to_tensor(const Port& port) {
  return {std::get<0>(port), parse_dtype(std::get<1>(port)), std::get<2>(port), std::get<3>(port)};
}

BuiltNetwork to_network(nb::handle answer) {
  const auto [bytes, inputs, outputs, waits] =
      nb::cast<std::tuple<Tensor, std::vector<Port>, std::vector<Port>, bool>>(answer);
  BuiltNetwork built{.bytes = bytes.buffer(), .waits = waits};
  std::transform(inputs.begin(), inputs.end(), std::back_inserter(built.inputs), to_tensor);
  std::transform(outputs.begin(), outputs.end(), std::back_inserter(built.outputs), to_tensor);
  return built;
}

Engine open_python_network(nb::handle build, const Weights& weights, const EngineOptions& options) {
  const auto run_builder = [&](const NetworkSettings& settings) {
    BuiltNetwork built;
    in_python([&] {
      const nb::object range_of = nb::cpp_function([&](const Port& port) {
        const ShapeRange range = settings.range_of(to_tensor(port));
        return std::tuple(range.min, range.opt, range.max);
      });
      built = to_network(
          build(range_of, settings.workspace_bytes, settings.optimization_level, settings.tf32));
    });
    return built;
  };
  const WithoutGil without_gil;
  return open_network({.build = run_builder}, weights, options, TensorRt::installed);
}

}  // namespace

void bind_hosts(nb::module_& module) {
  module.def("resolve", resolve);
  module.def("node_attributes", node_attributes, "op"_a, "attributes"_a, "omitted"_a, "inputs"_a,
             "aliases"_a);
  module.def("torch_schema", [](const Operator& op, bool is_newest) {
    return torch::schema_text(definition_of(op)->schema(), is_newest);
  });
  module.def(
      "jax_handler",
      [](std::string_view device) {
        return nb::capsule(jax::handler(parse_device(device).value().kind));
      },
      nb::sig("def jax_handler(device: str, /) -> object"));
  module.def("jax_call", [](const Operator& op, const Values& attributes, const Positions& omitted,
                            const std::vector<Positions>& shapes) {
    const std::string bytes = jax::describe_call(op, to_attributes(attributes), omitted, shapes);
    return nb::bytes(bytes.data(), bytes.size());
  });
  module.def(
      "add_plugin",
      [](const Path& bindings, const Operator& op) {
        add_plugin_to(Library::open("TensorRT's Python module", {bindings}, "import it first"), op);
      },
      ReleasesGil());
  module.def("open_network", open_python_network);
}

}  // namespace opweld::python
