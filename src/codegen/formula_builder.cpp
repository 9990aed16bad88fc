#include "codegen/formula_builder.hpp"

#include <bit>

#include "codegen/scalar_node.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

std::size_t hash_of(const Instruction& step) {
  auto hash = static_cast<std::size_t>(step.opcode);
  const auto mix = [&](std::size_t part) { hash = hash * 1000003 + part; };
  mix(constant_bits(step));
  mix(step.integer);
  for (const int operand : step.operands) mix(operand);
  for (const Dim& part : step.index) mix(part.hash());
  return hash;
}

bool is_same(const Instruction& a, const Instruction& b) {
  return std::tie(a.opcode, a.dtype, a.operands, a.integer, a.text) ==
             std::tie(b.opcode, b.dtype, b.operands, b.integer, b.text) &&
         constant_bits(a) == constant_bits(b) && identical(a.index, b.index) &&
         identical(a.when.indicator(), b.when.indicator());
}

}  // namespace

int FormulaBuilder::add(Instruction instruction) {
  const std::size_t hash = hash_of(instruction);
  for (auto [entry, end] = by_hash_.equal_range(hash); entry != end; ++entry) {
    if (is_same(instructions_[entry->second], instruction)) return entry->second;
  }
  instructions_.push_back(std::move(instruction));
  return by_hash_.emplace(hash, std::ssize(instructions_) - 1)->second;
}

std::vector<int> FormulaBuilder::append(const Formula& formula, const Translate& translate) {
  std::vector<int> values;
  for (Instruction step : formula.instructions) {
    for (int& operand : step.operands) operand = values.at(operand);
    values.push_back(translate ? translate(std::move(step)) : add(std::move(step)));
  }
  std::vector<int> results;
  for (const int result : formula.results) results.push_back(values.at(result));
  return results;
}

int FormulaBuilder::rounded(int value, DType dtype) {
  return instructions_.at(value).dtype == dtype ? value : add({Opcode::cast, dtype, {value}});
}

Formula FormulaBuilder::finish(const std::vector<int>& results) const {
  const std::vector<bool> is_needed = needed_for(instructions_, results);
  std::vector<int> moved(instructions_.size());
  Formula formula;
  for (std::size_t i = 0; i < instructions_.size(); ++i) {
    if (!is_needed[i]) continue;
    moved[i] = static_cast<int>(formula.instructions.size());
    for (int& operand : formula.instructions.emplace_back(instructions_[i]).operands)
      operand = moved[operand];
  }
  for (const int result : results) formula.results.push_back(moved[result]);
  return formula;
}

std::vector<bool> needed_for(const std::vector<Instruction>& instructions,
                             const std::vector<int>& targets,
                             const std::function<bool(const Instruction&)>& is_given) {
  std::vector<bool> is_needed(instructions.size());
  for (const int target : targets) is_needed.at(target) = true;
  for (std::size_t i = instructions.size(); i-- > 0;) {
    if (!is_needed[i] || (is_given && is_given(instructions[i]))) continue;
    for (const int operand : instructions[i].operands) is_needed[operand] = true;
  }
  return is_needed;
}

void validate(const Formula& formula, std::size_t inputs) {
  const auto all_below = [](const std::vector<int>& numbers, std::size_t end) {
    return std::ranges::all_of(numbers, [&](int i) { return i >= 0 && std::cmp_less(i, end); });
  };
  bool is_sound = all_below(formula.results, formula.instructions.size());
  for (std::size_t i = 0; i < formula.instructions.size(); ++i) {
    const Instruction& step = formula.instructions[i];
    const int arity = facts_of(step.opcode).arity;
    is_sound &= all_below(step.operands, i) && (arity < 0 || arity == std::ssize(step.operands));
    if (step.opcode == Opcode::input || step.opcode == Opcode::load) {
      is_sound &= step.integer >= 0 && std::cmp_less(step.integer, inputs);
    }
    if (step.opcode == Opcode::index || step.opcode == Opcode::checked)
      is_sound &= step.index.size() == 1;
  }
  if (const std::optional<Loops>& loops = formula.loops) {
    is_sound &= loops->destinations.size() == formula.results.size() &&
                all_below(loops->reduced, loops->extents.size());
  }
  if (!is_sound) fail("its formula is damaged");
}

}  // namespace opweld
