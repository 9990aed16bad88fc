#include "codegen/iteration.hpp"

#include "codegen/indices.hpp"
#include "core/layout.hpp"

namespace opweld {
namespace {

// Puts the axes in the first output's order, and merges those that act as one in every tensor.
Iteration merged(Iteration given) {
  std::vector<Iteration::Tensor*> tensors;
  std::vector<Shape> strides;
  const std::vector<int> order = axis_order(given.outputs.at(0).strides);
  for (auto* side : {&given.inputs, &given.outputs}) {
    for (Iteration::Tensor& tensor : *side) {
      tensors.push_back(&tensor);
      strides.push_back(std::exchange(tensor.strides, {}));
    }
  }
  const Shape shape = std::exchange(given.shape, {});
  for (const int axis : order) {
    if (identical(shape[axis], 1)) continue;
    bool continues = !given.shape.empty();
    for (std::size_t i = 0; i < tensors.size() && continues; ++i) {
      continues = identical(tensors[i]->strides.back(), strides[i][axis] * shape[axis]);
    }
    if (!continues) given.shape.emplace_back(1);
    given.shape.back() = given.shape.back() * shape[axis];
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      tensors[i]->strides.resize(given.shape.size());
      tensors[i]->strides.back() = strides[i][axis];
    }
  }
  if (given.shape.empty()) given.shape = {1};
  for (Iteration::Tensor* tensor : tensors) tensor->strides.resize(given.shape.size(), 1);
  return given;
}

// Packs ask for thousands of these, so it does without the arithmetic on indices.
Iteration broadcast_iteration(const Formula& formula, const FormulaOperands& tensors) {
  Iteration iteration{tensors.outputs[0].shape};
  for (const Instruction& step : formula.instructions) {
    if (step.opcode != Opcode::input) continue;
    const Operand& input = tensors.inputs[step.integer];
    iteration.inputs.push_back({static_cast<int>(step.integer), input.dtype,
                                repeating_strides(input.shape, input.strides, iteration.shape)});
  }
  for (const Operand& output : tensors.outputs) {
    const auto position = static_cast<int>(tensors.inputs.size() + iteration.outputs.size());
    iteration.outputs.push_back({position, output.dtype, output.strides});
  }
  return merged(std::move(iteration));
}

}  // namespace

std::vector<Iteration::Tensor> Iteration::tensors() const {
  std::vector<Tensor> all = inputs;
  all.insert(all.end(), outputs.begin(), outputs.end());
  return all;
}

std::optional<Iteration> affine_iteration(const Formula& formula, const FormulaOperands& tensors) {
  const Loops& loops = formula.loops.value();
  if (formula.reduces() || formula.has(Opcode::index) || formula.has(Opcode::checked))
    return std::nullopt;
  bool is_affine = loops.reduced.empty() && loops.extents.size() <= max_rank;
  const auto tensor_at = [&](std::size_t position, DType dtype, const Dim& offset) {
    const Expansion expansion(offset);
    Iteration::Tensor tensor{static_cast<int>(position), dtype, Shape(loops.extents.size()),
                             expansion.fixed};
    for (std::size_t i = 0; i < expansion.parts.size(); ++i) {
      const std::optional<std::size_t> axis = axis_number(expansion.parts[i]);
      if (axis) tensor.strides[*axis] = expansion.factors[i];
      is_affine &= axis.has_value();
    }
    return tensor;
  };
  Iteration iteration{loops.extents};
  for (const Instruction& step : formula.instructions) {
    if (step.opcode != Opcode::load) continue;
    is_affine &= step.when.always();
    iteration.inputs.push_back(
        tensor_at(step.integer, tensors.inputs[step.integer].dtype, step.index[0]));
  }
  for (std::size_t i = 0; i < tensors.outputs.size(); ++i) {
    iteration.outputs.push_back(tensor_at(tensors.inputs.size() + i, tensors.outputs[i].dtype,
                                          loops.destinations[i].index[0]));
  }
  return is_affine ? std::optional(merged(std::move(iteration))) : std::nullopt;
}

std::optional<Iteration> plan_iteration(const Formula& formula, const FormulaOperands& tensors) {
  if (uses_rows(formula)) return std::nullopt;
  if (formula.loops) return affine_iteration(with_offsets(formula, tensors), tensors);
  return broadcast_iteration(formula, tensors);
}

}  // namespace opweld
