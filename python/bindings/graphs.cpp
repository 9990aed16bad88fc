#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include <algorithm>

#include "bindings.hpp"
#include "opweld/model.hpp"

namespace opweld::python {
namespace {

using NamedRange = std::tuple<std::string, std::int64_t, std::int64_t, std::int64_t>;
using PythonAxis = std::variant<std::int64_t, Dim, NamedRange>;
using Numbers = std::vector<std::variant<std::int64_t, Dim>>;
using Term = std::variant<Value, std::int64_t, double>;

Shape to_dims(const Numbers& numbers) {
  Shape shape;
  for (const auto& number : numbers) {
    shape.push_back(std::visit([](const auto& value) { return Dim(value); }, number));
  }
  return shape;
}

std::vector<Axis> to_axes(const std::vector<PythonAxis>& given) {
  std::vector<Axis> axes;
  for (const PythonAxis& axis : given) {
    const auto* range = std::get_if<NamedRange>(&axis);
    const auto* dim = std::get_if<Dim>(&axis);
    axes.push_back(range != nullptr ? std::make_from_tuple<Axis>(*range)
                   : dim != nullptr ? Axis(*dim)
                                    : Axis(std::get<0>(axis)));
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

// A number becomes a constant of rank 0, which widens no tensor of its own sort.
Value to_value(const Graph& graph, const Term& term, bool beside_f64) {
  if (const auto* value = std::get_if<Value>(&term)) return *value;
  if (const auto* integer = std::get_if<std::int64_t>(&term)) {
    return graph.constant(Tensor::of<std::int64_t>({}, {*integer}));
  }
  return graph.constant(
      Tensor::of<double>({}, {std::get<double>(term)}).converted(beside_f64 ? f64 : f32));
}

Value to_value(const Term& term, const Value& other) {
  return to_value(other.graph(), term, other.dtype() == f64);
}

std::vector<Value> to_values(const Graph& graph, const std::vector<std::optional<Term>>& terms) {
  const bool beside_f64 = std::any_of(terms.begin(), terms.end(), [](const auto& term) {
    const Value* value = term ? std::get_if<Value>(&*term) : nullptr;
    return value != nullptr && value->dtype() == f64;
  });
  std::vector<Value> values;
  values.reserve(terms.size());
  for (const auto& term : terms) {
    values.push_back(term ? to_value(graph, *term, beside_f64) : Value());
  }
  return values;
}

template <class Operation>
void bind_arithmetic(nb::class_<Value>& value, const char* name, const char* reflected,
                     Operation operation) {
  value.def(
      name, [operation](const Value& a, const Term& b) { return operation(a, to_value(b, a)); },
      nb::is_operator());
  value.def(
      reflected,
      [operation](const Value& b, const Term& a) { return operation(to_value(a, b), b); },
      nb::is_operator());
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
  nb::class_<Value> value(module, "Value", "A tensor in a graph.");
  value.def_prop_ro("graph", &Value::graph)
      .def_prop_ro("dtype", [](const Value& self) { return long_name(self.dtype()); })
      .def_prop_ro("shape", &Value::shape)
      .def(
          "reshape",
          [](const Value& self, const Numbers& shape) { return self.reshape(to_dims(shape)); },
          "shape"_a)
      .def("split", &Value::split, "axis"_a, "sizes"_a)
      .def("transpose", &Value::transpose, "order"_a)
      .def(
          "slice",
          [](const Value& self, int axis, const Numbers::value_type& start,
             const Numbers::value_type& stop, int step) {
            const Shape range = to_dims({start, stop});
            return self.slice(axis, range[0], range[1], step);
          },
          "axis"_a, "start"_a, "stop"_a, "step"_a = 1)
      .def("__repr__", text<Value>);
  bind_arithmetic(value, "__add__", "__radd__", std::plus<>());
  bind_arithmetic(value, "__sub__", "__rsub__", std::minus<>());
  bind_arithmetic(value, "__mul__", "__rmul__", std::multiplies<>());
  bind_arithmetic(value, "__truediv__", "__rtruediv__", std::divides<>());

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
           "Declares an input. An axis is a number, a Dim, or (name, min, opt, max). The engine "
           "converts\n"
           "the types in `also`, and `fill` makes the input optional.")
      .def(
          "shape_input",
          [](const Graph& self, const std::string& name, const std::vector<PythonAxis>& numbers) {
            return self.shape_input(name, to_axes(numbers));
          },
          "name"_a, "numbers"_a, "Declares an input of host integers, for operators' shape inputs.")
      .def("__getitem__", &Graph::operator[], "input"_a)
      .def("has_weight", &Graph::has_weight, "name"_a)
      .def(
          "weight",
          [](const Graph& self, std::string_view name, const std::optional<Extents>& shape,
             std::string_view dtype) {
            return shape ? self.weight(name, *shape, parse_dtype(dtype)) : self.weight(name);
          },
          "name"_a, "shape"_a = nb::none(), "dtype"_a = "float32",
          "A weight of this shape, converted to `dtype`; with no shape, the weight as it is.")
      .def(
          "constant",
          [](const Graph& self, nb::handle array) { return self.constant(as_tensor(array)); },
          "array"_a)
      .def(
          "shape",
          [](const Graph& self, const Numbers& numbers) { return self.shape(to_dims(numbers)); },
          "numbers"_a)
      .def("output", &Graph::output, "name"_a, "value"_a)
      .def(
          "scope",
          [](const Graph& self, std::string name) {
            return PythonScope{self, std::move(name)};
          },
          "name"_a,
          "Within `with`, `name.` goes before the names of weights, and new nodes belong to that "
          "layer.")
      .def("__repr__", text<Graph>);
  module.def("add_node", [](const Graph& self, const Operator& op,
                            const std::vector<std::optional<Term>>& inputs,
                            const std::map<std::string, nb::object>& attributes) {
    return self.call_all(op, to_values(self, inputs),
                         about(op.name(), [&] { return to_attributes(attributes); }));
  });

  nb::class_<Model>(module, "Model")
      .def(nb::init<const std::filesystem::path&>(), "folder"_a)
      .def_prop_ro("weights", &Model::weights)
      .def("define", &Model::define, "graph"_a, "inputs"_a = Values(),
           "Adds the model's layers, and the inputs that are not given. Returns its results by "
           "name.");
}

}  // namespace opweld::python
