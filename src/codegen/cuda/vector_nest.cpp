#include "codegen/cuda/vector_nest.hpp"

#include "codegen/indices.hpp"
#include "core/dim/dim_node.hpp"

namespace opweld {
namespace {

// Addresses count as aligned.
bool holds_typically(const Tactic& t, const Condition& condition) {
  return t.typical(condition.indicator()) != 0;
}

// Whether every load along a loop steps over elements, as a strided pool's does. With many lanes,
// one load of a warp would then touch many cache lines.
bool skips_elements(const Tactic& t, const LoopNest& nest, std::size_t loop) {
  bool skips = false;
  for (const Instruction& step : nest.formula.instructions) {
    if (step.opcode != Opcode::load || !uses_axis(step.index[0], loop)) continue;
    const std::optional<Dim> stride = stride_along(step.index[0], loop);
    if (!stride || std::abs(typical_values(t)(*stride)) < 2) return false;
    skips = true;
  }
  return skips && !nest.formula.loops->reduced.empty();
}

}  // namespace

VectorNest::VectorNest(const Tactic& t, LoopNest given, Access access)
    : nest(std::move(given)), extents(nest.extents()) {
  const bool is_across = nest.runs_across_rows && nest.kept > 0;
  if (!extents.empty()) vector_loop = is_across ? nest.kept - 1 : extents.size() - 1;
  const FormulaOperands tensors = FormulaOperands::of(t);
  std::int64_t widest = 0;
  for (const Instruction& step : nest.formula.instructions) {
    if (step.opcode == Opcode::load && uses_axis(step.index[0], vector_loop))
      widest = std::max(widest, size_of(tensors.inputs[step.integer].dtype));
  }
  for (std::size_t i = 0; i < tensors.outputs.size(); ++i) {
    if (uses_axis(nest.offset_of_result(i), vector_loop))
      widest = std::max(widest, size_of(tensors.outputs[i].dtype));
  }
  if (access == Access::vectors && widest > 0) {
    // A thread that reduces keeps a value for each lane.
    lanes = std::min<std::int64_t>(16 / widest, is_map() ? 16 : 8);
    if (skips_elements(t, nest, vector_loop)) lanes = std::min<std::int64_t>(lanes, 2);
    while (lanes > 1 && !holds_typically(t, extents[vector_loop] % lanes == 0)) lanes /= 2;
    guard = extents[vector_loop] % lanes == 0;
    extents[vector_loop] = extents[vector_loop] / lanes;
  }
  for (std::size_t loop = 0; loop < extents.size(); ++loop) {
    const bool is_row_loop = loop < nest.kept && !is_map();
    (is_row_loop ? row_loops : element_loops).push_back(loop);
    Dim& count = is_row_loop ? rows : row_size;
    count = count * extents[loop];
  }
  classify(t);
}

Dim VectorNest::at_lane(const Dim& dim, std::int64_t lane) const {
  if (lanes == 1) return dim;
  return substitute(dim, [&](const Dim& symbol) {
    return axis_number(symbol) == vector_loop
               ? axis_symbol(vector_loop, extents[vector_loop]) * lanes + lane
               : symbol;
  });
}

Dim VectorNest::at_spare_axis(const Dim& dim) const {
  return substitute(dim, [&](const Dim& symbol) {
    return axis_number(symbol) == vector_loop
               ? axis_symbol(spare_axis(), nest.extents()[vector_loop])
               : symbol;
  });
}

bool VectorNest::changes_with_lane(const Dim& dim) const {
  if (lanes == 1 || !uses_axis(dim, vector_loop)) return false;
  const Dim first = at_lane(dim, 0);
  for (std::int64_t lane = 1; lane < lanes; ++lane) {
    if (!identical(at_lane(dim, lane), first)) return true;
  }
  return false;
}

// If so, it adds the conditions on alignment to the guard.
bool VectorNest::takes_whole_vectors(const Tactic& t, const Operand& tensor, const Dim& offset) {
  if (lanes == 1) return false;
  const Dim first = at_lane(offset, 0);
  const Dim step = at_lane(offset, 1) - first;
  // The step along an extent that may turn out to be 1, and so to be broadcast, is a Dim.
  if (varies(step)) return false;
  for (std::int64_t lane = 2; lane < lanes; ++lane) {
    if (!identical(at_lane(offset, lane) - first, step * lane)) return false;
  }
  const Expansion sum(first);
  const std::int64_t bytes = size_of(tensor.dtype);
  Condition fits =
      step == 1 &&
      (tensor.address + sum.fixed * bytes) % std::min<std::int64_t>(lanes * bytes, 16) == 0;
  for (std::size_t i = 0; i < sum.parts.size(); ++i)
    fits = fits && sum.factors[i] * sum.parts[i].divisor() % lanes == 0;
  if (!holds_typically(t, fits)) return false;
  guard = guard && fits;
  return true;
}

void VectorNest::classify(const Tactic& t) {
  const FormulaOperands tensors = FormulaOperands::of(t);
  varies_in_row =
      is_map() ? std::vector(nest.formula.instructions.size(), true) : varying_in_row(nest.formula);
  for (const Instruction& step : nest.formula.instructions) {
    bool differs = changes_with_lane(step.when.indicator());
    for (const int operand : step.operands) differs |= varies_by_lane[operand];
    const bool moves = !step.index.empty() && changes_with_lane(step.index[0]);
    is_whole_load.push_back(step.opcode == Opcode::load && moves && !differs &&
                            takes_whole_vectors(t, tensors.inputs[step.integer], step.index[0]));
    varies_by_lane.push_back(is_reduction(step.opcode) ? row_lanes() > 1 : differs || moves);
  }
  for (std::size_t i = 0; i < tensors.outputs.size(); ++i) {
    is_whole_store.push_back(takes_whole_vectors(t, tensors.outputs[i], nest.offset_of_result(i)));
  }
}

}  // namespace opweld
