// The calls that one tuned schedule serves: the same types, ranks and order of strides; the same
// extents equal, each within the same power of two; the same ones, and addresses, multiples of 16.
#pragma once

#include <map>

#include "operator/resolved.hpp"
#include "opweld/tensor.hpp"

namespace opweld {

using Given = std::vector<std::optional<Tensor>>;

/// What a class knows of the alignment of addresses and extents.
inline constexpr std::int64_t class_multiple = 16;

class ShapeClass {
 public:
  /// Shape inputs, as the schema lists them, must be integer vectors on the host.
  ShapeClass(const Schema& schema, const Given& inputs, const Given& outputs);

  /// Equal for calls of one class.
  std::string take_key() { return std::move(key_); }

  /// Some of the distinct extents and strides that may differ within the class, by their order.
  using Fixed = std::map<std::size_t, std::int64_t>;
  Fixed all_fixed() const;
  bool has(const Fixed& fixed) const;

  /// The inputs, and then the outputs that were given, with a symbol for each number that is free.
  std::vector<Operand> operands(const Fixed& fixed) const;
  /// The same for this call alone, with constant shapes.
  std::vector<Operand> exact_operands() const { return operands(all_fixed()); }
  /// Sets the symbols of `operands` to this call's values.
  void bind(Bindings& bindings) const;

 private:
  Dim dim_of(std::int64_t value, const Fixed& fixed) const;
  void add_number(std::int64_t value);
  std::size_t size() const { return inputs_.size() + outputs_.size(); }
  const std::optional<Tensor>& tensor_at(std::size_t i) const {
    return i < inputs_.size() ? inputs_[i] : outputs_[i - inputs_.size()];
  }
  bool is_shape(std::size_t i) const;

  const Schema& schema_;
  const Given& inputs_;
  const Given& outputs_;
  std::vector<std::int64_t> numbers_;  ///< The distinct ones that become symbols.
  std::string key_;
};

/// The numbers in a tensor that is given for the shape input `name`.
Extents shape_numbers(const Tensor& tensor, const std::string& name);

}  // namespace opweld
