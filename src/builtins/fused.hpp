// `opweld::fused`, the operator that an engine makes of formulas that it has joined.
#pragma once

#include "operator/resolved.hpp"

namespace opweld {

/// Its attribute `formula`. Its other attribute, `origin`, names the user's operator that a node
/// was, for globs to find it by.
struct FusedFormula {
  Formula formula;                      ///< It has no `scalar`.
  std::vector<DType> types;             ///< Of its results.
  std::vector<Constraint> constraints;  ///< Those of the nodes that it stands for.

  static FusedFormula read(const Attribute& attribute);
  Attributes attributes() const;

  static auto fields(auto& f) { return std::tie(f.formula, f.types, f.constraints); }
};

}  // namespace opweld
