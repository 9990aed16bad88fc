// The tactics that a formula gets.
#pragma once

#include "operator/builders.hpp"

namespace opweld {

/// The whole of an operator's `shapes` function, given its formula and its results' types.
void describe_outputs(Signature& s, Formula formula, const std::vector<DType>& types);

/// The signature's formula, on operands that `arrange_operands` has arranged, and with any checks
/// for overflow.
Formula own_formula(Tactic& tactic);

/// Adds both of the following, for `own_formula`.
Declaration add_formula_tactics(Declaration declaration);

void add_cpu_tactics(const Declaration& declaration);
void add_cuda_tactics(const Declaration& declaration);

enum class Access {
  vectors,   ///< It adds the guards that this needs.
  elements,  ///< It suits any shape and address.
};

/// Adds the launch of a formula to a tactic whose operands are arranged.
void launch_formula(Tactic& tactic, const Formula& formula, Access access);

}  // namespace opweld
