// The operations on Dims, each of which leaves its result in canonical form.
#include <algorithm>
#include <iterator>
#include <numeric>

#include "core/dim/dim_node.hpp"
#include "core/integer.hpp"

namespace opweld {
namespace {

using Kind = DimNode::Kind;

constexpr std::size_t max_terms = 4096;

bool is_number(const Dim& dim, std::int64_t number) {
  return dim.is_constant() && dim.value() == number;
}

bool precedes(const Dim& a, const Dim& b) { return compare(a, b) < 0; }

const DimNode* as(const Dim& dim, Kind kind) {
  const DimNode* node = DimNode::of(dim);
  return node != nullptr && node->kind == kind ? node : nullptr;
}

Dim atom(Kind kind, std::vector<Dim> operands) {
  return DimNode::finish({.kind = kind, .operands = std::move(operands)});
}

// A coefficient times a monomial, which is an atom, a product of atoms, or 1.
struct Term {
  std::int64_t coefficient;
  Dim monomial;
};
using Terms = std::vector<Term>;

Terms terms_of(const Dim& dim) {
  if (dim.is_constant()) return {{dim.value(), 1}};
  const DimNode* sum = as(dim, Kind::sum);
  if (sum == nullptr) return {{1, dim}};
  Terms terms;
  for (std::size_t i = 0; i < sum->operands.size(); ++i) {
    terms.push_back({sum->coefficients[i], sum->operands[i]});
  }
  if (sum->constant != 0) terms.push_back({sum->constant, 1});
  return terms;
}

Dim sum_of(Terms terms) {
  std::sort(terms.begin(), terms.end(),
            [](const Term& a, const Term& b) { return precedes(a.monomial, b.monomial); });
  DimNode sum{.kind = Kind::sum};
  for (auto term = terms.begin(); term != terms.end();) {
    const Dim& monomial = term->monomial;
    std::int64_t coefficient = 0;
    for (; term != terms.end() && identical(term->monomial, monomial); ++term) {
      coefficient = checked_add(coefficient, term->coefficient);
    }
    if (monomial.is_constant()) {
      sum.constant = checked_add(sum.constant, checked_multiply(coefficient, monomial.value()));
    } else if (coefficient != 0) {
      sum.operands.push_back(monomial);
      sum.coefficients.push_back(coefficient);
    }
  }
  if (sum.operands.empty()) return sum.constant;
  const bool bare = sum.operands.size() == 1 && sum.coefficients[0] == 1 && sum.constant == 0;
  return bare ? sum.operands[0] : DimNode::finish(std::move(sum));
}

std::vector<Dim> factors_of(const Dim& monomial) {
  if (monomial.is_constant()) return {};
  const DimNode* product = as(monomial, Kind::product);
  return product != nullptr ? product->operands : std::vector<Dim>{monomial};
}

Dim product_of(std::vector<Dim> factors) {
  std::sort(factors.begin(), factors.end(), precedes);
  const auto repeats_indicator = [](const Dim& a, const Dim& b) {
    return a.min() == 0 && a.max() == 1 && identical(a, b);
  };
  factors.erase(std::unique(factors.begin(), factors.end(), repeats_indicator), factors.end());
  if (factors.size() < 2) return factors.empty() ? Dim(1) : factors[0];
  return atom(Kind::product, std::move(factors));
}

Dim product_of(const Dim& monomial, const Dim& other) {
  if (monomial.is_constant() || other.is_constant())
    return monomial.is_constant() ? other : monomial;
  std::vector<Dim> factors = factors_of(monomial);
  for (Dim& factor : factors_of(other)) factors.push_back(std::move(factor));
  return product_of(std::move(factors));
}

// dividend = quotient * divisor + rest, where the quotient takes each term that divides exactly.
struct Division {
  Dim quotient;
  Dim rest;
};

Division divide_terms(const Dim& dividend, const Dim& divisor) {
  if (identical(dividend, divisor)) return {1, 0};
  const Terms below = terms_of(divisor);
  if (below.size() != 1) return {0, dividend};
  const std::vector<Dim> needed = factors_of(below[0].monomial);
  Terms quotient;
  Terms rest;
  for (const Term& term : terms_of(dividend)) {
    const std::vector<Dim> held = factors_of(term.monomial);
    const std::int64_t whole = floor_divide(term.coefficient, below[0].coefficient);
    const std::int64_t left = floor_remainder(term.coefficient, below[0].coefficient);
    if (held.empty() && needed.empty()) {
      quotient.push_back({whole, 1});
      rest.push_back({left, 1});
    } else if (left == 0 &&
               std::includes(held.begin(), held.end(), needed.begin(), needed.end(), precedes)) {
      std::vector<Dim> kept;
      std::set_difference(held.begin(), held.end(), needed.begin(), needed.end(),
                          std::back_inserter(kept), precedes);
      quotient.push_back({whole, product_of(kept)});
    } else {
      rest.push_back(term);
    }
  }
  return {sum_of(quotient), sum_of(rest)};
}

// The greatest common divisor of `start` and the coefficients of the symbolic terms.
std::int64_t common_factor(const Dim& dim, std::int64_t start) {
  for (const Term& term : terms_of(dim)) {
    if (!term.monomial.is_constant()) start = std::gcd(start, Dim(term.coefficient).divisor());
  }
  return start;
}

// For a positive constant divisor that divides none of the dividend's coefficients.
Dim divide_by_constant(const Dim& dividend, std::int64_t divisor) {
  if (const std::int64_t common = common_factor(dividend, divisor); common > 1) {
    return divide_terms(dividend, common).quotient / (divisor / common);
  }
  // (x/a + k)/b is (x + k*a)/(a*b).
  const Terms terms = terms_of(dividend);
  const DimNode* inner = as(terms[0].monomial, Kind::floor_div);
  const Dim shift = dividend - terms[0].monomial;
  if (inner != nullptr && inner->operands[1].is_constant() && shift.is_constant()) {
    return (inner->operands[0] + shift * inner->operands[1]) / (inner->operands[1] * divisor);
  }
  return atom(Kind::floor_div, {dividend, divisor});
}

bool may_be_zero(const Dim& dim) { return dim.min() <= 0 && dim.max() >= 0; }

void refuse_zero(const Dim& dividend, const Dim& divisor) {
  if (identical(divisor, 0)) fail("division of {} by zero", dividend);
}

bool at_most(const Dim& a, const Dim& b) {
  if (a.max() <= b.min()) return true;
  return !a.is_constant() && !b.is_constant() && (a - b).max() <= 0;
}

Dim extreme(Kind kind, const Dim& a, const Dim& b) {
  if (at_most(a, b)) return kind == Kind::min ? a : b;
  if (at_most(b, a)) return kind == Kind::min ? b : a;
  return precedes(a, b) ? atom(kind, {a, b}) : atom(kind, {b, a});
}

// Both tests give their operand a positive first coefficient and no common factor, so that a
// comparison and its negation share an atom.
Dim is_negative(const Dim& dim) {
  if (dim.max() < 0 || dim.min() >= 0) return dim.max() < 0;
  if (terms_of(dim)[0].coefficient < 0) return 1 - is_negative(-dim - 1);
  const std::int64_t common = common_factor(dim, 0);
  return common > 1 ? is_negative(dim / common) : atom(Kind::is_negative, {dim});
}

Dim is_zero(const Dim& dim) {
  if (dim.is_constant() || !may_be_zero(dim)) return identical(dim, 0);
  if (dim.min() == 0 && dim.max() == 1) return 1 - dim;
  if (terms_of(dim)[0].coefficient < 0) return is_zero(-dim);
  const std::int64_t common = common_factor(dim, 0);
  if (common == 1) return atom(Kind::is_zero, {dim});
  const Division division = divide_terms(dim, common);
  return identical(division.rest, 0) ? is_zero(division.quotient) : Dim(0);
}

// `min` and `max` keep an indicator's interval at 0..1, which sums of products would lose.
Dim both(const Dim& a, const Dim& b) { return extreme(Kind::min, a, b); }

}  // namespace

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_add(a.value(), b.value());
  if (is_number(a, 0) || is_number(b, 0)) return a.is_constant() ? b : a;
  Terms terms = terms_of(a);
  for (Term& term : terms_of(b)) terms.push_back(std::move(term));
  return sum_of(std::move(terms));
}

