// The first stage of a declaration: from the inputs' types and shapes to the outputs'.
#pragma once

#include "opweld/attribute.hpp"
#include "opweld/dim.hpp"
#include "opweld/view.hpp"

namespace opweld {

struct Operand;
struct Request;
struct Schema;
struct SignatureState;

/// What a declaration knows of one tensor. It is valid until the function that got it returns.
class TensorDesc {
 public:
  /// False for an omitted optional input, which a kernel gets as a null pointer.
  explicit operator bool() const;
  /// Its element type, shape and number of axes.
  DType dtype() const;
  const Shape& shape() const;
  int rank() const { return static_cast<int>(shape().size()); }
  /// The extent of an axis; negative axes count from the end.
  Dim dim(int axis) const;
  /// The number of elements.
  Dim size() const { return volume(shape()); }
  /// The numbers in a shape input.
  const Shape& values() const;

  /// The quantisation scale: an int8 element stands for itself times this.
  double scale() const;

  /// Its strides in elements, and its layout. Only a tactic may ask for these, `aligned` or
  /// `is_constant`.
  const Shape& strides() const;
  Dim stride(int axis) const;
  Layout layout() const;
  /// Whether the first element's address is a multiple of `bytes`, a power of two up to 256.
  Condition aligned(std::int64_t bytes) const;
  /// Whether it is a weight or a constant of an engine, which no kernel writes.
  bool is_constant() const;

 private:
  friend class Argument;
  friend struct Internals;
  TensorDesc(const Operand& operand, int position) : operand_(&operand), position_(position) {}

  const Operand& operand() const;

  const Operand* operand_;
  int position_;
};

/// An operator's inputs and attributes, as its `shapes` function and its tactics see them. An
/// unknown name is an error.
class Arguments {
 public:
  /// How many tensors were given for an input: 0 or 1 if optional, any number if variadic.
  std::size_t count(std::string_view input) const;
  /// An input. `index` picks among the tensors of a variadic one.
  TensorDesc input(std::string_view name, std::size_t index = 0) const;

  /// An attribute, as it is or converted to `T`.
  const Attribute& attr(std::string_view name) const;
  template <class T>
  T attr(std::string_view name) const {
    return attr(name).as<T>();
  }

 protected:
  Arguments(const Schema& schema, const Request& request, const std::vector<Operand>& operands)
      : schema_(schema), request_(request), operands_(operands) {}

  const Schema& schema_;
  const Request& request_;
  const std::vector<Operand>& operands_;
};

/// What a declaration's `shapes` function fills in.
class Signature : public Arguments {
 public:
  /// A rule for the inputs. If it cannot hold, this throws at once; if it depends on the shapes, it
  /// is checked for each run. The error adds the operator's name and the inputs' shapes.
  void require(const Condition& condition, std::string message);

  /// Gives a declared output its type and shape and, for int8, its quantisation scale.
  void output(std::string_view name, DType dtype, Shape shape, double scale = 1);
  /// Makes a declared output an i64 vector of these numbers. No body has to write it.
  void shape_output(std::string_view name, Shape values);
  /// Makes a declared output a scalar in `0..upper` that the body writes, and returns it as an
  /// extent for other outputs. Memory is reserved for `upper`, and later operators are tuned for
  /// `typical`.
  Dim size_output(std::string_view name, const Dim& upper, const Dim& typical, DType dtype = i64);

 private:
  friend struct Internals;
  explicit Signature(SignatureState& state);

  SignatureState& state_;
};

}  // namespace opweld
