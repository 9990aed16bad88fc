#include "builtins/activations.hpp"

#include "codegen/onnx.hpp"
#include "codegen/scalar_node.hpp"
#include "core/text.hpp"

namespace opweld {

Scalar relu(const Scalar& x) { return max(x, 0); }

Activation activation_of(const Arguments& arguments) {
  const auto name = arguments.attr<std::string>("activation");
  if (name == "none") return [](const Scalar& x) { return x; };
  if (name == "relu") return relu;
  if (name == "gelu") return gelu;
  if (name == "gelu_tanh") return gelu_tanh;
  fail("{} is not an activation; use none, relu, gelu, gelu_tanh", name);
}

Epilogue activated_epilogue(Tactic& t, int column_axis) {
  return Epilogue(t, column_axis, activation_of(t));
}

std::string activated_in_onnx(OnnxForm& form, const std::string& tensor, DType dtype) {
  if (form.attr<std::string>("activation") == "none") return tensor;
  const Formula formula = to_formula({activation_of(form)(ScalarNode::input(0, dtype, true))});
  return formula_in_onnx(form, formula, {{tensor, dtype}}, {dtype})[0];
}

}  // namespace opweld