Dim operator-(const Dim& a) { return a * -1; }

Dim operator-(const Dim& a, const Dim& b) {
  if (identical(a, b)) return 0;
  if (b.is_constant()) return a + -b;
  Terms terms = terms_of(a);
  for (Term& term : terms_of(b))
    terms.push_back({checked_multiply(term.coefficient, -1), std::move(term.monomial)});
  return sum_of(std::move(terms));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_multiply(a.value(), b.value());
  if (is_number(a, 0) || is_number(b, 0)) return 0;
  if (is_number(a, 1) || is_number(b, 1)) return a.is_constant() ? b : a;
  const Terms left = terms_of(a);
  const Terms right = terms_of(b);
  if (left.size() * right.size() > max_terms) {
    fail("a shape expression has over {} terms", max_terms);
  }
  Terms terms;
  for (const Term& x : left) {
    for (const Term& y : right) {
      terms.push_back(
          {checked_multiply(x.coefficient, y.coefficient), product_of(x.monomial, y.monomial)});
    }
  }
  return sum_of(std::move(terms));
}

Dim operator/(const Dim& a, const Dim& b) {
  refuse_zero(a, b);
  if (a.is_constant() && b.is_constant()) return floor_divide(a.value(), b.value());
  if (b.max() < 0) return -a / -b;
  // Cancelling a divisor that may be zero would hide a division by zero.
  if (may_be_zero(b)) return atom(Kind::floor_div, {a, b});
  const auto [quotient, rest] = divide_terms(a, b);
  if (!b.is_constant()) return quotient + atom(Kind::floor_div, {rest, b});
  return rest.is_constant() ? quotient : quotient + divide_by_constant(rest, b.value());
}

