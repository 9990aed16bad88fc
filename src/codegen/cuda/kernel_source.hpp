// Assembling one pointwise kernel: its parameters, their arguments, and the formula's text.
#pragma once

#include "codegen/iteration.hpp"

namespace opweld {

/// In the text, tensor i of the iteration is the pointer `p<i>`, and `Index` is the type of
/// offsets.
class KernelSource {
 public:
  /// Offsets are 32 bits wide where they are sure to fit, unless the text must serve any size.
  KernelSource(Tactic& tactic, const Iteration& iteration, bool for_any_size = false);

  const Shape& shape() const { return shape_; }
  /// The inputs, then the outputs.
  const std::vector<Iteration::Tensor>& tensors() const { return tensors_; }
  bool is_input(std::size_t tensor) const { return tensor < inputs_; }
  std::string type(std::size_t tensor) const;

  /// A constant's digits, or else the name of a parameter that holds the number.
  std::string number(const Dim& dim);
  /// The name of a new parameter.
  std::string parameter(std::string_view type, Argument value);
  /// The most that a count can be, and its text. A multiple of a data-dependent extent is read on
  /// the device.
  std::pair<Dim, std::string> counted(const Dim& count);

  /// Statements that take `i<axis>` for each of `axes`, outermost first, out of the variable
  /// `rest`.
  std::string split_index(const std::vector<std::size_t>& axes, const Shape& extents);
  /// A tensor's pointer plus `i<axis>` strides along each of `axes`.
  std::string address(std::size_t tensor, const std::vector<std::size_t>& axes);

  /// Guards that whole vectors of `lanes` elements can be accessed `first` elements from the start
  /// of a tensor, and from there in steps along each of `axes`.
  void guard_vectors(std::size_t tensor, std::int64_t lanes, const Dim& first,
                     const std::vector<std::size_t>& axes);

  /// A statement that computes the formula, where `element` is a pattern with `{0}` for a tensor.
  std::string compute(std::string_view element) const;

  /// Adds the launch of a kernel with this body.
  void launch(const std::string& body, const Dim& blocks, int threads);

 private:
  std::string formula_function();

  Tactic& tactic_;
  Shape shape_;
  std::vector<Iteration::Tensor> tensors_;
  std::size_t inputs_;
  bool is_wide_;
  std::vector<std::string> parameters_;
  std::vector<Argument> arguments_;
  std::vector<std::pair<Dim, std::string>> numbers_;
};

}  // namespace opweld
