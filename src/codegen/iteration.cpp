#include "codegen/iteration.hpp"

#include "core/layout.hpp"
#include "operator/builders.hpp"

namespace opweld {
Shape broadcast_shape(Signature& signature) {
  Shape shape;
  for (const Operand& input : signature.state().request.inputs) {
    if (input.shape.size() > shape.size()) {
      shape.insert(shape.begin(), input.shape.size() - shape.size(), 1);
    }
    for (std::size_t i = 0; i < input.shape.size(); ++i) {
      const Dim& extent = input.shape[i];
      Dim& known = shape[shape.size() - input.shape.size() + i];
      if (identical(extent, 1)) continue;
      if (identical(known, 1)) known = extent;
      signature.require(known == extent, "the shapes do not broadcast");
      if (extent.is_constant()) known = extent;
    }
  }
  return shape;
}

std::vector<Iteration::Tensor> Iteration::tensors() const {
  std::vector<Tensor> all = inputs;
  all.insert(all.end(), outputs.begin(), outputs.end());
  return all;
}

Iteration plan_iteration(Tactic& tactic) {
  const Tactic::State& state = tactic.state();
  const std::vector<Operand>& operands = state.result.operands;
  const std::size_t inputs = state.request.inputs.size();
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const bool repeats = i < inputs && i >= state.schema.inputs.size();
    tactic.accept(operands[i].name, Strides::any, repeats ? i + 1 - state.schema.inputs.size() : 0);
  }
  const Shape& shape = operands.back().shape;
  std::vector<int> positions;
  for (const Instruction& instruction : state.signature.formula.value().instructions) {
    if (instruction.name == "input") positions.push_back(static_cast<int>(instruction.integer));
  }
  for (std::size_t i = inputs; i < operands.size(); ++i) positions.push_back(static_cast<int>(i));

  Iteration iteration;
  std::vector<Shape> given;
  std::vector<Shape> merged(positions.size());
  for (const int position : positions) {
    given.push_back(
        broadcast_strides(operands[position].shape, operands[position].strides, shape.size()));
  }
  for (const int axis : axis_order(operands[inputs].strides)) {
    if (identical(shape[axis], 1)) continue;
    bool continues = !iteration.shape.empty();
    for (std::size_t i = 0; i < given.size() && continues; ++i) {
      continues = identical(merged[i].back(), given[i][axis] * shape[axis]);
    }
    if (!continues) iteration.shape.emplace_back(1);
    iteration.shape.back() = iteration.shape.back() * shape[axis];
    for (std::size_t i = 0; i < given.size(); ++i) {
      merged[i].resize(iteration.shape.size());
      merged[i].back() = given[i][axis];
    }
  }
  if (iteration.shape.empty()) iteration.shape = {1};
  for (std::size_t i = 0; i < positions.size(); ++i) {
    merged[i].resize(iteration.shape.size(), 1);
    auto& side = std::cmp_less(positions[i], inputs) ? iteration.inputs : iteration.outputs;
    side.push_back({positions[i], operands[positions[i]].dtype, merged[i]});
  }
  return iteration;
}

}  // namespace opweld
