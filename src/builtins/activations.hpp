// The activations that are operators of their own, and that a product can also absorb.
#pragma once

#include "codegen/cpu/interpreter.hpp"
#include "operator/onnx_form.hpp"
#include "opweld/pointwise.hpp"

namespace opweld {

struct Activation {
  std::string_view name;
  std::string_view doc;
  Scalar (*formula)(const Scalar&);
};

std::span<const Activation> activations();

/// The position in `activations()` of the attribute `activation`, or -1 for "none". Throws for any
/// other name.
int activation_index(const Arguments& arguments);

/// That activation, on the CPU.
class Activator {
 public:
  explicit Activator(const Arguments& arguments);
  void operator()(float* values, std::int64_t count) const;

 private:
  std::shared_ptr<const Interpreter> formula_;
};

/// That activation of a tensor.
std::string activated_in_onnx(OnnxForm& form, const std::string& tensor, DType dtype);

}  // namespace opweld
