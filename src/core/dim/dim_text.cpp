// Dims as text and as bytes.
#include "core/dim/dim_node.hpp"
#include "core/text.hpp"
#include "core/wire.hpp"

namespace opweld {

constexpr DimNode::Kind last_enumerator(DimNode::Kind) { return DimNode::Kind::select; }

namespace {

using Kind = DimNode::Kind;

// An operand of `*`, `//` or `%`.
std::string grouped(const Dim& dim, bool product_is_bare = false) {
  const std::string text = to_string(dim);
  const DimNode* node = DimNode::of(dim);
  const bool bare = node == nullptr || node->kind == Kind::symbol || node->kind == Kind::min ||
                    node->kind == Kind::max || node->kind == Kind::select ||
                    (node->kind == Kind::product && product_is_bare) ||
                    (node->kind != Kind::sum && node->kind != Kind::product &&
                     text.starts_with("cdiv(") && text.ends_with(")"));
  return bare ? text : "(" + text + ")";
}

std::string sum_text(const DimNode& sum) {
  std::string text;
  const auto append = [&](std::int64_t number, const Dim* monomial) {
    if (number < 0 || !text.empty()) text += text.empty() ? "-" : number < 0 ? " - " : " + ";
    const std::string magnitude = std::to_string(number).substr(number < 0 ? 1 : 0);
    if (monomial == nullptr) {
      text += magnitude;
    } else {
      text += (magnitude == "1" ? "" : magnitude + "*") + grouped(*monomial, true);
    }
  };
  for (std::size_t i = 0; i < sum.operands.size(); ++i) {
    append(sum.coefficients[i], &sum.operands[i]);
  }
  if (sum.constant != 0) append(sum.constant, nullptr);
  return text;
}

// `difference OP 0`, with its negative terms and its constant moved to the right.
std::string comparison_text(const Dim& difference, std::string_view relation) {
  const DimNode* sum = DimNode::of(difference);
  if (sum->kind != Kind::sum) return formatted("{} {} 0", difference, relation);
  Dim left;
  for (std::size_t i = 0; i < sum->operands.size(); ++i) {
    if (sum->coefficients[i] > 0) left = left + sum->coefficients[i] * sum->operands[i];
  }
  return formatted("{} {} {}", left, relation, left - difference);
}

std::string quotient_text(const Dim& dividend, const Dim& divisor) {
  const DimNode* sum = DimNode::of(dividend);
  if (sum != nullptr && divisor.is_constant() && sum->constant == divisor.value() - 1) {
    return formatted("cdiv({}, {})", dividend - sum->constant, divisor);
  }
  return formatted("{} // {}", grouped(dividend), grouped(divisor));
}

// A Dim is stored as a tree of these. A constant is a sum of nothing.
struct Record {
  Kind kind = Kind::sum;
  std::int64_t constant = 0;
  std::vector<std::int64_t> numbers;  ///< Coefficients, or a symbol's min, max and divisor.
  std::string name;
  std::vector<Record> operands;

  static auto fields(auto& r) {
    return std::tie(r.kind, r.constant, r.numbers, r.name, r.operands);
  }
};

Record record_of(const Dim& dim) {
  const DimNode* node = DimNode::of(dim);
  if (node == nullptr) return {.constant = dim.value()};
  Record record{node->kind, node->constant, node->coefficients, node->name, {}};
  if (node->kind == Kind::symbol) record.numbers = {node->min, node->max, node->divisor};
  for (const Dim& operand : node->operands) record.operands.push_back(record_of(operand));
  return record;
}

Dim dim_of(const Record& record) {
  if (record.kind == Kind::symbol) {
    if (record.numbers.size() != 3) fail("a stored symbol has no range");
    return Dim::symbol(record.name, record.numbers[0], record.numbers[1], record.numbers[2]);
  }
  std::vector<Dim> operands;
  for (const Record& operand : record.operands) operands.push_back(dim_of(operand));
  return DimNode{.kind = record.kind, .coefficients = record.numbers, .constant = record.constant}
      .rebuild(operands);
}

}  // namespace

std::string to_string(const Dim& dim) {
  const DimNode* node = DimNode::of(dim);
  if (node == nullptr) return std::to_string(dim.value());
  const std::vector<Dim>& operands = node->operands;
  switch (node->kind) {
    case Kind::symbol: return node->name;
    case Kind::sum: return sum_text(*node);
    case Kind::product:
      return join(operands, "*", [](const Dim& factor) { return grouped(factor); });
    case Kind::floor_div: return quotient_text(operands[0], operands[1]);
    case Kind::ceil_div: return formatted("cdiv({})", join(operands));
    case Kind::mod: return formatted("{} % {}", grouped(operands[0]), grouped(operands[1]));
    case Kind::min: return formatted("min({})", join(operands));
    case Kind::max: return formatted("max({})", join(operands));
    case Kind::is_negative: return comparison_text(operands[0], "<");
    case Kind::is_zero: return comparison_text(operands[0], "==");
    case Kind::select: return formatted("select({})", join(operands));
  }
  throw InternalError("a Dim of an unknown kind");
}

std::string to_string(const Condition& condition) {
  const DimNode* node = DimNode::of(condition.indicator());
  if (node == nullptr) return condition.always() ? "true" : "false";
  if (node->kind == Kind::min) {
    return join(node->operands, " and ", [](const Dim& part) { return Condition(part); });
  }
  if (node->kind != Kind::sum) return to_string(condition.indicator());
  const Condition opposite = !condition;
  const DimNode* test = DimNode::of(opposite.indicator());
  if (test->kind == Kind::is_negative) return comparison_text(test->operands[0], ">=");
  if (test->kind == Kind::is_zero) return comparison_text(test->operands[0], "!=");
  if (test->kind == Kind::sum) return formatted("{} != 0", condition.indicator());
  return formatted("not ({})", opposite);
}

std::string to_string(const Shape& shape) { return "[" + join(shape, ",") + "]"; }

std::string Dim::serialize() const { return wire::encode(record_of(*this)); }

Dim Dim::deserialize(std::string_view bytes) { return dim_of(wire::decode<Record>(bytes)); }

}  // namespace opweld
