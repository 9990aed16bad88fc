// A Dim's facts: its interval, divisibility, identity and value.
#include <algorithm>
#include <array>
#include <numeric>

#include "core/dim/dim_node.hpp"
#include "core/integer.hpp"

namespace opweld {
namespace {

using Kind = DimNode::Kind;
__extension__ using Wide = __int128;

// Evaluation, printing and destruction recurse, so expressions are kept finite.
constexpr int max_depth = 150;
constexpr std::int64_t max_size = 100'000;
constexpr std::int64_t lowest = std::numeric_limits<std::int64_t>::min();

struct Interval {
  std::int64_t min;
  std::int64_t max;
};

Interval interval(const Dim& dim) { return {dim.min(), dim.max()}; }

std::int64_t saturate(Wide value) {
  if (value >= Dim::unbounded) return Dim::unbounded;
  return value <= -Dim::unbounded ? lowest : static_cast<std::int64_t>(value);
}

Interval hull(const std::array<Wide, 4>& values) {
  const auto [low, high] = std::minmax_element(values.begin(), values.end());
  // Saturation must widen: the largest value cannot be rounded down to "minus infinity".
  return {saturate(*low), std::max(saturate(*high), -Dim::unbounded)};
}

Interval add(Interval a, Interval b) {
  const Wide low = a.min == lowest || b.min == lowest ? lowest : Wide{a.min} + b.min;
  const bool open = a.max == Dim::unbounded || b.max == Dim::unbounded;
  const Wide high = open ? Dim::unbounded : Wide{a.max} + b.max;
  return hull({low, high, low, high});
}

Interval multiply(Interval a, Interval b) {
  return hull({Wide{a.min} * b.min, Wide{a.min} * b.max, Wide{a.max} * b.min, Wide{a.max} * b.max});
}

Interval divide(Interval a, Interval b, bool round_up) {
  if (b.min == 0) b.min = 1;
  if (b.max == 0) b.max = -1;
  if (b.min < 0 && b.max > 0) return multiply(a, {-1, 1});
  const auto quotient = [&](std::int64_t x, std::int64_t y) -> Wide {
    if (y == -1) return -Wide{x};
    return round_up ? ceil_divide(x, y) : floor_divide(x, y);
  };
  return hull({quotient(a.min, b.min), quotient(a.min, b.max), quotient(a.max, b.min),
               quotient(a.max, b.max)});
}

Interval remainder(Interval a, Interval b) {
  Interval result{b.min < 0 ? b.min + 1 : 0, b.max > 0 ? b.max - 1 : 0};
  if (a.min >= 0 && b.min >= 0) result.max = std::min(result.max, a.max);
  return result;
}

// The terms of a sum such as `2 * cdiv(n, 2) - n` vary together. With `(x - remainder) / c` for
// each `x // c`, they cancel, and only the remainders' ranges are left.
Interval without_quotients(const DimNode& sum, Interval known) {
  constexpr std::int64_t largest = 1 << 12;
  const auto divisor_of = [](const Dim& term) {
    const DimNode& node = *DimNode::of(term);
    return node.kind == Kind::floor_div && node.operands[1].is_constant() ? node.operands[1].value()
                                                                          : 1;
  };
  const auto [least, most] = std::ranges::minmax(sum.coefficients);
  if (sum.operands.size() < 2 || least < -largest || most > largest) return known;
  std::int64_t scale = 1;
  for (const Dim& term : sum.operands)
    scale = std::min(std::lcm(scale, std::min(divisor_of(term), largest)), largest);
  if (scale == 1 || scale == largest) return known;
  Dim whole;
  Interval rest{0, 0};
  for (std::size_t i = 0; i < sum.operands.size(); ++i) {
    const std::int64_t divisor = divisor_of(sum.operands[i]);
    const std::int64_t factor = sum.coefficients[i] * (scale / divisor);
    whole = whole +
            factor * (divisor > 1 ? DimNode::of(sum.operands[i])->operands[0] : sum.operands[i]);
    rest = add(rest, multiply({-factor, -factor}, {0, divisor - 1}));
  }
  if (!whole.is_constant()) return known;
  const Interval scaled = add(interval(whole), rest);
  const Interval found = add({ceil_divide(scaled.min, scale), floor_divide(scaled.max, scale)},
                             {sum.constant, sum.constant});
  return {std::max(known.min, found.min), std::min(known.max, found.max)};
}

Interval derive_interval(const DimNode& node) {
  const auto operand = [&](std::size_t i) { return interval(node.operands[i]); };
  switch (node.kind) {
    case Kind::symbol: return {node.min, node.max};
    case Kind::sum: {
      Interval total{node.constant, node.constant};
      for (std::size_t i = 0; i < node.operands.size(); ++i) {
        total = add(total, multiply(operand(i), {node.coefficients[i], node.coefficients[i]}));
      }
      return without_quotients(node, total);
    }
    case Kind::product: {
      Interval total{1, 1};
      for (const Dim& factor : node.operands) total = multiply(total, interval(factor));
      return total;
    }
    case Kind::floor_div:
    case Kind::ceil_div: return divide(operand(0), operand(1), node.kind == Kind::ceil_div);
    case Kind::mod: return remainder(operand(0), operand(1));
    case Kind::min:
      return {std::min(operand(0).min, operand(1).min), std::min(operand(0).max, operand(1).max)};
    case Kind::max:
      return {std::max(operand(0).min, operand(1).min), std::max(operand(0).max, operand(1).max)};
    case Kind::select:
      return {std::min(operand(1).min, operand(2).min), std::max(operand(1).max, operand(2).max)};
    default: return {0, 1};
  }
}

// A divisor of a*b, for divisors a and b.
std::int64_t product_divisor(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? std::max(a, b) : product;
}

std::int64_t derive_divisor(const DimNode& node) {
  const auto operand = [&](std::size_t i) { return node.operands[i].divisor(); };
  switch (node.kind) {
    case Kind::symbol: return node.divisor;
    case Kind::sum: {
      std::int64_t common = Dim(node.constant).divisor();
      for (std::size_t i = 0; i < node.operands.size(); ++i) {
        common = std::gcd(common, product_divisor(Dim(node.coefficients[i]).divisor(), operand(i)));
      }
      return common;
    }
    case Kind::product: {
      std::int64_t total = 1;
      for (const Dim& factor : node.operands) total = product_divisor(total, factor.divisor());
      return total;
    }
    case Kind::floor_div:
      return node.operands[1].is_constant() && operand(0) % operand(1) == 0
                 ? operand(0) / operand(1)
                 : 1;
    case Kind::mod:
    case Kind::min:
    case Kind::max: return std::gcd(operand(0), operand(1));
    case Kind::select: return std::gcd(operand(1), operand(2));
    default: return 1;
  }
}

std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15U;
  return hash ^ hash >> 29U;
}

std::uint64_t derive_hash(const DimNode& node) {
  std::uint64_t hash = mix(static_cast<std::uint64_t>(node.kind) + 1, Dim(node.constant).hash());
  for (const char letter : node.name) hash = mix(hash, static_cast<unsigned char>(letter));
  for (const Dim& operand : node.operands) hash = mix(hash, operand.hash());
  for (const Dim coefficient : node.coefficients) hash = mix(hash, coefficient.hash());
  return hash;
}

std::int64_t evaluate_node(const DimNode& node, const Bindings& bindings) {
  const auto operand = [&](std::size_t i) { return node.operands[i].evaluate(bindings); };
  switch (node.kind) {
    case Kind::symbol: {
      const auto value = bindings.find(node.name);
      if (!value) fail("{} has no value", node.name);
      if (*value < node.min || *value > node.max) {
        fail("{} is {}, outside its range {}..{}", node.name, *value, node.min, node.max);
      }
      if (node.divisor != 1 && *value % node.divisor != 0) {
        fail("{} is {}, which is not a multiple of {}", node.name, *value, node.divisor);
      }
      return *value;
    }
    case Kind::sum: {
      std::int64_t total = 0;
      for (std::size_t i = 0; i < node.operands.size(); ++i) {
        total = checked_add(total, checked_multiply(node.coefficients[i], operand(i)));
      }
      return checked_add(total, node.constant);
    }
    case Kind::product: {
      std::int64_t total = 1;
      for (const Dim& factor : node.operands) {
        total = checked_multiply(total, factor.evaluate(bindings));
      }
      return total;
    }
    case Kind::floor_div: return floor_divide(operand(0), operand(1));
    case Kind::ceil_div: return ceil_divide(operand(0), operand(1));
    case Kind::mod: return floor_remainder(operand(0), operand(1));
    case Kind::min: return std::min(operand(0), operand(1));
    case Kind::max: return std::max(operand(0), operand(1));
    case Kind::is_negative: return operand(0) < 0 ? 1 : 0;
    case Kind::is_zero: return operand(0) == 0 ? 1 : 0;
    case Kind::select: return operand(operand(0) != 0 ? 1 : 2);
  }
  throw InternalError("a Dim of an unknown kind");
}

template <class T>
int order(const T& a, const T& b) {
  return a < b ? -1 : b < a ? 1 : 0;
}

}  // namespace

