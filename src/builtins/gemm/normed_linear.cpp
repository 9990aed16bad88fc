#include "builtins/gemm/normed_linear.hpp"

#include <cmath>

#include "builtins/arrangement.hpp"
#include "builtins/builtins.hpp"
#include "builtins/gemm/hopper_gemm.hpp"

namespace opweld {
namespace {

void normed_linear_shapes(Signature& s) {
  const TensorDesc x = s.input("x");
  const Shape shape = shape_with_residual(s);
  const bool measures = static_cast<bool>(s.input("norm_weight"));
  Shape moments = shape;
  moments.back() = 2 * (shape.back() / s.attr<int>("span"));
  s.output("y", x.dtype(), s.attr<bool>("keeps_y") ? shape : Shape{0});
  s.output("weighted", x.dtype(), measures ? shape : Shape{0});
  s.output("moments", f32, measures ? moments : Shape{0});
}

std::vector<float> row_of(const Call& call, const char* name, std::int64_t row = 0) {
  if (call.count(name) == 0) return {};
  const View& view = call.input(name);
  std::vector<float> values(view.dim(-1));
  const std::int64_t first = view.shape.size() > 1 ? row * view.dim(-1) : 0;
  convert_run({values.data(), f32}, {element_at(view, first), view.dtype}, view.dim(-1));
  return values;
}

void correct(std::vector<float>& values, const std::vector<float>& moments,
             const std::vector<float>& drift) {
  if (moments.empty()) return;
  double mean = 0;
  double square = 0;
  for (std::size_t i = 0; i < moments.size(); i += 2) {
    mean += 2.0 * moments[i] / static_cast<double>(moments.size());
    square += 2.0 * moments[i + 1] / static_cast<double>(moments.size());
  }
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<float>((values[i] - mean * drift[i]) / std::sqrt(square - mean * mean));
}

void measure(const Call& call, std::int64_t row, const std::vector<float>& y) {
  const std::vector<float> weight = row_of(call, "norm_weight");
  const auto shrink = call.attr<float>("shrink");
  const std::int64_t span = call.attr<int>("span");
  const View& weighted = call.output("weighted");
  for (std::int64_t first = 0; first < std::ssize(weight); first += span) {
    const std::int64_t start = row * std::ssize(y) + first;
    double sum = 0;
    double squares = 0;
    for (std::int64_t i = 0; i < span; ++i) {
      const double value = y[first + i] * shrink;
      sum += value;
      squares += value * value;
      weighted.set(start + i, y[first + i] * weight[first + i]);
    }
    float* pair = call.output("moments").as<float>() + start / span * 2;
    pair[0] = static_cast<float>(call.attr<bool>("centred") ? sum / span : 0);
    pair[1] = static_cast<float>(squares / span) + call.attr<float>("epsilon");
  }
}

// No engine runs this. It is what the kernel and the pass are tested by.
void normed_linear_reference(const Call& call, const Epilogue& epilogue) {
  const View& weight = call.input("weight");
  const std::int64_t columns = weight.dim(0);
  const std::int64_t depth = weight.dim(1);
  std::vector<float> converted;
  const Floats w = Floats(weight, 0, columns, depth, depth, converted).load();
  for_each_row(call, {call.input("x").size() / depth, columns}, [&](const Extents& at) {
    const std::int64_t row = at[0];
    std::vector<float> x = row_of(call, "x", row);
    std::vector<float> y(columns);
    multiply_plainly({1, columns, depth, true}, Floats({x.data()}, 0, 1, depth, depth, x), w,
                     Floats({y.data()}, 0, 1, columns, columns, y));
    correct(y, row_of(call, "x_moments", row), row_of(call, "x_drift"));
    std::vector<float> residual = row_of(call, "residual", row);
    correct(residual, row_of(call, "residual_moments", row), row_of(call, "residual_drift"));
    for (const std::vector<float>& addend : {residual, row_of(call, "bias")})
      std::transform(addend.begin(), addend.end(), y.begin(), y.begin(), std::plus<>());
    const std::int64_t stored = call.output("y").dim(-1);
    epilogue.store(call, row, 0, stored, y.data(), y.data() + stored);
    measure(call, row, y);
  });
}

void add_examples(const Declaration& op) {
  // Any such moments have a positive variance.
  const auto moments = [](const char* name, const Dim& rows, std::int64_t width) {
    return ExampleInput{name, {rows, 2 * width / short_span}, 0.2, 0.4};
  };
  for (const Dim& rows : {some("rows", 70), some("many", 17200, 17000)}) {
    const std::int64_t depth = rows.max() < 100 ? 768 : 64;
    const ExampleInput x{"x", {rows, depth}};
    const ExampleInput weight{"weight", {192, depth}, -0.1, 0.1};
    op.example({x, weight, {"bias", {192}}, moments("x_moments", rows, depth), {"x_drift", {192}}},
               {{"activation", "gelu"}})
        .example({x,
                  weight,
                  {"residual", {rows, 192}},
                  moments("residual_moments", rows, 192),
                  {"residual_drift", {192}},
                  {"norm_weight", {192}}},
                 {{"epsilon", 0.1},
                  {"shrink", 0.5},
                  {"keeps_y", depth == 64},
                  {"centred", depth != 64}});
  }
  const Dim few = some("rows", 70);
  op.example({{"x", {few, 64}},
              {"weight", {64, 64}, -0.1, 0.1},
              {"residual", {few, 64}},
              {"x_moments", {4}, 0.2, 0.4},
              {"x_drift", {64}},
              {"residual_moments", {4}, 0.2, 0.4},
              {"residual_drift", {64}}});
  for (const Dim& rows : {some("some", 3000, 2900), some("many", 8600, 8500)}) {
    op.example({{"x", {rows, 24}},
                {"weight", {384, 24}, -0.1, 0.1},
                {"residual", {rows, 384}},
                {"x_moments", {rows, 6}, 0.2, 0.4},
                {"x_drift", {384}},
                {"residual_moments", {rows, 4}, 0.2, 0.4},
                {"residual_drift", {384}},
                {"norm_weight", {384}}},
               {{"epsilon", 0.1}, {"span", 192}});
  }
}

}  // namespace

void declare_normed_linear(PackBuilder& pack) {
  const std::vector<DType> halves{f16, bf16};
  const Declaration op =
      pack.op("normed_linear").trait(internal_trait).trait(Trait::absorbs_epilogue);
  op.input("x", halves)
      .input("weight", halves)
      .optional_input("bias", halves)
      .optional_input("residual", halves)
      .optional_input("x_moments", {f32})
      .optional_input("x_drift", halves)
      .optional_input("residual_moments", {f32})
      .optional_input("residual_drift", halves)
      .optional_input("norm_weight", halves)
      .attr<std::string>("activation", "none")
      .attr<float>("epsilon", 0)
      .attr<bool>("centred", true)
      .attr<float>("shrink", 1)
      .attr<bool>("keeps_y", true)
      .attr<int>("span", short_span)
      .output("y")
      .output("weighted")
      .output("moments")
      .shapes(normed_linear_shapes)
      .cpu("reference", [](Tactic& t) {
        t.callback([epilogue = activated_epilogue(t)](const Call& call) {
          normed_linear_reference(call, epilogue);
        });
      });
  add_hopper_tactics(op, [](Tactic& t) {
    return HopperGemm{
        .epilogue = activated_epilogue(t), .residual = t.input("residual"), .is_normed = true};
  });
  add_examples(op);
}

}  // namespace opweld
