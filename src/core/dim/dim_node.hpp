// The inside of a Dim, for code that walks or rebuilds expressions.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "opweld/dim.hpp"

namespace opweld {

struct DimNode {
  /// The numbers are stored.
  enum class Kind : std::int32_t {
    symbol,
    sum,      ///< constant + coefficients . operands; no operand is a sum or a constant
    product,  ///< two or more sorted operands, none a sum, a product or a constant
    floor_div,
    ceil_div,  ///< only by a symbolic divisor; by a constant it is a floor_div
    mod,
    min,
    max,
    is_negative,
    is_zero,
    select,
  };

  Kind kind = Kind::symbol;
  std::vector<Dim> operands;
  std::vector<std::int64_t> coefficients;
  std::int64_t constant = 0;
  std::string name;

  // Given for a symbol, and derived by `finish` for the rest.
  std::int64_t min = 0;
  std::int64_t max = 0;
  std::int64_t divisor = 1;
  std::uint64_t hash = 0;
  std::int64_t size = 1;  ///< Nodes that an evaluation visits.
  int depth = 1;

  /// Null for a constant.
  static const DimNode* of(const Dim& dim) { return dim.node_.get(); }
  /// Derives the facts of a node in canonical form. One with a single value becomes a constant.
  static Dim finish(DimNode node);

  /// The same operation on other operands, simplified.
  Dim rebuild(const std::vector<Dim>& new_operands) const;
};

/// A total order on canonical forms: negative, zero or positive.
int compare(const Dim& a, const Dim& b);

/// Replaces each symbol by what `replace` gives for it.
Dim substitute(const Dim& dim, const std::function<Dim(const Dim& symbol)>& replace);

void for_each_symbol(const Dim& dim, const std::function<void(const Dim& symbol)>& visit);

/// Whether the symbol called `name` occurs in `dim`.
bool mentions(const Dim& dim, std::string_view name);

/// The name of a Dim that is one symbol; otherwise empty.
std::string_view symbol_name(const Dim& dim);

}  // namespace opweld
