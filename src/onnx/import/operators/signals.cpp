// Fourier transforms, and the windows and filters that go with them.
#include <numbers>

#include "onnx/import/operators/operators.hpp"

namespace opweld::importing {
namespace {

// A transform of up to this length is one GEMM with a constant matrix.
constexpr std::int64_t max_direct_length = 512;

struct Complex {
  Expr real;
  Expr imaginary;  ///< Omitted for a real signal.

  template <class Function>
  Complex map(const Function& function) const {
    return {function(real), imaginary ? function(imaginary) : Expr()};
  }

  template <class Multiply>
  Complex times(const Complex& other, const Multiply& multiply) const {
    const Complex own{multiply(real, other.real), multiply(real, other.imaginary)};
    if (!imaginary) return own;
    return {own.real - multiply(imaginary, other.imaginary),
            own.imaginary + multiply(imaginary, other.real)};
  }
};

// exp(sign * 2 pi i * row * column / length), for some rows and columns.
Complex roots_of_unity(const Op& op, const Shape& extents, const Dim& length, double sign,
                       DType dtype) {
  const Expr angles = op.writer.arange(length).cast(f64) * (sign * 2 * std::numbers::pi) / length;
  const Expr powers =
      op.writer.arange(extents[0]).unsqueeze(1) * op.writer.arange(extents[1]) % length;
  // The sine of pi stays a tiny number. Models take a phase as atan(imaginary / real), and the
  // highest frequency's real part does come to 0 at times.
  return Complex{angles.call("cos"), angles.call("sin")}.map(
      [&](const Expr& curve) { return curve.cast(dtype).gather(0, powers); });
}

// The first `bins` frequencies along the last axis. A long one is split as Cooley and Tukey do.
Complex transformed(const Op& op, const Complex& x, const Dim& bins, double sign) {
  const Dim length = x.real.dim(-1);
  const DType dtype = x.real.dtype();
  std::int64_t factor = length.is_constant() && length.value() > max_direct_length ? 64 : 1;
  while (factor > 1 && length.value() % factor != 0) --factor;
  if (factor == 1)
    return x.times(roots_of_unity(op, {length, bins}, length, sign, dtype),
                   [&](const Expr& a, const Expr& b) { return matmul(op, a, b); });

  const Dim rest = length / factor;
  const Dim lines = x.real.size() / length;
  const Complex inner = transformed(op, x.map([&](const Expr& part) {
    return part.reshape({lines, rest, factor}).move_axis(2, 1);
  }),
                                    rest, sign);
  const Complex turned = inner.times(roots_of_unity(op, {factor, rest}, length, sign, dtype),
                                     [](const Expr& a, const Expr& b) { return a * b; });
  const Complex outer = transformed(
      op, turned.map([](const Expr& part) { return part.move_axis(2, 1); }), factor, sign);
  return outer.map([&](const Expr& part) {
    return part.move_axis(2, 1).reshape(x.real.shape()).slice(-1, 0, bins);
  });
}

Complex parts_of(const Expr& x) {
  if (!identical(x.dim(-1), 1) && !identical(x.dim(-1), 2))
    fail("the last axis of {} must be 1 or 2", x);
  return {x.widened().at(-1, 0), identical(x.dim(-1), 2) ? x.widened().at(-1, 1) : Expr()};
}

Results fourier_transform(const Op& op) {
  const int axis =
      op[0].axis(op.optional(2) ? op.constant(2) : op.integer("axis", op.opset < 20 ? 1 : -2));
  const bool is_inverse = op.flag("inverse");
  const bool restores_half = is_inverse && op.flag("onesided");
  Complex x = parts_of(op[0]).map([&](const Expr& part) { return part.move_axis(axis, -1); });
  const Dim given = x.real.dim(-1);
  const Dim length = op.optional(1) ? op.extent(1) : restores_half ? 2 * (given - 1) : given;
  const Dim kept = restores_half ? min(length / 2 + 1, given) : given;
  x = x.map([&](const Expr& part) { return part.slice(-1, 0, kept).pad(-1, 0, length - kept, 0); });
  if (restores_half) {
    // A one-sided spectrum counts each frequency twice, except the zero and Nyquist frequencies.
    const Expr frequencies = op.writer.arange(length);
    x = x.map([&](const Expr& part) {
      return ((frequencies == 0) | (frequencies * 2 == length)).choose(part, part * 2);
    });
  }
  const Complex y = transformed(op, x, op.flag("onesided") && !is_inverse ? length / 2 + 1 : length,
                                is_inverse ? 1 : -1)
                        .map([&](const Expr& part) {
                          return (is_inverse ? part / length : part).move_axis(-1, axis);
                        });
  return (restores_half ? y.real.unsqueeze(-1) : stack({y.real, y.imaginary}, -1))
      .cast(op[0].dtype());
}

Results short_time_fourier_transform(const Op& op) {
  const Expr signal = op[0].rank() == 2 ? op[0].unsqueeze(2) : op[0];
  const Dim step = max(op.extent(1), 1);
  const Dim length = op.optional(2) ? op[2].dim(0) : op.optional(3) ? op.extent(3) : signal.dim(1);
  const auto frames_of = [&](const Expr& part) {
    const Expr frames =
        step.is_constant() && length.is_constant()
            ? part.call("unfold", {{"axis", 1}, {"size", length.value()}, {"step", step.value()}})
            : part.gather(1,
                          op.writer.arange((part.dim(1) - length) / step + 1).unsqueeze(1) * step +
                              op.writer.arange(length));
    return op.optional(2) ? frames * op[2] : frames;
  };
  const Complex y = transformed(op, parts_of(signal).map(frames_of),
                                op.flag("onesided", true) ? length / 2 + 1 : length, -1);
  return stack({y.real, y.imaginary}, -1).cast(op[0].dtype());
}

// a - b cos(t) + c cos(2 t)
Results cosine_window(const Op& op, double a, double b, double c = 0) {
  const Dim size = op.extent(0);
  const Expr angles = op.writer.arange(size).cast(f64) * (2 * std::numbers::pi) /
                      (op.flag("periodic", true) ? size : size - 1);
  return (angles.call("cos") * -b + (angles * 2).call("cos") * c + a)
      .cast(op.type("output_datatype", f32));
}

Results hamming_window(const Op& op) {
  return op.opset < 29 ? cosine_window(op, 25.0 / 46, 21.0 / 46)
                       : cosine_window(op, op.real("alpha", 0.54), op.real("beta", 0.46));
}

Results mel_weight_matrix(const Op& op) {
  const Dim filters = op.extent(0);
  const Dim length = op.extent(1);
  const auto mel = [&](std::size_t input) { return (op[input].cast(f64) / 700).call("log1p"); };
  const Expr hertz =
      (op.writer.arange(filters + 2).cast(f64) * (mel(4) - mel(3)) / (filters + 2) + mel(3))
          .call("expm1") *
      700;
  const Expr points = (hertz * (length + 1) / op[2].cast(f64)).call("floor");
  const Expr low = points.slice(0, 0, filters);
  const Expr centre = points.slice(0, 1, filters + 1);
  const Expr high = points.slice(0, 2, filters + 2);
  const Expr bins = op.writer.arange(length / 2 + 1).cast(f64).unsqueeze(1);
  const Expr slopes =
      (bins < centre).choose((bins - low) / (centre - low), (high - bins) / (high - centre));
  return (bins == centre)
      .choose(1, slopes.with("maximum", 0))
      .cast(op.type("output_datatype", f32));
}

}  // namespace

void add_signals(Translations& table) {
  constexpr const char* cost =
      "The time is quadratic in the length, if the length is dynamic or has only large prime "
      "factors";
  table.add("DFT", fourier_transform, cost);
  table.add("STFT", short_time_fourier_transform, cost);
  table.add("HannWindow", [](const Op& op) { return cosine_window(op, 0.5, 0.5); });
  table.add("HammingWindow", hamming_window);
  table.add("BlackmanWindow", [](const Op& op) { return cosine_window(op, 0.42, 0.5, 0.08); });
  table.add("MelWeightMatrix", mel_weight_matrix);
}

}  // namespace opweld::importing
