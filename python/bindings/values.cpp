// Value, and Python's operators on it. Each either adds a node or raises.
#include "values.hpp"

#include <algorithm>

namespace opweld::python {
namespace {

using Terms = std::vector<nb::handle>;

bool is_value(nb::handle object) { return nb::isinstance<Value>(object); }

// A Python number becomes a constant of rank 0, so that it does not widen the other operand.
Value to_value(const Graph& graph, nb::handle term, DType reals) {
  if (term.is_none()) return {};
  if (is_value(term)) return nb::cast<Value>(term);
  if (nb::isinstance<Dim>(term) && !nb::cast<Dim>(term).is_constant()) {
    return graph.shape({nb::cast<Dim>(term)}).reshape({});
  }
  const bool is_list = nb::isinstance<nb::list>(term) || nb::isinstance<nb::tuple>(term);
  if (!is_list && !nb::isinstance<Dim>(term) && !PyLong_Check(term.ptr()) &&
      !PyFloat_CheckExact(term.ptr())) {
    return graph.constant(as_tensor(term));
  }
  const nb::object plain = nb::isinstance<Dim>(term) ? nb::int_(term) : nb::borrow(term);
  const Tensor numbers = as_tensor(nb::module_::import_("numpy").attr("asarray")(plain));
  return graph.constant(numbers.dtype() == f64 ? numbers.converted(reals) : numbers);
}

Value add_builtin(const char* builtin, const Terms& terms) {
  const auto first = std::ranges::find_if(terms, is_value);
  if (first == terms.end()) {
    const auto is_array = [](nb::handle term) { return nb::hasattr(term, "__dlpack__"); };
    // The overloads for formulas and Dims get another turn, in which numbers convert.
    if (!std::ranges::all_of(terms, is_array)) throw nb::next_overload();
    fail(
        "opweld.{0} takes elements of a formula or values of a graph; for arrays, use "
        "opweld.ops.{0}",
        builtin);
  }
  const Graph graph = nb::cast<Value>(*first).graph();
  return graph.call(builtin, to_values(graph, terms));
}

// As in NumPy, a vector is a row on the left and a column on the right, and loses that axis again.
Value multiply_matrices(const Graph& graph, const Terms& terms) {
  const std::vector<Value> given = to_values(graph, terms);
  const bool has_row = given[0].shape().size() == 1;
  const bool has_column = given[1].shape().size() == 1;
  Value product =
      graph.call("matmul", {has_row ? given[0].reshape({1, given[0].dim(0)}) : given[0],
                            has_column ? given[1].reshape({given[1].dim(0), 1}) : given[1]});
  Shape shape = product.shape();
  if (has_row) shape.erase(shape.end() - 2);
  if (has_column) shape.pop_back();
  return has_row || has_column ? product.reshape(shape) : product;
}

struct BinaryOperator {
  const char* method;     ///< Has the value on the left.
  const char* reflected;  ///< Has it on the right.
  const char* builtin;
};

constexpr BinaryOperator binary_operators[] = {{"__add__", "__radd__", "add"},
                                               {"__sub__", "__rsub__", "subtract"},
                                               {"__mul__", "__rmul__", "multiply"},
                                               {"__truediv__", "__rtruediv__", "divide"},
                                               {"__floordiv__", "__rfloordiv__", "floor_divide"},
                                               {"__mod__", "__rmod__", "remainder"},
                                               {"__pow__", "__rpow__", "pow"},
                                               {"__matmul__", "__rmatmul__", "matmul"},
                                               {"__and__", "__rand__", "bitwise_and"},
                                               {"__or__", "__ror__", "bitwise_or"},
                                               {"__xor__", "__rxor__", "bitwise_xor"},
                                               {"__lshift__", "__rlshift__", "shift_left"},
                                               {"__rshift__", "__rrshift__", "shift_right"},
                                               {"__lt__", "__gt__", "less"},
                                               {"__le__", "__ge__", "less_equal"},
                                               {"__eq__", nullptr, "equal"},
                                               {"__ne__", nullptr, "not_equal"}};

void bind_value_operator(nb::class_<Value>& value, const char* method, const char* builtin,
                         bool is_reflected) {
  const auto apply = [builtin, is_reflected](nb::handle_t<Value> self, nb::handle other) {
    // Python then tries the other side, and else raises or compares identities.
    if (!is_term(other)) throw nb::next_overload();
    const Terms terms = is_reflected ? Terms{other, self} : Terms{self, other};
    if (builtin != std::string_view("matmul")) return add_builtin(builtin, terms);
    return multiply_matrices(nb::cast<Value>(self).graph(), terms);
  };
  value.def(method, apply, nb::is_operator());
}

void bind_operators(nb::class_<Value>& value) {
  using Self = nb::handle_t<Value>;
  for (const auto& [method, reflected, builtin] : binary_operators) {
    bind_value_operator(value, method, builtin, false);
    if (reflected != nullptr) bind_value_operator(value, reflected, builtin, true);
  }
  for (const auto& [method, builtin] : {std::pair("__neg__", "negate"),
                                        {"__invert__", "bitwise_not"},
                                        {"__abs__", "abs"},
                                        {"__floor__", "floor"},
                                        {"__ceil__", "ceil"}}) {
    value.def(method, [builtin = builtin](Self self) { return add_builtin(builtin, {self}); });
  }
  value.def("__pos__", [](const Value& self) { return self; })
      .def("__getitem__", index_value, "key"_a.none())
      .def("__len__", [](const Value& self) { return self.dim(0).value(); })
      .def("__iter__",
           [](const Value& self) {
             nb::list rows;
             for (std::int64_t i = 0; i < self.dim(0).value(); ++i) {
               rows.append(index_value(self, nb::int_(i)));
             }
             return nb::iter(rows);
           })
      .def("__hash__", [](Self self) { return reinterpret_cast<std::intptr_t>(self.ptr()); })
      .def("__bool__",
           [](const Value& self) -> bool {
             fail(
                 "{} has no elements until the engine runs, so it is neither true nor false; use "
                 "opweld.where, &, | and ~",
                 self);
           })
      .def(
          "__array__",
          [](const Value& self, const nb::args&, const nb::kwargs&) {
            fail("{} has no elements until the engine runs, so it is no array; use opweld.ops",
                 self);
          },
          nb::sig(
              "def __array__(self, *arguments: object, **keywords: object) -> typing.NoReturn"));
  // An array on the left then leaves the operation to the value.
  value.attr("__array_ufunc__") = nb::none();
}

// These overloads come after those for a formula's elements and for Dims.
void bind_functions(nb::module_& module) {
  for (const char* name : {"abs",  "floor", "ceil", "exp",   "log",   "tanh",  "erf",   "sigmoid",
                           "sqrt", "rsqrt", "sin",  "cos",   "round", "tan",   "asin",  "acos",
                           "atan", "sinh",  "cosh", "asinh", "acosh", "atanh", "log1p", "expm1"}) {
    module.def(
        name, [name](nb::handle x) { return add_builtin(name, {x}); }, "x"_a);
  }
  const auto of_two = [](const char* name) {
    return [name](nb::handle a, nb::handle b) { return add_builtin(name, {a, b}); };
  };
  const auto of_three = [](const char* name) {
    return [name](nb::handle a, nb::handle b, nb::handle c) {
      return add_builtin(name, {a, b, c});
    };
  };
  module.def("pow", of_two("pow"), "base"_a, "exponent"_a);
  module.def("minimum", of_two("minimum"), "a"_a, "b"_a);
  module.def("maximum", of_two("maximum"), "a"_a, "b"_a);
  module.def("clamp", of_three("clamp"), "x"_a, "low"_a, "high"_a);
  module.def("where", of_three("where"), "condition"_a, "if_true"_a, "if_false"_a);
}

}  // namespace

Shape to_dims(const Numbers& numbers) {
  Shape shape;
  for (const Number& number : numbers) {
    shape.push_back(std::visit([](const auto& value) { return Dim(value); }, number));
  }
  return shape;
}

bool is_term(nb::handle object) {
  PyObject* pointer = object.ptr();
  return is_value(object) || nb::isinstance<Dim>(object) || PyLong_Check(pointer) ||
         PyFloat_Check(pointer) || PyList_Check(pointer) || PyTuple_Check(pointer) ||
         nb::hasattr(object, "__dlpack__") || nb::hasattr(object, "__array_interface__") ||
         nb::hasattr(object, "__cuda_array_interface__");
}

std::vector<Value> to_values(const Graph& graph, const Terms& terms) {
  const bool beside_f64 = std::ranges::any_of(terms, [](nb::handle term) {
    return is_value(term) && nb::cast<Value>(term).dtype() == f64;
  });
  std::vector<Value> values;
  for (const nb::handle term : terms)
    values.push_back(to_value(graph, term, beside_f64 ? f64 : f32));
  return values;
}

void bind_values(nb::module_& module) {
  nb::class_<Value> value(
      module, "Value",
      "A tensor in a graph. Python's arithmetic, comparisons, `@` and indexing add nodes.");
  value.def_prop_ro("graph", &Value::graph)
      .def_prop_ro("dtype", [](const Value& self) { return long_name(self.dtype()); })
      .def_prop_ro("shape", &Value::shape)
      .def(
          "reshape",
          [](const Value& self, const Numbers& shape) { return self.reshape(to_dims(shape)); },
          "shape"_a, "The same elements in another shape, of which one extent may be -1.")
      .def("split", &Value::split, "axis"_a, "sizes"_a,
           "Cuts an axis into parts of these sizes, of which one may be -1.")
      .def("transpose", &Value::transpose, "order"_a, "The axes in this order.")
      .def(
          "slice",
          [](const Value& self, int axis, const Number& start, const Number& stop, int step) {
            const Shape range = to_dims({start, stop});
            return self.slice(axis, range[0], range[1], step);
          },
          "axis"_a, "start"_a, "stop"_a, "step"_a = 1,
          "One axis from `start` up to but not including `stop`.")
      .def("__repr__", text<Value>);
  bind_operators(value);
  bind_functions(module);
  module.def("add_node", [](const Graph& graph, const Operator& op, const nb::list& inputs,
                            const std::map<std::string, nb::object>& attributes) {
    return graph.call_all(op, to_values(graph, Terms(inputs.begin(), inputs.end())),
                          about(op.name(), [&] { return to_attributes(attributes); }));
  });
}

}  // namespace opweld::python
