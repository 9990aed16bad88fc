#include "bindings.hpp"
#include "codegen/scalar_node.hpp"
#include "operator/definition.hpp"
#include "opweld/formula.hpp"

namespace opweld::python {
namespace {

using Unary = Scalar (*)(const Scalar&);
using Binary = Scalar (*)(const Scalar&, const Scalar&);
using Trace = std::function<std::vector<Scalar>(std::vector<Scalar>)>;

void bind_binary(nb::class_<Scalar>& scalar, const std::string& name, Binary operation) {
  scalar.def(formatted("__{}__", name).c_str(), operation, nb::is_operator());
  scalar.def(
      formatted("__r{}__", name).c_str(),
      [operation](const Scalar& b, const Scalar& a) { return operation(a, b); }, nb::is_operator());
}

// Each parameter is a "tensor", an "int", a "float" or a "bool".
Operator make_operator(const std::string& name,
                       const std::vector<std::pair<std::string, std::string>>& parameters,
                       const std::vector<std::string>& outputs, const Trace& trace,
                       bool is_rowwise) {
  return Pack("python",
              [&](PackBuilder& pack) {
                const Declaration op = pack.op(name);
                for (const auto& [parameter, kind] : parameters) {
                  if (kind == "tensor") op.input(parameter);
                  if (kind == "int") op.attr<std::int64_t>(parameter);
                  if (kind == "float") op.attr<double>(parameter);
                  if (kind == "bool") op.attr<bool>(parameter);
                }
                for (const std::string& output : outputs) op.output(output);
                if (is_rowwise) op.trait(Trait::rowwise);
                pointwise(op, [parameters, trace](const Elements& elements) {
                  std::vector<Scalar> arguments;
                  for (const auto& parameter : parameters) {
                    arguments.push_back(elements[parameter.first]);
                  }
                  std::vector<Scalar> results;
                  in_python([&] { results = trace(std::move(arguments)); });
                  return results;
                });
              })
      .op(name);
}

}  // namespace

void bind_formulas(nb::module_& module) {
  nb::class_<Scalar> scalar(
      module, "Scalar",
      "One element in a formula. It has Python's arithmetic, comparisons and bit operations.");
  scalar.def(nb::init_implicit<bool>())
      .def(nb::init_implicit<std::int64_t>())
      .def(nb::init_implicit<double>())
      .def_prop_ro("dtype", [](const Scalar& self) { return long_name(self.dtype()); })
      .def(
          "to",
          [](const Scalar& self, std::string_view dtype) { return cast(self, parse_dtype(dtype)); },
          "dtype"_a,
          "Converts to a type. A float is rounded, and an integer that does not fit wraps.")
      .def("__bool__",
           [](const Scalar&) -> bool {
             fail("a formula cannot branch on an element; use opweld.where, &, | and ~");
           })
      .def("__hash__",
           [](const Scalar&) -> std::int64_t {
             fail("an element has no value yet, so it cannot be looked up in a table");
           })
      .def("__str__",
           [](const Scalar&) -> std::string {
             fail("an element has no value yet, so it cannot be put in text");
           })
      .def("__neg__", Unary(operator-))
      .def("__invert__", Unary(operator~))
      .def("__abs__", Unary(abs));
  const std::pair<const char*, Binary> arithmetic[] = {
      {"add", operator+ },
       {"sub", operator- },
        {"mul", operator* },
         {"truediv", operator/ }, {"floordiv", floor_divide},
          {"mod", operator% }, {"pow", pow},
           {"and", operator& },
            {"or", operator| },
             {"xor", operator^ }, {"lshift", operator<< }, {"rshift", operator>> } };
  for (const auto& [name, operation] : arithmetic) bind_binary(scalar, name, operation);
  const std::pair<const char*, Binary> comparisons[] = {
      {"__eq__", operator== },
       {"__ne__", operator!= },
        {"__lt__", operator<},
         {"__le__", operator<= }, {"__gt__", operator> }, {"__ge__", operator>= } };
  for (const auto& [name, operation] : comparisons) scalar.def(name, operation, nb::is_operator());

  const std::pair<const char*, Unary> functions[] = {
      {"abs", abs},     {"floor", floor}, {"ceil", ceil},       {"exp", exp},    {"log", log},
      {"tanh", tanh},   {"erf", erf},     {"sigmoid", sigmoid}, {"sqrt", sqrt},  {"rsqrt", rsqrt},
      {"sin", sin},     {"cos", cos},     {"round", round},     {"tan", tan},    {"asin", asin},
      {"acos", acos},   {"atan", atan},   {"sinh", sinh},       {"cosh", cosh},  {"asinh", asinh},
      {"acosh", acosh}, {"atanh", atanh}, {"log1p", log1p},     {"expm1", expm1}};
  for (const auto& [name, function] : functions) {
    module.def(name, function, "x"_a,
               "As in PyTorch, for an element of a formula or a value of a graph. For arrays, use "
               "`opweld.ops`.");
  }
  const std::pair<const char*, Unary> reductions[] = {{"row_sum", row_sum},
                                                      {"row_mean", row_mean},
                                                      {"row_max", row_max},
                                                      {"row_min", row_min},
                                                      {"row_product", row_product}};
  for (const auto& [name, function] : reductions)
    module.def(name, function, "x"_a, "Reduces over the last axis, in a rowwise formula.");
  module.def("row_length", row_length, "The extent of the last axis, in a rowwise formula.");
  module.def("row_position", row_position,
             "The element's index along the last axis, in a rowwise formula.");
  module.def("pow", Binary(pow), "base"_a, "exponent"_a,
             "`base ** exponent`, in a formula or a graph.");
  module.def("minimum", Binary(min), "a"_a, "b"_a);
  module.def("maximum", Binary(max), "a"_a, "b"_a);
  module.def("clamp", clamp, "x"_a, "low"_a, "high"_a,
             "`x` kept within `low..high`, in a formula or a graph.");
  module.def("where", where, "condition"_a, "if_true"_a, "if_false"_a);

  nb::enum_<Promotion>(module, "Promotion")
      .value("default", Promotion::standard)
      .value("int_to_float", Promotion::int_to_float)
      .value("always_bool", Promotion::always_bool)
      .value("bool_to_long", Promotion::bool_to_long);
  module.def("promote", [](Promotion rule, const std::vector<Scalar>& inputs) {
    return long_name(promote(rule, inputs));
  });
  module.def("as_operand", [](const Scalar& x, std::string_view dtype) {
    return as_operand(x, parse_dtype(dtype));
  });
  module.def("example_element",
             [](std::string_view dtype) { return ScalarNode::input(0, parse_dtype(dtype), true); });
  module.def("formula_operator", make_operator);
}

}  // namespace opweld::python
