// Quantising, and the operators on integers.
#include "onnx/import/operators/operators.hpp"

namespace opweld::importing {
namespace {

// A scale or a zero point, in a shape that broadcasts to that of `x`.
Expr spread_over(const Op& op, const Expr& numbers, const Expr& x) {
  if (identical(numbers.size(), 1)) return numbers.reshape({});
  const int axis = x.axis(op.integer("axis", 1));
  if (op.integer("block_size", 0) == 0) return numbers.along(axis, x.rank());
  return numbers.repeat(axis, op.count("block_size")).slice(axis, 0, x.dim(axis));
}

// How far `as_signed` of a tensor with this zero point is above its true value, as i32.
Expr excess_of(const Expr& steps, const Expr& zero) {
  if (zero && zero.is_all(steps.dtype() == u8 ? 128 : 0)) return steps.writer().number(0, i32);
  const Expr own = zero ? zero.cast(i32) : steps.writer().number(0, i32);
  return steps.dtype() == u8 ? own - 128 : own;
}

Expr quantized(const Expr& steps, const Expr& zero, DType to, int bits = 0) {
  const double values = std::ldexp(1, bits > 0 ? bits : 8 * static_cast<int>(size_of(to)));
  const double lowest = to == u8 || to == u16 ? 0 : -values / 2;
  const Expr whole = steps.widened().call("round");
  return (zero ? whole + zero.cast(whole.dtype()) : whole)
      .clamp(lowest, lowest + values - 1)
      .cast(to);
}

Results quantize_linear(const Op& op) {
  const Expr x = is_float(op[0].dtype()) ? op[0] : op[0].cast(f32);
  const Expr scale = spread_over(op, op[1], x);
  const Expr zero = op.optional(2) ? spread_over(op, op[2], x) : Expr();
  const std::int64_t stated = op.integer("output_dtype", 0);
  const int bits = zero ? op.inputs[2].bits : packed_bits(stated);
  const DType to = zero       ? zero.dtype()
                   : bits > 0 ? unpacked_dtype(stated)
                              : op.type("output_dtype", u8);
  if (is_float(to) && !op.flag("saturate", true)) fail("opweld always saturates floats of 8 bits");
  const bool is_symmetric = bits == 0 && (!zero || op[2].is_all(0));
  if (is_symmetric && (to == i8 || to == f8e4m3) && scale.dtype() == f32 &&
      is_model_float(x.dtype()))
    return op.writer.call("quantize", {x, scale}, {{"to", to_string(to)}});
  const DType divided = op.type("precision", scale.dtype());
  const Expr steps = x.cast(divided) / scale.cast(divided);
  return is_float(to) ? Item(steps.cast(to)) : Item(quantized(steps, zero, to, bits), bits);
}

Results dequantize_linear(const Op& op) {
  const Expr x = op[0];
  const Expr scale = spread_over(op, op[1], x).widened();
  const Expr zero = op.optional(2) ? spread_over(op, op[2], x) : Expr();
  const DType to = op.type("output_dtype", op[1].dtype());
  const bool is_centred =
      op.optional(2) ? op[2].is_all(x.dtype() == u8 ? 128 : 0) : x.dtype() != u8;
  if (is_centred && (x.dtype() == i8 || x.dtype() == u8 || x.dtype() == f8e4m3))
    return op.writer.call("dequantize", {x.as_signed(), scale}, {{"to", to_string(to)}});
  return ((zero && !op[2].is_all(0) ? x.cast(f32) - zero.cast(f32) : x.cast(f32)) * scale).cast(to);
}

Exprs quantize_dynamically(const Expr& x) {
  const Axes all = x.axes_from(0);
  const Expr low = x.reduce("reduce_min", all).with("minimum", 0);
  const Expr range = x.reduce("reduce_max", all).with("maximum", 0) - low;
  const Expr scale = (range == 0).choose(1, range / 255);
  const Expr zero = quantized(-low / scale, {}, u8);
  return {quantized(x / scale, zero, u8), scale, zero};
}

// A number for each row of the left operand of a GEMM.
Expr by_rows(const Expr& numbers) {
  if (!numbers) return numbers;
  return identical(numbers.size(), 1) ? numbers.reshape({})
         : numbers.rank() == 1        ? numbers.unsqueeze(1)
                                      : numbers;
}

Results quantized_matmul(const Op& op) {
  const Expr sums = integer_matmul(op, op[0], op[2], op[3], op[5]);
  return quantized(
      sums.cast(f32) * (by_rows(op[1]).widened() * op[4].widened() / by_rows(op[6]).widened()),
      by_rows(op[7]), op[7].dtype());
}

Results quantized_convolution(const Op& op) {
  Expr sums = convolve_integers(op, op[0], op[2], op[3], op[5]);
  if (op.optional(8)) sums = sums + op[8].along(1, sums.rank());
  return quantized(
      sums.cast(f32) * (op[1].reshape({}) * op[4].along(1, sums.rank()) / op[6].reshape({})),
      op[7].reshape({}), op[7].dtype());
}

Expr with_bias(const Expr& y, const Expr& bias) { return bias ? y + bias : y; }

Results dynamic_quantize_matmul(const Op& op) {
  const Exprs a = quantize_dynamically(op[0]);
  return with_bias(integer_matmul(op, a[0], a[2], op[1], op.optional(3)).cast(f32) * (a[1] * op[2]),
                   op.optional(4));
}

Results matmul_integer_to_float(const Op& op) {
  const Expr sums = integer_matmul(op, op[0], op.optional(4), op[1], op.optional(5));
  return with_bias(
      (sums.cast(f32) * (by_rows(op[2]).widened() * op[3].widened())).cast(op[2].dtype()),
      op.optional(6));
}

Results matmul_of_few_bits(const Op& op) {
  if (op.optional(4)) fail("opweld does not take its g_idx");
  const std::int64_t bits = op.count("bits", 4);
  const Dim columns = op.count("N");
  const Dim depth = op.count("K");
  const Dim block = op.count("block_size");
  const Dim blocks = cdiv(depth, block);
  const auto codes_of = [&](const Expr& bytes, const Dim& count) {
    return unpack_bits(op.reshaped(bytes, {columns, -1}), bits).slice(1, 0, count);
  };
  const Expr stated = op.optional(3);
  const Expr zeros = !stated ? op.writer.number(1 << (std::min<std::int64_t>(bits, 8) - 1))
                             : (stated.dtype() == u8 ? codes_of(stated, blocks) : stated)
                                   .reshape({columns, blocks, 1});
  const Expr steps =
      codes_of(op[1], blocks * block).reshape({columns, blocks, block}).cast(f32) - zeros.cast(f32);
  const Expr weight = (steps * op[2].reshape({columns, blocks, 1}))
                          .cast(op[0].dtype())
                          .reshape({columns, blocks * block})
                          .slice(1, 0, depth);
  return op.writer.call("linear", {op.fitted(op[0], -1, depth), weight, op.optional(5)});
}

// How Pack and Unpack group their codes.
struct Packing {
  explicit Packing(const Op& op)
      : radix(op.has("bits") ? 1 << std::min<std::int64_t>(op.count("bits"), 8)
                             : op.count("radix")),
        size(op.has("bits") ? 1 : op.count("group_size")) {
    if (radix < 2) fail("its radix must be 2 or more");
    for (std::int64_t i = 0; i < size; ++i)
      powers.push_back(checked_multiply(powers.back(), radix));
    width = std::bit_width<std::uint64_t>(powers.back() - 1);
    powers.pop_back();
  }

