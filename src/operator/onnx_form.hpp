// What a built-in operator writes its standard ONNX form with. Tensors are known by their names.
#pragma once

#include "operator/builders.hpp"
#include "opweld/tensor.hpp"

namespace opweld {

class OnnxForm : public Arguments {
 public:
  OnnxForm(const Schema& schema, const Request& request, const Operand& output)
      : Arguments(schema, request, request.inputs), output_(output) {}
  virtual ~OnnxForm() = default;

  const Operand& output() const { return output_; }

  /// Whether the model's opset is this one or a later one.
  virtual bool has_opset(int version) const = 0;

  /// An input that is present.
  virtual std::string tensor(std::string_view input, std::size_t index = 0) = 0;
  /// Adds a node with one output, that means the same in opsets 19 and 22.
  virtual std::string node(std::string_view type, std::vector<std::string> inputs,
                           const Attributes& attributes = {}) = 0;
  /// The same for a node whose outputs are those of the operator. It returns the first.
  virtual std::string last_node(std::string_view type, std::vector<std::string> inputs,
                                const Attributes& attributes) = 0;
  virtual std::string cast(const std::string& tensor, DType to) = 0;
  /// An input in a type, which it may have already.
  std::string tensor_as(std::string_view name, DType dtype) {
    return input(name).dtype() == dtype ? tensor(name) : cast(tensor(name), dtype);
  }
  virtual std::string constant(const Tensor& tensor) = 0;
  std::string scalar(double value, DType dtype) {
    return constant(Tensor::of<double>({}, {value}).converted(dtype));
  }
  std::string zeros(std::int64_t count, DType dtype) {
    return constant(Tensor::of({count}, std::vector<float>(count)).converted(dtype));
  }
  /// 1 where an input is NaN, and else 0. Runtimes differ in whether a largest element is NaN.
  std::string nan_mask(std::string_view name) {
    return cast(node("IsNaN", {tensor_as(name, f32)}), f32);
  }
  /// A vector of i64.
  virtual std::string numbers(const Shape& values) = 0;

 private:
  const Operand& output_;
};

inline Declaration with_onnx(OnnxWriter write, const Declaration& declaration) {
  state_of(declaration).onnx_writer = write;
  return declaration;
}

}  // namespace opweld
