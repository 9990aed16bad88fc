// Elements of tensors that follow from their indices alone, as those of masks do.
#pragma once

#include <variant>

#include "graph/graph_data.hpp"

namespace opweld {

/// An element of a float tensor that has at most two values.
struct TwoValued {
  Condition is_first = true;
  double first = 0;
  double second = 0;
};

/// An integer or a bool is a Dim.
using Cell = std::variant<Dim, TwoValued>;
/// Nothing for anything more intricate.
using MaybeCell = std::optional<Cell>;

MaybeCell cell_of(DType dtype, const Condition& is_first, double first, double second);
std::optional<TwoValued> as_two_valued(const Cell& cell);

/// It knows a tensor that counts evenly along each axis, and a matrix that has one value above its
/// diagonal and another elsewhere.
MaybeCell cell_of_constant(const GraphData::Value& constant, const Shape& index);

/// For any instruction but a load. Throws if an index grows too large or too deep for a Dim.
MaybeCell cell_of_result(const Instruction& step, const std::vector<Cell>& operands);

/// A load's index, with its operands' values in it.
Shape gathered_index(const Instruction& load, const std::vector<Cell>& operands);

}  // namespace opweld
