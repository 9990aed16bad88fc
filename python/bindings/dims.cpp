#include "bindings.hpp"
#include "core/dim/dim_lowering.hpp"

namespace opweld::python {
namespace {

template <class Operation>
void bind_arithmetic(nb::class_<Dim>& dim, const char* name, const char* reflected,
                     Operation operation) {
  dim.def(
      name, [operation](const Dim& a, const Dim& b) { return operation(a, b); }, nb::is_operator());
  dim.def(
      reflected, [operation](const Dim& b, const Dim& a) { return operation(a, b); },
      nb::is_operator());
}

template <class Operation>
void bind_comparison(nb::class_<Dim>& dim, const char* name, Operation operation) {
  dim.def(
      name, [operation](const Dim& a, const Dim& b) { return operation(a, b); }, nb::is_operator());
}

Bindings to_bindings(const nb::kwargs& values) {
  Bindings bindings;
  for (const auto& [name, value] : values) {
    bindings.set(nb::cast<std::string_view>(name), nb::cast<std::int64_t>(value));
  }
  return bindings;
}

class PythonLowering final : public DimLowering {
 public:
  PythonLowering(nb::dict symbols, nb::object apply)
      : symbols_(std::move(symbols)), apply_(std::move(apply)) {}
  nb::object value_of(const Dim& dim) { return values_[lower(dim)]; }

 private:
  int constant(std::int64_t value) override { return keep(nb::int_(value)); }
  int symbol(std::string_view name) override { return keep(symbols_[nb::cast(name)]); }
  int apply(Operation operation, int a, int b) override {
    constexpr const char* names[] = {"add", "sub", "mul", "floordiv", "min", "max", "eq", "lt"};
    return keep(apply_(names[static_cast<int>(operation)], values_[a], values_[b]));
  }
  int keep(nb::object value) {
    values_.push_back(std::move(value));
    return static_cast<int>(values_.size()) - 1;
  }

  nb::dict symbols_;
  nb::object apply_;
  std::vector<nb::object> values_;
};

}  // namespace

void bind_dims(nb::module_& module) {
  nb::class_<Condition>(module, "Condition",
                        "A comparison of Dims, which `&`, `|` and `~` combine. As a bool, it "
                        "raises unless it is true for all values of the symbols, or for none.")
      .def("__bool__", [](const Condition& condition) { return static_cast<bool>(condition); })
      .def("__and__", [](const Condition& a, const Condition& b) { return a && b; })
      .def("__or__", [](const Condition& a, const Condition& b) { return a || b; })
      .def("__invert__", [](const Condition& a) { return !a; })
      .def("__repr__", text<Condition>);

  nb::class_<Dim> dim(
      module, "Dim",
      "An immutable symbolic 64-bit integer, with `+`, `-`, `*`, `//`, `%` and comparisons.");
  dim.def(nb::init_implicit<std::int64_t>())
      .def_static("symbol", &Dim::symbol, "name"_a, "min"_a = 0, "max"_a = Dim::unbounded,
                  "multiple_of"_a = 1,
                  "An unknown in `min..max` that is a multiple of `multiple_of`.")
      .def_prop_ro("is_constant", &Dim::is_constant, "Whether it holds no symbol.")
      .def_prop_ro("min", &Dim::min, "No value is below this.")
      .def_prop_ro("max", &Dim::max, "No value is above this.")
      .def_prop_ro("divisor", &Dim::divisor, "Every value is a multiple of this.")
      .def(
          "evaluate",
          [](const Dim& self, const nb::kwargs& values) {
            return self.evaluate(to_bindings(values));
          },
          nb::sig("def evaluate(self, **values: int) -> int"),
          "Its value, given the values of its symbols.")
      .def("__index__", &Dim::value)
      .def("__bool__", [](const Dim& self) { return static_cast<bool>(Condition(self)); })
      .def("__neg__", [](const Dim& self) { return -self; })
      .def("__hash__",
           [](const Dim& self) -> Py_ssize_t {
             return self.is_constant() ? nb::hash(nb::int_(self.value()))
                                       : static_cast<Py_ssize_t>(self.hash() >> 1U);
           })
      .def("__getstate__",
           [](const Dim& self) {
             const std::string bytes = self.serialize();
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("__setstate__",
           [](Dim& self, const nb::bytes& state) {
             new (&self) Dim(Dim::deserialize({state.c_str(), state.size()}));
           })
      .def("__repr__", text<Dim>);
  bind_arithmetic(dim, "__add__", "__radd__", std::plus<>());
  bind_arithmetic(dim, "__sub__", "__rsub__", std::minus<>());
  bind_arithmetic(dim, "__mul__", "__rmul__", std::multiplies<>());
  bind_arithmetic(dim, "__floordiv__", "__rfloordiv__", std::divides<>());
  bind_arithmetic(dim, "__mod__", "__rmod__", std::modulus<>());
  bind_comparison(dim, "__eq__", std::equal_to<>());
  bind_comparison(dim, "__ne__", std::not_equal_to<>());
  bind_comparison(dim, "__lt__", std::less<>());
  bind_comparison(dim, "__le__", std::less_equal<>());
  bind_comparison(dim, "__gt__", std::greater<>());
  bind_comparison(dim, "__ge__", std::greater_equal<>());

  module.def(
      "lower",
      [](const Dim& dim, nb::dict symbols, nb::object apply) {
        return PythonLowering(std::move(symbols), std::move(apply)).value_of(dim);
      },
      nb::sig(
          "def lower(dim: Dim, symbols: dict[str, typing.Any], apply: object, /) -> typing.Any"),
      "A Dim in another arithmetic, whose operations are `apply(name, a, b)`.");
  module.def(
      "cdiv", [](const Dim& a, const Dim& b) { return cdiv(a, b); }, "a"_a, "b"_a,
      "Division that rounds up.");
  module.def(
      "minimum", [](const Dim& a, const Dim& b) { return min(a, b); }, "a"_a, "b"_a,
      "The smaller of two Dims, elements of a formula, or values of a graph.");
  module.def(
      "maximum", [](const Dim& a, const Dim& b) { return max(a, b); }, "a"_a, "b"_a,
      "The larger of two Dims, elements of a formula, or values of a graph.");
  module.def(
      "where",
      [](const Condition& condition, const Dim& a, const Dim& b) {
        return select(condition, a, b);
      },
      "condition"_a, "if_true"_a, "if_false"_a,
      "`if_true` where the condition holds, and `if_false` elsewhere. It takes Dims, elements of a "
      "formula, or values of a graph.");
}

}  // namespace opweld::python
