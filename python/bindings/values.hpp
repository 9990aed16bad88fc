// Python's numbers and arrays, as parts of a graph.
#pragma once

#include <nanobind/stl/variant.h>

#include "bindings.hpp"
#include "opweld/graph.hpp"

namespace opweld::python {

using Number = std::variant<std::int64_t, Dim>;
using Numbers = std::vector<Number>;

Shape to_dims(const Numbers& numbers);

/// Whether it is a Value, or a number, a Dim, a list or an array that `to_values` makes one of.
bool is_term(nb::handle object);

/// The inputs of one node. None is an omitted input.
std::vector<Value> to_values(const Graph& graph, const std::vector<nb::handle>& terms);

/// `value[key]`.
Value index_value(const Value& value, nb::handle key);

}  // namespace opweld::python
