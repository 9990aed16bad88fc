// Formulas with indices, for operators that have other bodies too.
#pragma once

#include "codegen/formula_builder.hpp"
#include "operator/resolved.hpp"
#include "opweld/formula.hpp"

namespace opweld {

/// The formula that `describe` states for these outputs.
Formula indexed_formula(const Schema& schema, const Request& request,
                        const std::vector<Operand>& outputs,
                        const std::function<void(Indices&)>& describe);

}  // namespace opweld
