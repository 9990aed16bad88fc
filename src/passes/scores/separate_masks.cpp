// A key is hidden by `where(condition, score, -inf)`, or by adding `where(condition, 0, -inf)`. The
// parts of the condition that are indices join `seen`, and one that reads a padding mask becomes
// `mask`. A kernel skips the tiles that those hide, and tests nothing in the tiles that they leave.
#include <cmath>

#include "builtins/builtins.hpp"
#include "codegen/formula_builder.hpp"
#include "codegen/indices.hpp"
#include "core/layout.hpp"
#include "passes/recover/reading.hpp"
#include "passes/scores/scores.hpp"

namespace opweld {
namespace {

class MaskSeparator {
 public:
  MaskSeparator(const GraphData& graph, Scores& scores)
      : graph_(graph), scores_(scores), at_(axis_symbols(scores.extents())) {}

  void run() {
    const int result = builder_.append(scores_.form.formula(), {})[0];
    scores_.set_formula(builder_.finish({without_masks(result)}));
  }

 private:
  // A bool, and the value that it has for a key that is seen.
  struct Test {
    int value;
    bool is_true;
  };

  std::optional<double> number_of(int value) const {
    const Instruction& step = builder_[value];
    return step.opcode == Opcode::constant && is_float(step.dtype) ? std::optional(step.real)
                                                                   : std::nullopt;
  }

  int without_masks(int value) {
    Instruction step = builder_[value];
    std::vector<int>& operands = step.operands;
    if (step.opcode == Opcode::add && is_float(step.dtype)) {
      for (int& operand : operands) operand = without_masks(operand);
      for (const int side : {0, 1}) {
        if (number_of(operands[side]) == 0) return operands[1 - side];
      }
      return builder_.add(step);
    }
    if (step.opcode != Opcode::where) return value;
    const int kept = number_of(operands[2]) <= hiding_bias && number_of(operands[2]) ? 1 : 2;
    const std::optional<double> penalty = number_of(operands[3 - kept]);
    if (!penalty || !(*penalty <= hiding_bias)) return value;
    const std::vector<Test> tests = tests_in({operands[0], kept == 1});
    if (std::isfinite(*penalty) && !leaves_each_query_a_key(tests)) return value;
    int rest = without_masks(operands[kept]);
    for (const Test& test : tests) {
      if (take(test)) continue;
      const int hidden = operands[3 - kept];
      rest =
          builder_.add({Opcode::where,
                        step.dtype,
                        {test.value, test.is_true ? rest : hidden, test.is_true ? hidden : rest}});
    }
    return rest;
  }

  // The tests that must all pass for this one to.
  std::vector<Test> tests_in(const Test& test) const {
    using enum Opcode;
    const Instruction& step = builder_[test.value];
    const auto is_bool = [&](int operand) { return builder_[operand].dtype == boolean; };
    if (step.operands.empty() || !std::ranges::all_of(step.operands, is_bool)) return {test};
    if (step.opcode == cast) return tests_in({step.operands[0], test.is_true});
    const Instruction& last = builder_[step.operands.back()];
    const bool compares =
        step.opcode == equal || step.opcode == not_equal || step.opcode == bit_xor;
    if (compares && last.opcode == index && last.index[0].is_constant()) {
      const bool keeps = (step.opcode == equal) == (last.index[0].value() != 0);
      return tests_in({step.operands[0], test.is_true == keeps});
    }
    const auto splitting =
        test.is_true ? std::array{bit_and, multiply, minimum} : std::array{bit_or, add, maximum};
    if (std::ranges::count(splitting, step.opcode) == 0) return {test};
    std::vector<Test> both = tests_in({step.operands[0], test.is_true});
    std::ranges::copy(tests_in({step.operands[1], test.is_true}), std::back_inserter(both));
    return both;
  }

  std::optional<Condition> condition_of(const Test& test) const {
    const Instruction& step = builder_[test.value];
    if (step.opcode != Opcode::index) return std::nullopt;
    return test.is_true ? step.index[0] != 0 : step.index[0] == 0;
  }

  // A finite penalty hides a key only if the query has another key with no penalty. The key at the
  // query's own position is such a key, unless a tensor could penalise it too.
  bool leaves_each_query_a_key(const std::vector<Test>& tests) const {
    Condition seen = scores_.seen;
    for (const Test& test : tests) {
      const std::optional<Condition> own = condition_of(test);
      if (!own) return false;
      seen = seen && *own;
    }
    const auto reads_keys = [&](const Instruction& step) {
      return step.opcode == Opcode::load && uses_any_axis(step.index, {3});
    };
    const Dim own_key = at_[2] + scores_.extents()[3] - scores_.extents()[2];
    return scores_.mask < 0 && (own_key >= 0).always() &&
           std::ranges::none_of(scores_.form.formula().instructions, reads_keys) &&
           at_index(seen.indicator(), {at_[0], at_[1], at_[2], own_key}).min() == 1;
  }

  bool take(const Test& test) {
    if (const std::optional<Condition> own = condition_of(test)) {
      scores_.seen = scores_.seen && *own;
      return true;
    }
    const Instruction& step = builder_[test.value];
    const Instruction& load = step.opcode == Opcode::cast ? builder_[step.operands[0]] : step;
    if (!test.is_true || scores_.mask >= 0 || load.opcode != Opcode::load || !load.when.always())
      return false;
    const int value = scores_.form.inputs[load.integer];
    const Operand& mask = graph_.values[value].operand;
    const Shape tokens{scores_.extents()[0], scores_.extents()[3]};
    const Schema& schema = own_operator("attention")->schema();
    if (!schema.takes(schema.input_position("mask"), mask.dtype) ||
        !identical(volume(mask.shape), volume(tokens)) ||
        !identical(offset_at(load.index, dense_strides(mask.shape)), at_[0] * tokens[1] + at_[3]))
      return false;
    scores_.mask = value;
    return true;
  }

  const GraphData& graph_;
  Scores& scores_;
  Shape at_;
  FormulaBuilder builder_;
};

}  // namespace

void separate_masks(const GraphData& graph, Scores& scores) { MaskSeparator(graph, scores).run(); }

}  // namespace opweld
