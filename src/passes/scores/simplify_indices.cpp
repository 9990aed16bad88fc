#include "codegen/formula_builder.hpp"
#include "codegen/scalar_node.hpp"
#include "passes/recover/cells.hpp"
#include "passes/scores/scores.hpp"

namespace opweld {
namespace {

class IndexSimplifier {
 public:
  IndexSimplifier(const GraphData& graph, const FormulaNode& form) : graph_(graph), form_(form) {}

  Formula run() {
    return builder_.finish(builder_.append(
        form_.formula(), [&](Instruction step) { return translate(std::move(step)); }));
  }

 private:
  int translate(Instruction step) {
    std::vector<Cell> known;
    for (const int operand : step.operands) {
      if (cells_.contains(operand)) known.push_back(cells_.at(operand));
    }
    if (known.size() == step.operands.size() && step.dtype != u64) {
      if (const MaybeCell cell = cell_for(step, known)) return add_cell(*cell, step.dtype);
    }
    return simplest(std::move(step));
  }

  // A load whose operands are known no longer needs them.
  MaybeCell cell_for(Instruction& step, const std::vector<Cell>& operands) const try {
    if (step.opcode != Opcode::load) return cell_of_result(step, operands);
    step.index = gathered_index(step, operands);
    step.operands.clear();
    constexpr std::int64_t most_read = 1 << 16;
    const GraphData::Value& from = graph_.values[form_.inputs[step.integer]];
    return from.is_constant() && step.when.always() &&
                   volume(from.operand.shape).value() <= most_read
               ? cell_of_constant(from, step.index)
               : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }

  int add_cell(const Cell& cell, DType dtype) {
    const auto index = [&](const Dim& number, DType type) {
      return builder_.add({.opcode = Opcode::index, .dtype = type, .index = {number}});
    };
    int value = 0;
    if (const Dim* number = std::get_if<Dim>(&cell)) {
      value = index(*number, dtype);
    } else {
      const auto& [is_first, first, second] = std::get<TwoValued>(cell);
      const DType type = compute_type(dtype);
      value = constant(first, type);
      if (!is_first.always()) {
        value =
            builder_.add({Opcode::where,
                          type,
                          {index(is_first.indicator(), boolean), value, constant(second, type)}});
      }
    }
    cells_.emplace(value, cell);
    return value;
  }

  int constant(double number, DType dtype) {
    return builder_.add({.opcode = Opcode::constant, .dtype = dtype, .real = number});
  }

  int simplest(Instruction step) {
    // The attention's own scores are not rounded either. A bool or an integer must be.
    if (step.opcode == Opcode::cast && is_float(step.dtype)) {
      const DType from = builder_[step.operands[0]].dtype;
      if (compute_type(from) == compute_type(step.dtype)) return step.operands[0];
      step.dtype = compute_type(step.dtype);
    }
    if (step.opcode == Opcode::divide && builder_[step.operands[1]].opcode == Opcode::constant) {
      const double inverse = 1 / builder_[step.operands[1]].real;
      if (std::isnormal(static_cast<float>(inverse)))
        step = {Opcode::multiply,
                step.dtype,
                {step.operands[0], constant(inverse, compute_type(step.dtype))}};
    }
    return builder_.add(std::move(step));
  }

  const GraphData& graph_;
  const FormulaNode& form_;
  FormulaBuilder builder_;
  std::map<int, Cell> cells_;  ///< By the builder's numbers.
};

}  // namespace

void simplify_indices(const GraphData& graph, Scores& scores) {
  scores.set_formula(IndexSimplifier(graph, scores.form).run());
}

}  // namespace opweld
