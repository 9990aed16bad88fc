#include "codegen/cpu/simd/loop_table.hpp"
#include "core/convert.hpp"
#include "device/batch.hpp"

namespace opweld {
namespace {

template <Batch (*Function)(const Batch&)>
__attribute__((flatten)) void batch_loop(void* result, const void* const* operands,
                                         std::int64_t count) {
  const auto* x = static_cast<const float*>(operands[0]);
  for (std::int64_t i = 0; i < count; i += lanes) {
    store(static_cast<float*>(result) + i, count - i, Function(load(x + i, count - i)));
  }
}

// xsimd's own gives 0 in place of a subnormal number, and infinity a little early.
Batch batch_exp(const Batch& x) {
  const auto is_extreme = xsimd::abs(x) > Batch(87);
  const Batch power = xsimd::exp(xsimd::select(is_extreme, x * 0.5F, x));
  return power * xsimd::select(is_extreme, power, Batch(1));
}
Batch batch_log(const Batch& x) { return xsimd::log(x); }
Batch batch_tanh(const Batch& x) { return xsimd::tanh(x); }
Batch batch_erf(const Batch& x) { return xsimd::erf(x); }
Batch batch_sin(const Batch& x) { return xsimd::sin(x); }
Batch batch_cos(const Batch& x) { return xsimd::cos(x); }
Batch batch_sigmoid(const Batch& x) { return Batch(1) / (Batch(1) + xsimd::exp(-x)); }

// The polynomial is a minimax fit of log(erfc(t / sqrt(2))) / t up to 6, where the tail is 1e-9.
Batch batch_gelu(const Batch& x) {
  const Batch t = xsimd::abs(x);
  const Batch slope =
      polynomial(t, {1.21803372e-07F, -3.0037484e-06F, 2.92924421e-05F, -0.000123427872F,
                     -0.000123004041F, 0.0049390477F, -0.0364169176F, -0.318290377F, -0.79788609F});
  const Batch tail = xsimd::select(t > Batch(6), Batch(0), 0.5F * decay(t * slope));
  return x * xsimd::select(x < Batch(0), tail, 1.0F - tail);
}
Batch batch_gelu_tanh(const Batch& x) {
  return x * 0.5F * (1.0F + xsimd::tanh(0.79788456F * (x + 0.044715F * x * x * x)));
}

template <class To, class From>
__attribute__((flatten)) void cast_loop(void* result, const void* const* operands,
                                        std::int64_t count) {
  const auto* from = static_cast<const Stored<From>*>(operands[0]);
  auto* to = static_cast<Stored<To>*>(result);
  if constexpr (std::is_same_v<From, float> && IsAmong<To>::integers) {
    // Vectors convert only what fits in 32 bits.
    int is_large = 0;
    for (std::int64_t i = 0; i < count; ++i) is_large |= !(__builtin_fabsf(from[i]) < 0x1p31F);
    if (is_large != 0)
      return convert_run({result, dtype_of<To>()}, {const_cast<From*>(from), f32}, count);
    for (std::int64_t i = 0; i < count; ++i)
      to[i] = static_cast<To>(static_cast<std::int32_t>(from[i]));
  } else {
    for (std::int64_t i = 0; i < count; ++i)
      to[i] = convert_element<To>(static_cast<From>(from[i]));
  }
}

template <class From, class... To>
Loop find_cast_from(DType to, DType from) {
  Loop found = nullptr;
  ((found = to == dtype_of<To>() && from == dtype_of<From>() ? cast_loop<To, From> : found), ...);
  return found;
}

template <class... T>
Loop find_cast_among(DType to, DType from) {
  Loop found = nullptr;
  ((found = found != nullptr ? found : find_cast_from<T, T...>(to, from)), ...);
  return found;
}

Loop find_f32_loop(Opcode opcode) {
  if (opcode == Opcode::exponential) return batch_loop<batch_exp>;
  if (opcode == Opcode::logarithm) return batch_loop<batch_log>;
  if (opcode == Opcode::hyperbolic_tangent) return batch_loop<batch_tanh>;
  if (opcode == Opcode::error_function) return batch_loop<batch_erf>;
  if (opcode == Opcode::sine) return batch_loop<batch_sin>;
  if (opcode == Opcode::cosine) return batch_loop<batch_cos>;
  if (opcode == Opcode::sigmoid) return batch_loop<batch_sigmoid>;
  if (opcode == Opcode::gelu) return batch_loop<batch_gelu>;
  if (opcode == Opcode::gelu_tanh) return batch_loop<batch_gelu_tanh>;
  return find_plain_loop<float>(opcode);
}

}  // namespace

template <>
Loop find_vector_cast<compiled_width>(DType to, DType from) {
  if (to == i16 && from == i8) return cast_loop<std::int16_t, std::int8_t>;
  if (to == f32 && from == f64) return cast_loop<float, double>;
  if (to == f32 && from == f16) return cast_loop<float, Half>;
  if (to == f32 && from == bf16) return cast_loop<float, BFloat16>;
  if (to == f64 && from == f32) return cast_loop<double, float>;
  if (to == f16 && from == f32) return cast_loop<Half, float>;
  if (to == bf16 && from == f32) return cast_loop<BFloat16, float>;
  return find_cast_among<float, bool, std::int8_t, std::uint8_t, std::int32_t, std::int64_t>(to,
                                                                                             from);
}

template <>
Loop find_vector_loop<compiled_width>(Opcode opcode, DType dtype) {
  return with_type(dtype, [&]<class T>(T) -> Loop {
    if constexpr (std::is_same_v<T, float>) {
      return find_f32_loop(opcode);
    } else if constexpr (std::is_arithmetic_v<T>) {
      return find_plain_loop<T>(opcode);
    } else {
      return nullptr;
    }
  });
}

template <>
void fill_words<compiled_width>(void* to, std::uint64_t word, std::int64_t bytes) {
  const xsimd::batch<std::uint64_t> words(word);
  for (std::int64_t at = 0; at < bytes; at += sizeof words)
    words.store_unaligned(static_cast<std::uint64_t*>(to) + at / sizeof word);
}

template <>
bool any_nan<compiled_width>(const float* values, std::int64_t count) {
  int found = 0;
  for (std::int64_t i = 0; i < count; ++i) found |= __builtin_isnan(values[i]);
  return found != 0;
}

template <>
bool any_overflow<compiled_width>(const float* values, std::int64_t count, float limit) {
  int found = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const float magnitude = __builtin_fabsf(values[i]);
    found |= static_cast<int>(magnitude >= limit) & static_cast<int>(magnitude < __builtin_inff());
  }
  return found != 0;
}

}  // namespace opweld