Dim cdiv(const Dim& a, const Dim& b) {
  refuse_zero(a, b);
  if (a.is_constant() && b.is_constant()) return ceil_divide(a.value(), b.value());
  if (b.max() < 0) return cdiv(-a, -b);
  if (b.is_constant()) return (a + (b - 1)) / b;
  if (may_be_zero(b)) return atom(Kind::ceil_div, {a, b});
  const auto [quotient, rest] = divide_terms(a, b);
  return quotient + atom(Kind::ceil_div, {rest, b});
}

Dim operator%(const Dim& a, const Dim& b) {
  refuse_zero(a, b);
  if (a.is_constant() && b.is_constant()) return floor_remainder(a.value(), b.value());
  if (may_be_zero(b)) return atom(Kind::mod, {a, b});
  const Dim rest = divide_terms(a, b).rest;
  if (identical(rest, 0) || (b.is_constant() && floor_remainder(rest.divisor(), b.value()) == 0)) {
    return 0;
  }
  if (const Dim quotient = rest / b; quotient.is_constant()) return rest - quotient * b;
  return atom(Kind::mod, {rest, b});
}

Dim min(const Dim& a, const Dim& b) { return extreme(Kind::min, a, b); }

Dim max(const Dim& a, const Dim& b) { return extreme(Kind::max, a, b); }

Dim select(const Condition& condition, const Dim& if_true, const Dim& if_false) {
  if (condition.always() || identical(if_true, if_false)) return if_true;
  if (condition.never()) return if_false;
  if (terms_of(condition.indicator())[0].coefficient < 0) {
    return atom(Kind::select, {1 - condition.indicator(), if_false, if_true});
  }
  return atom(Kind::select, {condition.indicator(), if_true, if_false});
}

Dim volume(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), Dim(1), std::multiplies<>());
}

Condition::Condition(const Dim& dim)
    : indicator_(dim.min() == 0 && dim.max() == 1 ? dim : 1 - is_zero(dim)) {}

Condition operator==(const Dim& a, const Dim& b) { return Condition(is_zero(a - b)); }
Condition operator!=(const Dim& a, const Dim& b) { return Condition(a - b); }
Condition operator<(const Dim& a, const Dim& b) {
  if (a.max() < b.min() || a.min() >= b.max()) return a.max() < b.min();
  return Condition(is_negative(a - b));
}
Condition operator>(const Dim& a, const Dim& b) { return b < a; }
Condition operator<=(const Dim& a, const Dim& b) { return !(b < a); }
Condition operator>=(const Dim& a, const Dim& b) { return !(a < b); }
Condition operator!(const Condition& a) { return Condition(1 - a.indicator()); }
Condition operator&&(const Condition& a, const Condition& b) {
  if (identical(a.indicator() + b.indicator(), 1)) return false;
  return Condition(both(a.indicator(), b.indicator()));
}
Condition operator||(const Condition& a, const Condition& b) { return !(!a && !b); }

Condition operator==(const Shape& a, const Shape& b) {
  if (a.size() != b.size()) return false;
  Condition equal = true;
  for (std::size_t i = 0; i < a.size(); ++i) equal = equal && a[i] == b[i];
  return equal;
}

Condition operator!=(const Shape& a, const Shape& b) { return !(a == b); }

Dim DimNode::rebuild(const std::vector<Dim>& new_operands) const {
  const auto operand = [&](std::size_t i) {
    if (i >= new_operands.size()) fail("a shape expression lacks an operand");
    return new_operands[i];
  };
  switch (kind) {
    case Kind::symbol: return Dim::symbol(name, min, max, divisor);
    case Kind::sum: {
      Terms terms{{constant, 1}};
      for (std::size_t i = 0; i < coefficients.size(); ++i) {
        for (Term& term : terms_of(operand(i) * coefficients[i])) terms.push_back(std::move(term));
      }
      return sum_of(std::move(terms));
    }
    case Kind::product: return volume(new_operands);
    case Kind::floor_div: return operand(0) / operand(1);
    case Kind::ceil_div: return cdiv(operand(0), operand(1));
    case Kind::mod: return operand(0) % operand(1);
    case Kind::min:
    case Kind::max: return extreme(kind, operand(0), operand(1));
    case Kind::is_negative: return is_negative(operand(0));
    case Kind::is_zero: return is_zero(operand(0));
    case Kind::select: return opweld::select(Condition(operand(0)), operand(1), operand(2));
  }
  throw InternalError("a Dim of an unknown kind");
}

}  // namespace opweld
