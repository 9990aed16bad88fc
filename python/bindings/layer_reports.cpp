// Comparing each layer with a reference.
#include "bindings.hpp"
#include "tools/compare_layers.hpp"

namespace opweld::python {

void bind_layer_reports(nb::module_& module) {
  nb::class_<LayerReport> report(module, "LayerReport",
                                 "How far each tensor is from a reference, as relative L2 errors.");
  nb::class_<LayerReport::Entry>(report, "Entry", "One tensor and its error.")
      .def_ro("name", &LayerReport::Entry::name)
      .def_ro("node", &LayerReport::Entry::node, "The node that makes the tensor.")
      .def_ro("error", &LayerReport::Entry::error)
      .def("__repr__", [](const LayerReport::Entry& self) {
        return escaped(formatted("{}: {:.3g}", self.name, self.error));
      });
  report
      .def_prop_ro(
          "passed", &LayerReport::passed,
          "Whether every tensor is within the tolerance. The report as a bool is the same.")
      .def_prop_ro("first_departure", &LayerReport::first_departure,
                   "The first inner tensor, or else output, that is outside the tolerance.")
      .def_ro("tolerance", &LayerReport::tolerance)
      .def_ro("tensors", &LayerReport::tensors,
              "The inner tensors, in the order in which they are computed.")
      .def_ro("outputs", &LayerReport::outputs, "The engine's own outputs.")
      .def_ro("unmatched", &LayerReport::unmatched,
              "The reference's tensors for which the model has none of the same name and shape.")
      .def(
          "json", [](const LayerReport& self) { return json_text(json_of(self)); },
          "The text that `opweld inspect --color` reads.")
      .def("__bool__", &LayerReport::passed)
      .def("__repr__", text<LayerReport>);
  module.def("compare_path",
             nb::overload_cast<const std::filesystem::path&, const Tensors&, const Tensors&,
                               const EngineOptions&, std::optional<double>>(compare_layers),
             ReleasesGil());
  module.def(
      "compare_function",
      [](const std::function<void(Graph)>& define, const Weights& weights, const Tensors& inputs,
         const Tensors& reference, const EngineOptions& options, std::optional<double> tolerance) {
        return compare_layers([&](Graph& graph) { define(Graph(graph)); }, weights, inputs,
                              reference, options, tolerance);
      },
      ReleasesGil());
}

}  // namespace opweld::python
