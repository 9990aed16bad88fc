// The source of a kernel for an Iteration.
#pragma once

#include "codegen/cuda/kernel_source.hpp"
#include "codegen/cuda/strided_kernels.hpp"

namespace opweld {

/// In the text, tensor i of the iteration is the pointer `p<i>`.
class StridedSource : public KernelSource {
 public:
  /// With `any`, offsets have 64 bits. Otherwise they have 32 where they are sure to fit.
  enum class Sizes { these, any };
  StridedSource(const StridedFormula& map, const Iteration& iteration, Sizes sizes = Sizes::these);

  /// The inputs, then the outputs.
  const std::vector<Iteration::Tensor>& tensors() const { return tensors_; }
  bool is_input(std::size_t tensor) const { return tensor < inputs_; }
  std::string type(std::size_t tensor) const { return type_text(tensors_[tensor].dtype); }

  /// A tensor's pointer plus `i<axis>` strides along each of `axes`.
  std::string address(std::size_t tensor, const std::vector<std::size_t>& axes);

  /// Guards that whole vectors of `lanes` elements can be accessed `first` elements from the start
  /// of a tensor, and from there in steps along each of `axes`.
  void guard_vectors(std::size_t tensor, std::int64_t lanes, const Dim& first,
                     const std::vector<std::size_t>& axes);

  /// A statement that computes the formula, where `element` is a pattern with `{0}` for a tensor.
  std::string compute(std::string_view element) const;

  void launch(const std::string& body, const Dim& blocks, int threads);

 private:
  const StridedFormula& map_;
  std::vector<Iteration::Tensor> tensors_;
  std::size_t inputs_;
};

}  // namespace opweld
