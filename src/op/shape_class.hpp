// The calls that one tuned schedule serves: the same types, ranks and order of strides, the same
// extents equal, and each extent within the same power of two.
#pragma once

#include "op/resolved.hpp"
#include "opweld/tensor.hpp"

namespace opweld {

class ShapeClass {
 public:
  /// Shape inputs, as the schema lists them, must be integer vectors on the host.
  ShapeClass(const Schema& schema, const std::vector<std::optional<Tensor>>& inputs);

  /// Equal for calls of one class.
  const std::string& key() const { return key_; }
  /// The class's symbolic inputs.
  std::vector<Operand> operands() const;
  /// This call's own inputs, with constant shapes.
  std::vector<Operand> exact_operands() const;
  /// Sets the symbols of `operands` to this call's values.
  void bind(Bindings& bindings) const;

 private:
  template <class Number>
  std::vector<Operand> describe(const Number& number) const;
  void add_number(std::int64_t value);

  const Schema& schema_;
  const std::vector<std::optional<Tensor>>& inputs_;
  std::vector<std::int64_t> numbers_;  ///< The distinct ones that become symbols.
  std::string key_;
};

/// The numbers in a tensor that is given for the shape input `name`.
Extents shape_numbers(const Tensor& tensor, const std::string& name);

}  // namespace opweld
