#include "builtins/activations.hpp"

#include <array>

#include "codegen/onnx.hpp"
#include "codegen/scalar_node.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

Scalar relu(const Scalar& x) { return max(x, 0); }

// device_parts.cuh numbers them in this order.
constexpr std::array<Activation, 3> absorbable{{
    {"relu", "max(x, 0).", relu},
    {"gelu", "The Gaussian error linear unit.", gelu},
    {"gelu_tanh", "GELU by its tanh approximation.", gelu_tanh},
}};

Formula formula_of(int activation, DType dtype) {
  return to_formula({absorbable.at(activation).formula(ScalarNode::input(0, dtype, true))});
}

}  // namespace

std::span<const Activation> activations() { return absorbable; }

int activation_index(const Arguments& arguments) {
  const auto name = arguments.attr<std::string>("activation");
  for (std::size_t i = 0; i < absorbable.size(); ++i) {
    if (absorbable[i].name == name) return static_cast<int>(i);
  }
  if (name == "none") return -1;
  fail("{} is not an activation; use none, {}", name, join(absorbable, ", ", &Activation::name));
}

Activator::Activator(const Arguments& arguments) {
  const int index = activation_index(arguments);
  if (index >= 0) formula_ = std::make_shared<const Interpreter>(formula_of(index, f32));
}

void Activator::operator()(float* values, std::int64_t count) const {
  const std::array<Run, 1> line{{{values, f32}}};
  if (formula_) formula_->run(line, line, count);
}

std::string activated_in_onnx(OnnxForm& form, const std::string& tensor, DType dtype) {
  const int index = activation_index(form);
  return index < 0 ? tensor
                   : formula_in_onnx(form, formula_of(index, dtype), {{tensor, dtype}}, {dtype})[0];
}

}  // namespace opweld
