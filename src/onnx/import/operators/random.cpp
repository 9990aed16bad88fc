#include "onnx/import/operators/operators.hpp"

namespace opweld::importing {
namespace {

Expr noise(const Op& op, const Shape& shape, bool is_normal) {
  const std::vector<double> seed =
      op.has("seed") ? std::vector{op.real("seed", 0)} : std::vector<double>();
  const Expr key = op.writer.call("random_key", {}, {{"seed", seed}});
  return op.writer.call("random", {key, op.writer.shape(shape)},
                        {{"seed", seed}, {"normal", is_normal}});
}

Results random_tensor(const Op& op, bool is_normal) {
  const Expr model = op.optional(0);
  const Axes stated = op.integers("shape");
  const Expr unit =
      noise(op, model ? model.shape() : Shape(stated.begin(), stated.end()), is_normal);
  const Expr y = is_normal ? unit * op.real("scale", 1) + op.real("mean", 0)
                           : unit * (op.real("high", 1) - op.real("low", 0)) + op.real("low", 0);
  return y.cast(op.type("dtype", model ? model.dtype() : f32));
}

// A sample is the number of classes whose running share does not pass a uniform draw.
Results multinomial(const Op& op) {
  const Expr shares = softmax(op[0].cast(f64), 1).call("cumsum").unsqueeze(1);
  const Expr draws = noise(op, {op[0].dim(0), op.count("sample_size", 1), 1}, false).cast(f64);
  return (shares <= draws)
      .cast(i64)
      .sum({2})
      .with("minimum", op[0].dim(1) - 1)
      .cast(op.type("dtype", i32));
}

}  // namespace

void add_random(Translations& table) {
  constexpr const char* stream =
      "A seed makes the numbers repeatable, but they differ from other runtimes' numbers";
  for (const char* name : {"RandomNormal", "RandomNormalLike"})
    table.add(
        name, [](const Op& op) { return random_tensor(op, true); }, stream);
  for (const char* name : {"RandomUniform", "RandomUniformLike"})
    table.add(
        name, [](const Op& op) { return random_tensor(op, false); }, stream);
  table.add(
      "Bernoulli",
      [](const Op& op) {
        return (noise(op, op[0].shape(), false) < op[0].cast(f32))
            .cast(op.type("dtype", op[0].dtype()));
      },
      stream);
  table.add("Multinomial", multinomial, stream);
}

}  // namespace opweld::importing
