// Operators that are one scalar formula, applied to every element of broadcast inputs.
#pragma once

#include "opweld/declaration.hpp"

namespace opweld {

struct ScalarNode;

/// One element in a formula. Types promote as in PyTorch; f16, bf16 and fp8 compute in f32.
class Scalar {
 public:
  /// A literal. Like a Python number in PyTorch, it does not widen the other operand: an f16 times
  /// 0.5 is an f16.
  template <class T>
  requires std::is_arithmetic_v<T> Scalar(T value) : Scalar(literal(value)) {}

  /// The type that it has as an output.
  DType dtype() const;

 private:
  friend struct ScalarNode;
  explicit Scalar(std::shared_ptr<const ScalarNode> node) : node_(std::move(node)) {}
  static Scalar literal(const Attribute& value);

  std::shared_ptr<const ScalarNode> node_;
};

/// Arithmetic. `/` gives a float; `%` takes the divisor's sign. An integer divided by 0 gives 0.
Scalar operator+(const Scalar& a, const Scalar& b);
Scalar operator-(const Scalar& a, const Scalar& b);
Scalar operator-(const Scalar& a);
Scalar operator*(const Scalar& a, const Scalar& b);
Scalar operator/(const Scalar& a, const Scalar& b);
Scalar operator%(const Scalar& a, const Scalar& b);
/// Division that rounds down.
Scalar floor_divide(const Scalar& a, const Scalar& b);
/// The remainder with the sign of `a`, as in C.
Scalar fmod(const Scalar& a, const Scalar& b);
/// Integer division that rounds towards zero, as in C.
Scalar truncate_divide(const Scalar& a, const Scalar& b);
/// As in PyTorch.
Scalar pow(const Scalar& base, const Scalar& exponent);
Scalar abs(const Scalar& x);
Scalar floor(const Scalar& x);
Scalar ceil(const Scalar& x);
/// To the nearest whole number, and on a tie to the even one.
Scalar round(const Scalar& x);
/// The smaller, the larger, and `x` kept within two bounds. A NaN operand gives NaN.
Scalar min(const Scalar& a, const Scalar& b);
Scalar max(const Scalar& a, const Scalar& b);
Scalar clamp(const Scalar& x, const Scalar& low, const Scalar& high);

/// Comparisons, which give bools.
Scalar operator==(const Scalar& a, const Scalar& b);
Scalar operator!=(const Scalar& a, const Scalar& b);
Scalar operator<(const Scalar& a, const Scalar& b);
Scalar operator<=(const Scalar& a, const Scalar& b);
Scalar operator>(const Scalar& a, const Scalar& b);
Scalar operator>=(const Scalar& a, const Scalar& b);

/// Bit operations on integers, and logic on bools.
Scalar operator&(const Scalar& a, const Scalar& b);
Scalar operator|(const Scalar& a, const Scalar& b);
Scalar operator^(const Scalar& a, const Scalar& b);
Scalar operator~(const Scalar& a);
Scalar operator<<(const Scalar& a, const Scalar& b);
Scalar operator>>(const Scalar& a, const Scalar& b);

/// Functions that give a float: f32 for an integer or a bool.
Scalar exp(const Scalar& x);
Scalar log(const Scalar& x);
Scalar tanh(const Scalar& x);
Scalar erf(const Scalar& x);
Scalar sigmoid(const Scalar& x);
Scalar sqrt(const Scalar& x);
Scalar rsqrt(const Scalar& x);
Scalar sin(const Scalar& x);
Scalar cos(const Scalar& x);
Scalar tan(const Scalar& x);
Scalar asin(const Scalar& x);
Scalar acos(const Scalar& x);
Scalar atan(const Scalar& x);
Scalar sinh(const Scalar& x);
Scalar cosh(const Scalar& x);
Scalar asinh(const Scalar& x);
Scalar acosh(const Scalar& x);
Scalar atanh(const Scalar& x);
Scalar log1p(const Scalar& x);
Scalar expm1(const Scalar& x);
/// The Gaussian error linear unit, and its approximation by tanh.
Scalar gelu(const Scalar& x);
Scalar gelu_tanh(const Scalar& x);

/// `if_true` where `condition` is not zero, and `if_false` elsewhere.
Scalar where(const Scalar& condition, const Scalar& if_true, const Scalar& if_false);
/// Converts to a type. A float is rounded, and an integer that does not fit wraps.
Scalar cast(const Scalar& x, DType dtype);

/// What a formula reads.
class Elements {
 public:
  /// The element of an input, or the value of an attribute that is a number or a bool.
  Scalar operator[](std::string_view name) const;
  /// Every input and then every number attribute, in the declared order.
  std::vector<Scalar> all() const;
  /// Reads an attribute that the formula may branch on, such as a string. An int or a float cannot
  /// be read so, since it is passed to the kernel at run time.
  template <class T>
  T attr(std::string_view name) const {
    return fixed_attribute(name).as<T>();
  }

 private:
  friend struct Internals;
  explicit Elements(const Signature& signature) : signature_(signature) {}

  const Attribute& fixed_attribute(std::string_view name) const;

  const Signature& signature_;
};

/// How a result's type follows from the inputs', as in PyTorch.
enum class Promotion {
  standard,      ///< The type to which the inputs promote.
  int_to_float,  ///< The same, but f32 for an integer or a bool.
  always_bool,
  bool_to_long,  ///< The same, but i64 for a bool.
};

/// The type in which a rule computes on these inputs. Its result has that type too, unless it is
/// `always_bool`. Without a rule, each operation of a formula promotes its own operands.
DType promote(Promotion rule, const std::vector<Scalar>& inputs);

/// Gives a declaration its shapes and its CPU and CUDA tactics, from a formula with one result for
/// each output.
Declaration pointwise(Declaration declaration,
                      std::function<std::vector<Scalar>(const Elements&)> formula);

/// The same for a function with a parameter for each of `Elements::all()`:
///
///     [](Scalar a, Scalar b) { return a * sigmoid(b); }
template <class Result, class... Parameters>
requires(std::is_same_v<std::decay_t<Parameters>, Scalar>&&...) Declaration
    pointwise(Declaration declaration, Result (*formula)(Parameters...)) {
  return pointwise(declaration, [formula](const Elements& elements) {
    const std::vector<Scalar> all = elements.all();
    if (all.size() != sizeof...(Parameters)) {
      throw Error("its formula must take one Scalar for each input and number attribute");
    }
    return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      return std::vector<Scalar>{formula(all[Index]...)};
    }
    (std::index_sequence_for<Parameters...>());
  });
}

/// The same for a lambda that captures nothing.
template <class Lambda>
requires std::is_class_v<Lambda> &&(!std::is_invocable_v<Lambda, const Elements&>)Declaration
    pointwise(Declaration declaration, Lambda formula) {
  return pointwise(declaration, +formula);
}

}  // namespace opweld
