#include "passes/recover/mask_reader.hpp"

#include "codegen/indices.hpp"
#include "core/layout.hpp"

namespace opweld {

std::optional<TwoValued> MaskReader::floats_at(int value, const Shape& index) try {
  const MaybeCell cell = element(value, index);
  return cell ? as_two_valued(*cell) : std::nullopt;
} catch (const Error&) {
  // Its indices are too large or too deep for a Dim.
  return std::nullopt;
}

MaybeCell MaskReader::element(int value, const Shape& index) {
  if (--nodes_left_ < 0) return std::nullopt;
  const Operand& operand = editor_.operand(value);
  if (operand.is_constant) return cell_of_constant(editor_.value(value), index);
  const GraphData::Node* source = editor_.source(value);
  const std::optional<FormulaNode> node =
      source != nullptr ? FormulaNode::of(editor_, *source) : std::nullopt;
  const bool is_truth = source != nullptr && source->is("cast") && operand.dtype == boolean &&
                        editor_.source(source->input("x")) == nullptr;
  if (node && !is_truth && node->is_map() && node->outputs.size() == 1 &&
      identical(node->loops().extents, operand.shape)) {
    std::vector<MaybeCell> cells;
    for (const Instruction& step : node->formula().instructions)
      cells.push_back(result_of(*node, at_index(step, index), cells));
    return cells[node->formula().results[0]];
  }
  // A count of tokens, say, is not 0 or 1 as a mask is.
  const Dim place = offset_at(index, dense_strides(operand.shape));
  const bool may_be_mask = source == nullptr ? !is_float(operand.dtype) && !operand.has_values
                                             : operand.dtype == boolean;
  if (!may_be_mask || (mask >= 0 && (mask != value || !identical(place, mask_place))))
    return std::nullopt;
  mask = value;
  mask_place = place;
  return Dim(mask_element_);
}

MaybeCell MaskReader::result_of(const FormulaNode& node, const Instruction& step,
                                const std::vector<MaybeCell>& earlier) {
  std::vector<Cell> operands;
  for (const int operand : step.operands) {
    if (!earlier[operand]) return std::nullopt;
    operands.push_back(*earlier[operand]);
  }
  if (step.opcode == Opcode::checked) return operands.at(0);
  if (step.opcode != Opcode::load) return cell_of_result(step, operands);
  if (step.when.never()) return cell_of(step.dtype, true, 0, 0);
  return step.when.always() ? element(node.inputs[step.integer], gathered_index(step, operands))
                            : std::nullopt;
}

}  // namespace opweld
