// A GELU that is written out becomes the operator. It has too many spellings to list. So a
// multiplication counts as a GELU if it is a smooth function of one value, and equals GELU at every
// point that is tried.
#include <cmath>
#include <numbers>

#include "graph/writer.hpp"
#include "passes/passes.hpp"
#include "passes/recover/reading.hpp"

namespace opweld {
namespace {

// The nodes between a value and `x`, as a function of `x`.
struct Curve {
  const Editor& editor;
  int x;
  int nodes_left = 24;
  std::string_view gate;  ///< The built-in that it would be, by the function that it holds.

  // NaN if it is no such function.
  double at(int value, double input) {
    if (value == x) return input;
    const GraphData::Node* node =
        made_by(editor, value, "add|subtract|multiply|divide|pow|erf|tanh");
    if (node == nullptr || --nodes_left < 0) return lone_number(editor.value(value)).value_or(NAN);
    const double a = at(node->inputs[0], input);
    if (node->inputs.size() == 1) {
      gate = node->is("erf") ? "gelu" : "gelu_tanh";
      return node->is("erf") ? std::erf(a) : std::tanh(a);
    }
    const double b = at(node->inputs[1], input);
    if (node->is("pow")) return std::isnan(a) ? a : std::pow(a, b);
    if (node->is("add")) return a + b;
    if (node->is("subtract")) return a - b;
    return node->is("multiply") ? a * b : a / b;
  }
};

// An export rounds the constants of a GELU to its type.
double gelu_tolerance(DType dtype) {
  if (dtype == f64) return 1e-12;
  if (dtype == f32) return 5e-7;
  return dtype == f16 ? 1e-3 : 8e-3;
}

// The name of the built-in that `value` is of `x`; empty if there is none.
std::string_view gelu_between(const Editor& editor, int value, int x) {
  const Operand& input = editor.operand(x);
  if (input.dtype != editor.operand(value).dtype ||
      !identical(input.shape, editor.operand(value).shape))
    return "";
  const double tolerance = gelu_tolerance(input.dtype);
  std::string_view gate;
  for (const double point :
       {1.0, -1.0, 0.0, 0.1, -0.4, 0.6, 1.7, -1.9, 2.6, -3.2, 5.0, -7.0, 100.0, -100.0, 6e4}) {
    Curve curve{editor, x};
    const double found = curve.at(value, point);
    gate = curve.gate;
    const double cubic =
        std::numbers::sqrt2 * std::numbers::inv_sqrtpi * (point + 0.044715 * point * point * point);
    const double wanted =
        0.5 * point *
        (1 + (gate == "gelu" ? std::erf(point / std::numbers::sqrt2) : std::tanh(cubic)));
    if (!(std::abs(found - wanted) <= tolerance * std::abs(point))) return "";
  }
  return gate;
}

// `x` is among the factors of `factor`.
Outcome find_gelu(const Match& match, int factor, int depth) {
  Editor& editor = match.editor;
  const GraphData::Node* product = made_by(editor, factor, "multiply|divide");
  if (product == nullptr || depth == 0) return {};
  for (const int x : product->inputs) {
    if (const std::string_view builtin = gelu_between(editor, match.root.outputs[0], x);
        !builtin.empty()) {
      Writer writer(editor, match.root);
      return writer.replace_with(writer[x].call(builtin));
    }
    if (find_gelu(match, x, depth - 1).has_fired) return fired();
  }
  return {};
}

}  // namespace

Rules gelu_rules() {
  return {{"GELU", pattern::op("multiply|divide"),
           [](const Match& match) { return find_gelu(match, match.root.outputs[0], 2); }}};
}

}  // namespace opweld
