// Schemas, which Python writes for its own operators, and the links between two of them.
#include <nanobind/stl/tuple.h>

#include "bindings.hpp"
#include "device/target.hpp"
#include "operator/gradient.hpp"

namespace opweld::python {
namespace {

void add_attribute(Schema& schema, const std::string& name, nb::handle value,
                   const std::string& element, bool required) {
  about("the attribute " + name, [&] {
    const Attribute given = to_attribute(value);
    schema.attributes.push_back(
        {name,
         element.empty() ? given : given.converted(Attribute::Kind::array, parse_dtype(element)),
         required});
  });
}

using PythonExampleInput = std::tuple<Operand, double, double>;

void add_example(Schema& schema, const std::vector<PythonExampleInput>& inputs,
                 const std::map<std::string, nb::object>& attributes) {
  Example example;
  for (const auto& [operand, low, high] : inputs) {
    const std::string& name = schema.inputs.at(example.inputs.size()).name;
    example.inputs.push_back({{name, operand.shape, low, high}, operand.dtype});
  }
  example.attributes = complete_attributes(schema, to_attributes(attributes));
  schema.examples.push_back(std::move(example));
}

using PythonLink = std::pair<std::vector<std::pair<std::string, std::size_t>>, std::vector<int>>;

PythonLink link_for_python(const Schema& forward, const Schema& gradient) {
  constexpr const char* kinds[] = {"input", "output", "output_gradient"};
  const GradientLink link = link_gradient(forward, gradient);
  PythonLink result{{}, link.targets};
  for (const auto& [kind, position] : link.sources)
    result.first.emplace_back(kinds[static_cast<int>(kind)], position);
  return result;
}

}  // namespace

void bind_schemas(nb::module_& module) {
  nb::class_<Schema>(module, "Schema")
      .def("__init__",
           [](Schema* self, const std::string& name, const std::string& doc,
              const std::vector<std::string>& inputs) {
             Schema schema{{name}, doc};
             validate_namespace(schema.id.space());
             for (const std::string& input : inputs) schema.inputs.push_back({input});
             new (self) Schema(std::move(schema));
           })
      .def_rw("keeps_types", &Schema::keeps_types)
      .def_rw("reads_extents", &Schema::reads_extents)
      .def("add_attribute", add_attribute, "name"_a, "value"_a, "element"_a, "required"_a)
      .def("add_output",
           [](Schema& self, const std::string& name, const std::string& alias) {
             self.outputs.push_back({name, alias, !alias.empty()});
           })
      .def("add_tactic",
           [](Schema& self, const std::string& name, std::string_view device) {
             self.tactics.push_back({name, parse_device(device).value().kind});
           })
      .def("add_example", add_example, "Each input comes with the range of its elements.")
      .def("set_gradient", [](Schema& self, const std::string& name) { self.gradient = {name}; })
      .def_prop_ro(
          "gradient",
          [](const Schema& self) {
            return self.gradient
                       ? std::optional(std::pair(self.gradient->name, self.gradient->version))
                       : std::nullopt;
          },
          "The name and version of that operator.")
      .def_prop_ro("outputs",
                   [](const Schema& self) {
                     std::vector<std::string> names;
                     for (const OutputSchema& output : self.outputs) names.push_back(output.name);
                     return names;
                   })
      .def("validate", [](const Schema& self) { about(self.id.name, [&] { validate(self); }); })
      .def("complete", [](const Schema& self, const std::map<std::string, nb::object>& given) {
        std::map<std::string, nb::object> values;
        for (const NamedAttribute& each : complete_attributes(self, to_attributes(given)))
          values[each.name] = from_attribute(each.value);
        return values;
      });
  module.def("link_gradient", link_for_python,
             "The sources of its inputs, and the targets of its outputs.");
}

}  // namespace opweld::python
