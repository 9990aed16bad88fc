// Writing formulas, from instructions and from other formulas.
#pragma once

#include <functional>
#include <unordered_map>

#include "operator/formula.hpp"

namespace opweld {

/// Equal instructions are kept once.
class FormulaBuilder {
 public:
  int add(Instruction instruction);
  const Instruction& operator[](int value) const { return instructions_.at(value); }

  /// Gets an instruction, whose operands are this builder's, and returns the value that stands for
  /// it.
  using Translate = std::function<int(Instruction)>;

  /// Passes each instruction of a formula through `translate`, and returns the formula's results.
  std::vector<int> append(const Formula& formula, const Translate& translate);

  /// `value`, rounded as it would be if it were stored as `dtype` and read again.
  int rounded(int value, DType dtype);

  /// The formula of these results, without what they do not need.
  Formula finish(const std::vector<int>& results) const;

 private:
  std::vector<Instruction> instructions_;
  std::unordered_multimap<std::size_t, int> by_hash_;
};

/// For each instruction, whether one of `targets` needs it. Nothing is needed through an
/// instruction for which `is_given` holds.
std::vector<bool> needed_for(const std::vector<Instruction>& instructions,
                             const std::vector<int>& targets,
                             const std::function<bool(const Instruction&)>& is_given = {});

/// Throws if a formula that was read from a file or a pack refers to what is not there.
void validate(const Formula& formula, std::size_t inputs);

}  // namespace opweld
