// Writing nodes as expressions. It is how the importer and the rules spell what they add.
#pragma once

#include <variant>

#include "builtins/arrangement.hpp"
#include "graph/graph_data.hpp"

namespace opweld {

class Element;
class Writer;

/// A value of a graph. A default-constructed one stands for an omitted input. Negative axes count
/// from the end, and an operation that would change nothing adds no node.
class Expr {
 public:
  Expr() = default;
  Expr(Writer& writer, int id) : writer_(id < 0 ? nullptr : &writer), id_(id) {}

  explicit operator bool() const { return writer_ != nullptr; }
  /// Throws if it is omitted.
  Writer& writer() const;
  int id() const { return id_; }

  DType dtype() const { return value().operand.dtype; }
  Shape shape() const { return value().operand.shape; }
  int rank() const { return static_cast<int>(value().operand.shape.size()); }
  /// The position of an axis, which must be there.
  int axis(std::int64_t given) const;
  Dim dim(std::int64_t given) const { return value().operand.shape[axis(given)]; }
  Dim size() const { return volume(value().operand.shape); }

  bool is_constant() const { return value().is_constant(); }
  /// Its integers, if they follow from shapes and constants.
  std::optional<Shape> numbers() const;
  /// Throws unless it is a constant.
  std::vector<double> reals() const;
  /// Whether it is a constant that has only this element.
  bool is_all(double element) const;

  /// A built-in operator of this one input.
  Expr call(std::string_view builtin, const Attributes& attributes = {}) const;
  /// A pointwise one of two, which are broadcast.
  Expr with(std::string_view builtin, const Element& other) const;
  /// `if_true` where this is not 0.
  Expr choose(const Element& if_true, const Element& if_false) const;
  Expr clamp(const Element& low, const Element& high) const;
  Expr cast(DType to) const;
  /// As f32 if it is a smaller float.
  Expr widened() const;
  /// A u8 or a u64 less half its range, as the signed type of its size. Any other type stays.
  Expr as_signed() const;

  Expr reshape(const Shape& to) const;
  Expr flatten() const { return reshape({size()}); }
  /// With the extents `to` in place of `count` axes from `first`.
  Expr reshape_axes(int first, int count, const Shape& to) const;
  /// `at` is the new axis's place in the result.
  Expr unsqueeze(std::int64_t at) const;
  /// Of a tensor that holds only this axis of one with `whole` axes.
  Expr along(int at, int whole) const;
  Expr transpose(const Axes& order) const;
  Expr move_axis(std::int64_t from, std::int64_t to) const;
  Expr broadcast(const Shape& to) const;
  /// Broadcast to `whole`, but only along the axes whose extents are not constants.
  Expr fitted_to(const Shape& whole) const;
  Expr slice(std::int64_t along, const Dim& start, const Dim& stop, std::int64_t step = 1) const;
  /// One slice, without the axis. The index may be negative only if it is a constant.
  Expr at(std::int64_t along, const Dim& index) const;
  Expr flip(std::int64_t along) const;
  /// Each slice along an axis, `count` times in a row.
  Expr repeat(std::int64_t along, const Dim& count) const;
  /// A negative count removes elements.
  Expr pad(std::int64_t along, const Dim& before, const Dim& after, const Element& filling) const;
  /// Negative indices count from the end.
  Expr gather(std::int64_t along, const Expr& indices) const;

  /// By one of the `reduce_*` operators, in its own type. No axes leave it as it is.
  Expr reduce(std::string_view builtin, const Axes& axes, bool keeps_axes = false) const;
  Expr sum(const Axes& axes, bool keeps_axes = false) const {
    return reduce("reduce_sum", axes, keeps_axes);
  }
  Expr mean(const Axes& axes, bool keeps_axes = false) const {
    return reduce("reduce_mean", axes, keeps_axes);
  }
  /// The axes from `first` on.
  Axes axes_from(int first) const;

 private:
  const GraphData::Value& value() const;

  Writer* writer_ = nullptr;
  int id_ = -1;
};

/// An operand of a pointwise operation: a value, or a number that takes the other operand's type.
class Element {
 public:
  Element(const Expr& value) : held_(value) {}
  Element(const Dim& number) : held_(number) {}
  template <std::integral T>
  Element(T number) : held_(Dim(number)) {}
  template <std::floating_point T>
  Element(T number) : held_(static_cast<double>(number)) {}

  /// Null for a number.
  const Expr* value() const { return std::get_if<Expr>(&held_); }
  /// A number keeps the digits of an f32 beside a smaller float.
  Expr beside(const Expr& other) const;

 private:
  std::variant<Expr, Dim, double> held_;
};

inline Expr operator+(const Expr& a, const Element& b) { return a.with("add", b); }
inline Expr operator-(const Expr& a, const Element& b) { return a.with("subtract", b); }
inline Expr operator*(const Expr& a, const Element& b) { return a.with("multiply", b); }
/// Integers round down.
inline Expr operator/(const Expr& a, const Element& b) {
  return a.with(is_float(a.dtype()) ? "divide" : "floor_divide", b);
}
inline Expr operator%(const Expr& a, const Element& b) { return a.with("remainder", b); }
inline Expr operator-(const Expr& a) { return a.call("negate"); }
inline Expr operator==(const Expr& a, const Element& b) { return a.with("equal", b); }
inline Expr operator!=(const Expr& a, const Element& b) { return a.with("not_equal", b); }
inline Expr operator<(const Expr& a, const Element& b) { return a.with("less", b); }
inline Expr operator<=(const Expr& a, const Element& b) { return a.with("less_equal", b); }
inline Expr operator>(const Expr& a, const Element& b) { return b.beside(a) < a; }
inline Expr operator>=(const Expr& a, const Element& b) { return b.beside(a) <= a; }
inline Expr operator&(const Expr& a, const Element& b) { return a.with("bitwise_and", b); }
inline Expr operator|(const Expr& a, const Element& b) { return a.with("bitwise_or", b); }
inline Expr operator~(const Expr& a) { return a.call("bitwise_not"); }
inline Expr operator-(double a, const Expr& b) {
  return (Element(a).beside(b) - b).cast(b.dtype());
}
inline Expr operator/(double a, const Expr& b) {
  return (Element(a).beside(b) / b).cast(b.dtype());
}

/// One after another along an axis.
Expr concat(std::vector<Expr> parts, std::int64_t axis);
/// The same along a new axis.
Expr stack(std::vector<Expr> parts, std::int64_t axis);

/// As `f32[batch,384]`.
std::string to_string(const Expr& value);

}  // namespace opweld
