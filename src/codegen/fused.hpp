// The operators that engines turn pointwise nodes into. Their formula is an attribute.
#pragma once

#include "operator/definition.hpp"

namespace opweld {

struct FusedFormula {
  Formula formula;           ///< It has no "scalar".
  std::vector<DType> types;  ///< Of its results.

  static auto fields(auto& f) { return std::tie(f.formula, f.types); }
};

/// `opweld::fused(*inputs, formula, origin)` with one output, then `fused2` with two, and so on.
/// `origin` names the user's operator that a node was, for globs to find it by.
const std::vector<DefinitionPointer>& fused_operators();

/// Whether one of those can stand for this operator.
bool is_fusible(const Schema& schema);

Attributes fused_attributes(const FusedFormula& fused);
FusedFormula read_fused(const Attribute& attribute);

}  // namespace opweld