  Expr place_values(Writer& writer) const { return writer.constant(Tensor::of({size}, powers)); }

  std::int64_t radix;
  std::int64_t size;
  std::vector<std::int64_t> powers{1};
  std::int64_t width = 0;  ///< Of a group, in bits.
};

// Makes `count` numbers of `to` bits of those of `from` bits along the last axis, lowest bit first.
Expr regrouped_bits(const Expr& numbers, std::int64_t from, std::int64_t to, const Dim& count) {
  Writer& writer = numbers.writer();
  const int last = numbers.rank() - 1;
  const Expr bits = (numbers.cast(i64).unsqueeze(-1).with("shift_right", writer.arange(from)) & 1)
                        .reshape_axes(last, 2, {numbers.dim(-1) * from});
  return bits.pad(-1, 0, count * to - bits.dim(-1), 0)
      .reshape_axes(last, 1, {count, to})
      .with("shift_left", writer.arange(to))
      .sum({-1});
}

Results pack(const Op& op) {
  const Packing packing(op);
  const DType word = op.type("output_type", u8);
  const Expr codes = op[0].move_axis(op.integer("axis", -1), -1).cast(i64);
  const Dim groups = cdiv(codes.dim(-1), packing.size);
  const Expr digits = codes.pad(-1, 0, groups * packing.size - codes.dim(-1), 0)
                          .reshape_axes(codes.rank() - 1, 1, {groups, packing.size});
  const Expr numbers = (digits * packing.place_values(op.writer)).sum({-1});
  return regrouped_bits(numbers, packing.width, 8 * size_of(word),
                        cdiv(groups * packing.width, 8 * size_of(word)))
      .cast(word)
      .move_axis(-1, op.integer("axis", -1));
}

Results unpack(const Op& op) {
  const Packing packing(op);
  const Dim count = op.extent(1);
  const Dim groups = cdiv(count, packing.size);
  const Expr numbers = regrouped_bits(op[0].move_axis(op.integer("axis", -1), -1),
                                      8 * size_of(op[0].dtype()), packing.width, groups);
  const Expr digits = numbers.unsqueeze(-1) / packing.place_values(op.writer) % packing.radix;
  return digits.reshape_axes(numbers.rank() - 1, 2, {groups * packing.size})
      .slice(-1, 0, count)
      .cast(u8)
      .move_axis(-1, op.integer("axis", -1));
}

}  // namespace

Expr unpack_bits(const Expr& bytes, std::int64_t bits) {
  if (8 % bits != 0) fail("codes of {} bits do not fill a byte", bits);
  const Expr shifts = (bytes.writer().arange(8 / bits) * bits).cast(u8);
  return (bytes.unsqueeze(-1).with("shift_right", shifts) & ((1 << bits) - 1))
      .reshape_axes(bytes.rank() - 1, 2, {bytes.dim(-1) * (8 / bits)});
}

// With a - p and b - q for the true values, the product is ab - q sum(a) - p sum(b - q).
Expr integer_matmul(const Op& op, const Expr& a, const Expr& a_zero, const Expr& b,
                    const Expr& b_zero) {
  if (!is_integer(a.dtype()) || !is_integer(b.dtype()))
    fail("its operands must be integers, but are {} and {}", a, b);
  const Expr p = excess_of(a, by_rows(a_zero));
  const Expr q = excess_of(b, b_zero);
  if (b.rank() != 2 || a.rank() < 2)
    return matmul(op, a.as_signed().cast(i32) - p, b.as_signed().cast(i32) - q);
  const Expr x = op.fitted(a.as_signed(), -1, b.dim(0));
  const Expr weight = b.as_signed().move_axis(1, 0);
  Expr y = op.writer.call("integer_linear", {x, weight});
  // A GEMM with ones sums each row without a wider copy.
  const Expr ones = op.writer.number(1, i8).broadcast({1, b.dim(0)});
  if (!q.is_all(0)) y = y - op.writer.call("integer_linear", {x, ones}) * q;
  if (p.is_all(0)) return y;
  const Expr sums = op.writer.call("integer_linear", {ones.flatten(), weight});
  return y - p * (sums - q * b.dim(0));
}

void add_quantization(Translations& table) {
  for (const std::string domain : {"", "com.microsoft::"}) {
    table.add(
        domain + "QuantizeLinear", quantize_linear,
        domain.empty() ? "Conversion to fp8 always saturates, so `saturate=0` is refused" : "");
    table.add(domain + "DequantizeLinear", dequantize_linear);
  }
  table.add("DynamicQuantizeLinear", [](const Op& op) { return quantize_dynamically(op[0]); });
  table.add("MatMulInteger", [](const Op& op) {
    return integer_matmul(op, op[0], op.optional(2), op[1], op.optional(3));
  });
  table.add("ConvInteger", [](const Op& op) {
    return convolve_integers(op, op[0], op.optional(2), op[1], op.optional(3));
  });
  table.add("QLinearMatMul", quantized_matmul, "The operands must be integers, not fp8");
  table.add("QLinearConv", quantized_convolution);
  table.add("Pack", pack);
  table.add("Unpack", unpack);
  table.add("com.microsoft::DynamicQuantizeMatMul", dynamic_quantize_matmul);
  table.add("com.microsoft::MatMulIntegerToFloat", matmul_integer_to_float);
  table.add("com.microsoft::MatMulNBits", matmul_of_few_bits,
            "The input `g_idx` is refused. A large weight is dequantised again in every run");
}

}  // namespace opweld::importing
