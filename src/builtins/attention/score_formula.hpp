// What an attention kernel does to each score, and which scores it hides.
#pragma once

#include "operator/resolved.hpp"

namespace opweld {

/// Its axes are the batch, the heads, the queries and the keys.
struct ScoreFormula {
  /// Its `input` is the scaled product of a query and a key. It loads the node's `operand`s.
  Formula formula{{{Opcode::input}}, {0}};
  /// Where this fails, the key is hidden from the query.
  Condition seen = true;
  std::vector<Constraint> constraints;  ///< Those of the nodes that it stands for.

  /// From the attribute `score`, which may be empty.
  static ScoreFormula read(const Attribute& attribute);
  Attribute attribute() const;

  /// Adds a bias of this shape, which its loads know by the number `tensor`.
  void add_bias(const Operand& bias, int tensor, const Shape& extents);
  bool modifies() const { return formula.instructions.size() > 1; }

  static auto fields(auto& s) { return std::tie(s.formula, s.seen, s.constraints); }
};

}  // namespace opweld
