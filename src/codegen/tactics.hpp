// The tactics that a formula gets.
#pragma once

#include "operator/formula.hpp"
#include "opweld/declaration.hpp"

namespace opweld {

/// The whole of a pointwise operator's `shapes` function, given its formula and its results' types.
void describe_outputs(Signature& s, Formula formula, const std::vector<DType>& types);

/// Adds both of the following.
Declaration add_formula_tactics(Declaration declaration);
void add_cpu_tactics(const Declaration& declaration);
void add_cuda_tactics(const Declaration& declaration);

/// Whether a pack should carry a pointwise operator's tactic. The rest are specialised to strides,
/// and are compiled when they are needed.
bool serves_any_shape(std::string_view tactic);

}  // namespace opweld
