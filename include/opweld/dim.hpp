// Symbolic 64-bit integers, for shapes, grids and sizes.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace opweld {

struct DimNode;

/// Values for symbols, by name.
class Bindings {
 public:
  Bindings() = default;
  /// From pairs of a name and a value.
  Bindings(std::initializer_list<std::pair<std::string, std::int64_t>> values);

  /// Sets the value of a symbol. It allocates only for a new name.
  void set(std::string_view name, std::int64_t value);
  /// The value of `name`, if it has one.
  std::optional<std::int64_t> find(std::string_view name) const;
  /// Every name and value, in the order in which they were first set.
  const std::vector<std::pair<std::string, std::int64_t>>& values() const { return values_; }

 private:
  /// The slot that has this name, or the empty one where it would go.
  std::size_t slot_of(std::string_view name) const;

  std::vector<std::pair<std::string, std::int64_t>> values_;
  std::vector<int> slots_;  ///< A hash table of positions in `values_`, at most half full.
};

/// An immutable integer expression in a canonical form: a sum of products.
/// Overflow and division by zero throw, when it is built or when it is evaluated.
class Dim {
 public:
  /// A bound of this size means "unbounded".
  static constexpr std::int64_t unbounded = std::numeric_limits<std::int64_t>::max();

  Dim() = default;
  /// A constant.
  template <std::integral T>
  Dim(T constant) : constant_(static_cast<std::int64_t>(constant)) {
    if (std::is_unsigned_v<T> && constant_ < 0) refuse_overflow();
  }

  /// An unknown in `min..max` that is a multiple of `multiple_of`.
  static Dim symbol(std::string name, std::int64_t min = 0, std::int64_t max = unbounded,
                    std::int64_t multiple_of = 1);

  /// Whether it holds no symbol.
  bool is_constant() const { return node_ == nullptr; }
  /// The value of a constant; throws for anything else.
  std::int64_t value() const;
  /// No value is below this.
  std::int64_t min() const;
  /// No value is above this.
  std::int64_t max() const;
  /// Every value is a multiple of this (0 for the constant 0).
  std::int64_t divisor() const;

  /// Its value at these symbol values. Allocates nothing.
  std::int64_t evaluate(const Bindings& bindings) const;

  /// Equal for identical expressions, in every process.
  std::uint64_t hash() const;
  /// Bytes that `deserialize` reads back.
  std::string serialize() const;
  /// Throws if the bytes are damaged.
  static Dim deserialize(std::string_view bytes);

 private:
  friend struct DimNode;
  [[noreturn]] static void refuse_overflow();

  std::int64_t constant_ = 0;
  std::shared_ptr<const DimNode> node_;
};

/// A comparison of Dims, whose truth may depend on the symbols.
class Condition {
 public:
  /// Always true, or always false.
  template <std::same_as<bool> T>
  Condition(T truth) : indicator_(truth) {}
  /// True where `dim` is not 0.
  explicit Condition(const Dim& dim);

  /// Whether it holds for every value of the symbols.
  bool always() const { return indicator_.min() == 1; }
  /// Whether it holds for no value of the symbols.
  bool never() const { return indicator_.max() == 0; }
  /// Throws unless it holds always or never.
  explicit operator bool() const;
  /// Its truth at these symbol values.
  bool evaluate(const Bindings& bindings) const { return indicator_.evaluate(bindings) != 0; }
  /// 1 where it holds and 0 elsewhere.
  const Dim& indicator() const { return indicator_; }

 private:
  Dim indicator_;
};

/// The extents of a tensor.
using Shape = std::vector<Dim>;

/// Whether both have the same canonical form. `==` gives a Condition instead.
bool identical(const Dim& a, const Dim& b);
bool identical(const Shape& a, const Shape& b);

/// Arithmetic. `/` rounds down and `%` takes the divisor's sign, as in Python.
Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator*(const Dim& a, const Dim& b);
Dim operator/(const Dim& a, const Dim& b);
Dim operator%(const Dim& a, const Dim& b);
/// Division that rounds up.
Dim cdiv(const Dim& a, const Dim& b);
/// The smaller and the larger of two.
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
/// One of two values, by a condition. Only the chosen one is evaluated.
Dim select(const Condition& condition, const Dim& if_true, const Dim& if_false);
/// The product of the extents.
Dim volume(const Shape& shape);

/// Comparisons and logic.
Condition operator==(const Dim& a, const Dim& b);
Condition operator!=(const Dim& a, const Dim& b);
Condition operator<(const Dim& a, const Dim& b);
Condition operator<=(const Dim& a, const Dim& b);
Condition operator>(const Dim& a, const Dim& b);
Condition operator>=(const Dim& a, const Dim& b);
Condition operator==(const Shape& a, const Shape& b);
Condition operator!=(const Shape& a, const Shape& b);
Condition operator!(const Condition& a);
Condition operator&&(const Condition& a, const Condition& b);
Condition operator||(const Condition& a, const Condition& b);
Condition operator&&(const Condition& a, std::same_as<bool> auto b) { return a && Condition(b); }
Condition operator&&(std::same_as<bool> auto a, const Condition& b) { return Condition(a) && b; }
Condition operator||(const Condition& a, std::same_as<bool> auto b) { return a || Condition(b); }
Condition operator||(std::same_as<bool> auto a, const Condition& b) { return Condition(a) || b; }

/// As `cdiv(batch*seq, 256)`, `seq <= 512` and `[batch,384]`.
std::string to_string(const Dim& dim);
std::string to_string(const Condition& condition);
std::string to_string(const Shape& shape);

}  // namespace opweld

/// Lets a Dim be the key of a hash table.
template <>
struct std::hash<opweld::Dim> {
  std::size_t operator()(const opweld::Dim& dim) const { return dim.hash(); }
};

/// Containers compare Dims by form.
template <>
struct std::equal_to<opweld::Dim> {
  bool operator()(const opweld::Dim& a, const opweld::Dim& b) const { return identical(a, b); }
};
