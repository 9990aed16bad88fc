// The symbols that stand for a formula's indices, and the arithmetic on them.
#pragma once

#include <functional>

#include "operator/resolved.hpp"

namespace opweld {

/// The index along a formula's axis. It is the constant 0 only for a constant extent of 1.
Dim axis_symbol(std::size_t axis, const Dim& extent);
Shape axis_symbols(const Shape& extents);
/// The value of a load's operand.
Dim gathered_symbol(std::size_t operand, const Dim& extent);

/// The number that such a symbol was made from; nothing for any other Dim.
std::optional<std::size_t> axis_number(const Dim& symbol);
std::optional<std::size_t> gathered_number(const Dim& symbol);

/// Whether it holds a symbol of either kind, and so is not known on the host.
bool varies(const Dim& dim);
bool uses_axis(const Dim& dim, std::size_t axis);
bool uses_any_axis(const Shape& dims, const std::vector<int>& axes);

/// With `index[axis]` in place of each axis's symbol.
Dim at_index(const Dim& dim, const Shape& index);
Shape at_index(Shape dims, const Shape& index);
Instruction at_index(Instruction step, const Shape& index);

/// Calls `visit` on every Dim of a formula that may use its axes.
void for_each_index(const Formula& formula, const std::function<void(const Dim&)>& visit);

/// The same computation on new loops, in whose symbols `index` gives the old axes.
Formula on_loops(Formula formula, Shape extents, std::vector<int> reduced, const Shape& index);

/// The sum of each index times its stride.
Dim offset_at(const Shape& index, const Shape& strides);

/// The index of the element of `shape` that is repeated at `index` of the shape `whole`.
Shape broadcast_index(const Shape& shape, const Shape& whole, const Shape& index);

/// The index in `to` of the element that comes at the same place in row-major order as `index`
/// does in `from`.
Shape reshaped_index(const Shape& index, const Shape& from, const Shape& to);

/// A Dim as `fixed + sum(factors[i] * parts[i])`, where only the parts vary.
struct Expansion {
  explicit Expansion(const Dim& dim);

  Dim fixed;
  Shape factors;
  Shape parts;
};

/// How far an offset moves in one step along an axis, if that is the same everywhere.
std::optional<Dim> stride_along(const Dim& offset, std::size_t axis);

/// The shape to which shapes broadcast by NumPy's rule. `require` gets each condition for that.
Shape broadcast_shape(const std::vector<Shape>& shapes,
                      const std::function<void(const Condition&)>& require);

/// Whether a formula without loops needs more of a row than one element.
bool uses_rows(const Formula& formula);

/// For each instruction, whether its value can change within a row.
std::vector<bool> varying_in_row(const Formula& formula);

/// A formula with loops as it is, and any other with the loops that it has on these shapes.
Formula with_loops(Formula formula, const std::vector<Shape>& inputs);
std::vector<Shape> shapes_of(const std::vector<Operand>& operands);

/// The reverse, if the formula only maps elements of broadcast inputs.
std::optional<Formula> as_pointwise(Formula formula, const std::vector<Shape>& inputs);

}  // namespace opweld