Dim DimNode::finish(DimNode node) {
  for (const Dim& operand : node.operands) {
    if (operand.is_constant()) continue;
    node.depth = std::max(node.depth, operand.node_->depth + 1);
    node.size += operand.node_->size;
  }
  if (node.depth > max_depth || node.size > max_size) {
    fail("a shape expression is nested over {} deep or has over {} parts", max_depth, max_size);
  }
  const Interval range = derive_interval(node);
  if (range.min == range.max && range.max != Dim::unbounded) return range.min;
  node.min = range.min;
  node.max = range.max;
  node.divisor = derive_divisor(node);
  node.hash = derive_hash(node);
  Dim dim;
  dim.node_ = std::make_shared<const DimNode>(std::move(node));
  return dim;
}

Dim Dim::symbol(std::string name, std::int64_t min, std::int64_t max, std::int64_t multiple_of) {
  if (name.empty()) fail("a symbol needs a name");
  if (multiple_of < 1 || ceil_divide(min, multiple_of) > floor_divide(max, multiple_of)) {
    fail("{} has no possible value: it is in {}..{} and a multiple of {}", name, min, max,
         multiple_of);
  }
  return DimNode::finish({.name = std::move(name), .min = min, .max = max, .divisor = multiple_of});
}

void Dim::refuse_overflow() { fail("an unsigned value overflows a signed 64-bit Dim"); }

