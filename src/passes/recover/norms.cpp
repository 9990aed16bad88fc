// A layer norm or an RMS norm that is written out becomes the operator, first with a weight of
// ones. It then takes in the weight, the bias and the casts around it.
#include "graph/writer.hpp"
#include "passes/passes.hpp"
#include "passes/recover/reading.hpp"

namespace opweld {
namespace {

// Each of these gives the operand of what it names, or -1.
int under_mean(const Editor& editor, int value) {
  const GraphData::Node* mean = made_by(editor, value, "reduce_mean");
  if (mean == nullptr || !mean->attributes.at("keep_axes").as<bool>()) return -1;
  const auto axes = mean->attributes.at("axes").as<Axes>();
  return axes == Axes{-1} || axes == Axes{std::ssize(editor.operand(value).shape) - 1}
             ? mean->input("x")
             : -1;
}

int under_centring(const Editor& editor, int value) {
  const GraphData::Node* difference = made_by(editor, value, "subtract");
  return difference != nullptr &&
                 under_mean(editor, difference->input("b")) == difference->input("a")
             ? difference->input("a")
             : -1;
}

int under_power(const Editor& editor, int value, double exponent) {
  const std::optional<WithNumber> power = with_number(editor, value, "pow");
  if (power && power->number == exponent) return power->value;
  const GraphData::Node* node = made_by(editor, value,
                                        exponent == 2     ? "multiply"
                                        : exponent == 0.5 ? "sqrt"
                                                          : "rsqrt");
  return node != nullptr && node->inputs.front() == node->inputs.back() ? node->inputs[0] : -1;
}

int under_inverse_root(const Editor& editor, int value) {
  const GraphData::Node* quotient = made_by(editor, value, "divide");
  if (quotient == nullptr) return under_power(editor, value, -0.5);
  return lone_number(editor.value(quotient->input("a"))) == 1
             ? under_power(editor, quotient->input("b"), 0.5)
             : -1;
}

// An exporter may cast a value, or centre it, once for each of its readers.
bool is_same_value(const Editor& editor, int a, int b) {
  if (a < 0 || b < 0 || a == b) return a == b && a >= 0;
  const GraphData::Node* first = made_by(editor, a, "cast|subtract|reduce_mean");
  const GraphData::Node* second = editor.source(b);
  return first != nullptr && second != nullptr && first->definition == second->definition &&
         first->attributes == second->attributes &&
         std::ranges::equal(first->inputs, second->inputs,
                            [&](int x, int y) { return is_same_value(editor, x, y); });
}

Expr row_of_ones(const Expr& x) {
  return x.writer().constant(
      Tensor::of<float>({}, {1}).converted(x.dtype()).broadcast_to({x.dim(-1).value()}), "ones");
}

// For `numerator / sqrt(radicand)`.
Outcome as_norm(const Match& match, int numerator, int radicand) {
  Editor& editor = match.editor;
  const std::optional<WithNumber> variance = with_number(editor, radicand, "add");
  if (!variance) return {};
  int squared = under_power(editor, under_mean(editor, variance->value), 2);
  // T5 widens only what it squares.
  if (const GraphData::Node* widened = made_by(editor, squared, "cast");
      widened != nullptr && widened->input("x") == numerator &&
      editor.operand(squared).dtype == f32)
    squared = numerator;
  if (!is_same_value(editor, squared, numerator)) return {};
  const Operand rows = editor.operand(numerator);
  if (!rows.shape.back().is_constant() || rows.shape.back().value() == 0)
    return declined("its width is not a constant");
  if (!is_float(rows.dtype) || rows.dtype == f64 || size_of(rows.dtype) == 1)
    return declined(formatted("a norm does not take {}", rows.dtype));
  const int centred = under_centring(editor, numerator);
  Writer writer(editor, match.root);
  const Expr x =
      writer[centred >= 0 ? centred : numerator].cast(editor.operand(match.root.outputs[0]).dtype);
  return writer.replace_with(writer.call(centred >= 0 ? "layer_norm" : "rms_norm",
                                         {x, row_of_ones(x)}, {{"epsilon", variance->number}}));
}

Outcome norm_of_quotient(const Match& match) {
  return as_norm(match, match["a"], under_power(match.editor, match["b"], 0.5));
}
Outcome norm_of_product(const Match& match) {
  return as_norm(match, match["a"], under_inverse_root(match.editor, match["b"]));
}

Outcome take_into_norm(const Match& match, const char* role) {
  Writer writer(match.editor, match.root);
  GraphData::Node norm = match.node("norm");
  const Expr y = writer[match["norm"]];
  const Expr vector = writer[match["vector"]];
  const bool is_free = norm.input("bias") < 0 &&
                       (role == std::string_view("bias") || writer[norm.input("weight")].is_all(1));
  if (!is_free || vector.rank() == 0 || vector.rank() > y.rank() || vector.dtype() != y.dtype() ||
      !identical(vector.size(), y.dim(-1)) || !identical(vector.dim(-1), y.dim(-1)))
    return {};
  norm.input(role) = vector.flatten().id();
  match.editor.replace(match.root, std::move(norm));
  return fired();
}

// The operator computes in f32 whatever it is given.
Outcome drop_norm_casts(const Match& match) {
  Writer writer(match.editor, match.root);
  const GraphData::Node& norm = match.node("norm");
  const Expr x = writer[match["x"]];
  const bool is_narrow =
      (x.dtype() == f16 || x.dtype() == bf16) && x.dtype() == writer[match.root.outputs[0]].dtype();
  if (!is_narrow || norm.input("bias") >= 0 || norm.input("residual") >= 0 ||
      !writer[norm.input("weight")].is_all(1))
    return {};
  return writer.replace_with(
      writer.call_all(norm.definition, {x, row_of_ones(x)}, norm.attributes)[0]);
}

// ONNX files have a group norm as an instance norm between two reshapes. Those would tie its result
// to a channels-first layout.
Outcome ungroup_norm(const Match& match) {
  Writer writer(match.editor, match.root);
  const GraphData::Node& norm = match.node("norm");
  const Expr x = writer[match["x"]];
  const Expr grouped = writer[match["norm"]];
  if (x.rank() < 3 || !identical(x.shape(), writer[match.root.outputs[0]].shape()) ||
      !identical(x.dim(0), grouped.dim(0)) || grouped.dim(1).min() == 0 ||
      !identical(x.dim(1) % grouped.dim(1), 0))
    return {};
  const auto by_channel = [&](const char* name) {
    return writer[norm.input(name)].repeat(0, x.dim(1) / grouped.dim(1));
  };
  return writer.replace_with(
      writer.call("group_norm", {x, by_channel("weight"), by_channel("bias")}, norm.attributes));
}

}  // namespace

Rules norm_rules() {
  using namespace pattern;
  const Term norm = once(op("layer_norm|rms_norm").as("norm"));
  return {
      {"norm from a quotient", op("divide", {{"a", any("a")}, {"b", any("b")}}), norm_of_quotient},
      {"norm from a product", product(any("a"), any("b")), norm_of_product},
      {"weight into norm", product(norm, constant("vector")),
       [](const Match& match) { return take_into_norm(match, "weight"); }},
      {"bias into norm", sum(norm, constant("vector")),
       [](const Match& match) { return take_into_norm(match, "bias"); }},
      {"casts around a norm",
       op("cast",
          {{"x",
            once(op("layer_norm|rms_norm", {{"x", op("cast", {{"x", any("x")}})}}).as("norm"))}}),
       drop_norm_casts},
      {"group norm between reshapes",
       op("reshape",
          {{"x", once(op("group_norm", {{"x", op("reshape", {{"x", any("x")}})}}).as("norm"))}}),
       ungroup_norm}};
}

}  // namespace opweld
