#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include "opweld/model.hpp"
#include "values.hpp"

namespace opweld::python {
namespace {

using NamedRange = std::tuple<std::string, std::int64_t, std::int64_t, std::int64_t>;
using PythonAxis = std::variant<std::int64_t, Dim, NamedRange>;

std::vector<Axis> to_axes(const std::vector<PythonAxis>& given) {
  std::vector<Axis> axes;
  for (const PythonAxis& axis : given) {
    if (const auto* range = std::get_if<NamedRange>(&axis)) {
      axes.push_back(std::make_from_tuple<Axis>(*range));
    } else if (const auto* dim = std::get_if<Dim>(&axis)) {
      axes.emplace_back(*dim);
    } else {
      axes.emplace_back(std::get<std::int64_t>(axis));
    }
  }
  return axes;
}

Value add_input(const Graph& graph, const std::string& name, std::string_view dtype,
                const std::vector<PythonAxis>& axes, const std::vector<std::string>& also,
                std::optional<double> fill, double scale) {
  InputOptions options{{}, fill, scale};
  for (const std::string& other : also) options.also.push_back(parse_dtype(other));
  return graph.input(name, parse_dtype(dtype), to_axes(axes), options);
}

struct PythonScope {
  Graph graph;
  std::string name;
  std::shared_ptr<Graph::Scope> entered;
};

}  // namespace

void bind_graphs(nb::module_& module) {
  nb::class_<Graph> graph(module, "Graph",
                          "What a graph function adds inputs, operators and outputs to.");

  nb::class_<PythonScope>(module, "Scope")
      .def("__enter__",
           [](PythonScope& self) {
             self.entered = std::make_shared<Graph::Scope>(self.graph, self.name);
           })
      .def(
          "__exit__", [](PythonScope& self, const nb::args&) { self.entered.reset(); },
          nb::sig("def __exit__(self, *error: object) -> None"));

  graph
      .def("input", add_input, "name"_a, "dtype"_a, "axes"_a, nb::kw_only(),
           "also"_a = std::vector<std::string>(), "fill"_a = nb::none(), "scale"_a = 1.0,
           "Declares an input. An axis is a number, a Dim, or `(name, min, opt, max)`. The engine "
           "converts the types in `also`. `fill` makes the input optional: without it, every "
           "element has that value. An int8 element stands for itself times `scale`.")
      .def(
          "shape_input",
          [](const Graph& self, const std::string& name, const std::vector<PythonAxis>& numbers) {
            return self.shape_input(name, to_axes(numbers));
          },
          "name"_a, "numbers"_a, "Declares an input of host integers, for operators' shape inputs.")
      .def("__getitem__", &Graph::operator[], "input"_a, "An input that was declared earlier.")
      .def("has_weight", &Graph::has_weight, "name"_a,
           "Whether there is a weight of this name in the current scope.")
      .def(
          "weight",
          [](const Graph& self, std::string_view name, const std::optional<Extents>& shape,
             const std::optional<std::string>& dtype) {
            if (!shape && !dtype) return self.weight(name);
            return self.weight(name, shape ? *shape : evaluate(self.weight(name).shape(), {}),
                               dtype ? parse_dtype(*dtype) : f32);
          },
          "name"_a, "shape"_a = nb::none(), "dtype"_a = nb::none(),
          "A weight of this shape, converted to `dtype`. That is by default float32, or with no "
          "shape the weight's own type.")
      .def(
          "constant",
          [](const Graph& self, nb::handle array) { return self.constant(as_tensor(array)); },
          "array"_a, "A constant that holds a copy of an array.")
      .def(
          "shape",
          [](const Graph& self, const Numbers& numbers) { return self.shape(to_dims(numbers)); },
          "numbers"_a, "Numbers for an operator's shape input.")
      .def(
          "output",
          [](const Graph& self, const std::string& name, const Value& value, bool optional) {
            self.output(name, value, {optional});
          },
          "name"_a, "value"_a, nb::kw_only(), "optional"_a = false,
          "Makes a value an output of the engine. `enqueue` needs no buffer for an optional one.")
      .def(
          "scope",
          [](const Graph& self, std::string name) {
            return PythonScope{self, std::move(name)};
          },
          "name"_a,
          "Within `with`, `name.` goes before the names of weights, and new nodes belong to that "
          "layer.")
      .def("__repr__", text<Graph>);

  nb::class_<Model>(module, "Model")
      .def(nb::init<const std::filesystem::path&>(), "folder"_a)
      .def_prop_ro("weights", &Model::weights, ReleasesGil(),
                   "The folder's weights, which are read at the first use.")
      .def("define", &Model::define, "graph"_a, "inputs"_a = Values(),
           "Adds the model's layers, and the inputs that are not given. Returns its results by "
           "name.");
}

}  // namespace opweld::python