std::int64_t Dim::value() const {
  if (!is_constant()) fail("{} is not a constant", *this);
  return constant_;
}

std::int64_t Dim::min() const { return node_ ? node_->min : constant_; }

std::int64_t Dim::max() const { return node_ ? node_->max : constant_; }

std::int64_t Dim::divisor() const {
  if (node_) return node_->divisor;
  return constant_ == lowest ? -(lowest / 2) : std::abs(constant_);
}

std::int64_t Dim::evaluate(const Bindings& bindings) const {
  return node_ ? evaluate_node(*node_, bindings) : constant_;
}

std::uint64_t Dim::hash() const {
  return node_ ? node_->hash : mix(0, static_cast<std::uint64_t>(constant_));
}

Condition::operator bool() const {
  if (indicator_.is_constant()) return always();
  fail("whether {} is not known until the shapes are; use require(), select() or always()", *this);
}

int compare(const Dim& a, const Dim& b) {
  const DimNode* x = DimNode::of(a);
  const DimNode* y = DimNode::of(b);
  if (x == nullptr && y == nullptr) return order(a.value(), b.value());
  if (x == nullptr || y == nullptr) return x == nullptr ? 1 : -1;
  if (x == y) return 0;
  const auto head = [](const DimNode& node) {
    return std::tie(node.kind, node.name, node.constant, node.coefficients);
  };
  if (const int result = order(head(*x), head(*y))) return result;
  for (std::size_t i = 0; i < std::min(x->operands.size(), y->operands.size()); ++i) {
    if (const int result = compare(x->operands[i], y->operands[i])) return result;
  }
  return order(std::tuple(x->operands.size(), x->min, x->max, x->divisor),
               std::tuple(y->operands.size(), y->min, y->max, y->divisor));
}

bool identical(const Dim& a, const Dim& b) { return a.hash() == b.hash() && compare(a, b) == 0; }

bool identical(const Shape& a, const Shape& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), std::equal_to<Dim>());
}

Dim substitute(const Dim& dim, const std::function<Dim(const Dim&)>& replace) {
  const DimNode* node = DimNode::of(dim);
  if (node == nullptr) return dim;
  if (node->kind == Kind::symbol) return replace(dim);
  std::vector<Dim> operands;
  for (const Dim& operand : node->operands) operands.push_back(substitute(operand, replace));
  return node->rebuild(operands);
}

void for_each_symbol(const Dim& dim, const std::function<void(const Dim&)>& visit) {
  const DimNode* node = DimNode::of(dim);
  if (node == nullptr) return;
  if (node->kind == Kind::symbol) visit(dim);
  for (const Dim& operand : node->operands) for_each_symbol(operand, visit);
}

bool mentions(const Dim& dim, std::string_view name) {
  const DimNode* node = DimNode::of(dim);
  if (node == nullptr) return false;
  return node->name == name || std::any_of(node->operands.begin(), node->operands.end(),
                                           [&](const Dim& part) { return mentions(part, name); });
}

std::string_view symbol_name(const Dim& dim) {
  return dim.is_constant() ? std::string_view() : DimNode::of(dim)->name;
}

}  // namespace opweld
