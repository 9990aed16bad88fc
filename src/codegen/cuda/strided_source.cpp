#include "codegen/cuda/strided_source.hpp"

#include "core/text.hpp"

namespace opweld {

StridedSource::StridedSource(const StridedFormula& map, const Iteration& iteration, Sizes sizes)
    : KernelSource(map.tactic, map.formula),
      map_(map),
      tensors_(iteration.tensors()),
      inputs_(iteration.inputs.size()) {
  if (sizes == Sizes::any) allow_for(HUGE_VAL);
  const auto largest = [](const Dim& dim) {
    return std::max(-static_cast<double>(dim.min()), static_cast<double>(dim.max()));
  };
  allow_for(largest(volume(iteration.shape)));
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    pointer(tensors_[i].position, formatted("p{}", i));
    double reach = 0;
    for (std::size_t axis = 0; axis < iteration.shape.size(); ++axis) {
      reach +=
          largest(tensors_[i].strides[axis]) * std::max(largest(iteration.shape[axis]) - 1, 1.0);
    }
    allow_for(reach);
  }
}

std::string StridedSource::address(std::size_t tensor, const std::vector<std::size_t>& axes) {
  std::string offset = "0";
  for (const std::size_t axis : axes) {
    const Dim& stride = tensors_[tensor].strides[axis];
    if (!identical(stride, 0)) offset += formatted(" + i{} * {}", axis, number(stride));
  }
  return formatted("p{} + ({})", tensor, offset);
}

void StridedSource::guard_vectors(std::size_t tensor, std::int64_t lanes, const Dim& first,
                                  const std::vector<std::size_t>& axes) {
  Tactic& t = map_.tactic;
  const Iteration::Tensor& own = tensors_[tensor];
  const std::int64_t bytes = size_of(own.dtype);
  const Dim address =
      state_of(t).result.operands[own.position].address + (own.offset + first) * bytes;
  t.guard(address % std::min<std::int64_t>(lanes * bytes, 16) == 0);
  for (const std::size_t axis : axes) t.guard(own.strides[axis] % lanes == 0);
}

std::string StridedSource::compute(std::string_view element) const {
  std::vector<std::string> elements;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    elements.emplace_back(element);
    elements.back().replace(element.find("{0}"), 3, std::to_string(i));
  }
  return formatted("formula({});\n", join(elements));
}

void StridedSource::launch(const std::string& body, const Dim& blocks, int threads) {
  const Formula& formula = map_.formula;
  std::string statements;
  for (std::size_t i = 0, input = 0; i < formula.instructions.size(); ++i) {
    const Instruction& step = formula.instructions[i];
    const bool is_read = step.opcode == Opcode::input || step.opcode == Opcode::load;
    statements +=
        is_read ? definition_text(step, i, formatted("e{}", input++)) : statement(i, "true");
  }
  std::vector<std::string> elements;
  std::string offsets;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    elements.push_back(formatted("{}{} e{}", type(i), is_input(i) ? "" : "&", i));
    if (!is_input(i))
      statements +=
          formatted("    e{} = convert<{}>(v{});\n", i, type(i), formula.results.at(i - inputs_));
    if (!identical(tensors_[i].offset, 0))
      offsets += formatted("  p{} += {};\n", i, number(tensors_[i].offset));
  }
  KernelSource::launch(formatted("  const auto formula = [&]({}) {{\n{}  }};\n{}{}", join(elements),
                                 statements, offsets, body),
                       {blocks, threads});
}

}  // namespace opweld
