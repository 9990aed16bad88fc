#include "codegen/cpu/loop_table.hpp"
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

Batch batch_gelu(const Batch& x) { return x * 0.5F * (1.0F + xsimd::erf(x * 0.70710678F)); }
Batch batch_gelu_tanh(const Batch& x) {
  return x * 0.5F * (1.0F + xsimd::tanh(0.79788456F * (x + 0.044715F * x * x * x)));
}

template <class To, class From>
__attribute__((flatten)) void cast_loop(void* result, const void* const* operands,
                                        std::int64_t count) {
  const auto* from = static_cast<const From*>(operands[0]);
  for (std::int64_t i = 0; i < count; ++i) {
    static_cast<To*>(result)[i] = To(static_cast<float>(from[i]));
  }
}

}  // namespace

template <>
Loop find_f32_cast<compiled_width>(DType to, DType from) {
  if (to == f32 && from == f16) return cast_loop<float, Half>;
  if (to == f32 && from == bf16) return cast_loop<float, BFloat16>;
  if (to == f32 && from == u8) return cast_loop<float, std::uint8_t>;
  if (to == f32 && from == i32) return cast_loop<float, std::int32_t>;
  if (to == f64 && from == f32) return cast_loop<double, float>;
  if (to == f16 && from == f32) return cast_loop<Half, float>;
  if (to == bf16 && from == f32) return cast_loop<BFloat16, float>;
  return nullptr;
}

template <>
Loop find_f32_loop<compiled_width>(Opcode opcode) {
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

template <>
bool any_nan<compiled_width>(const float* values, std::int64_t count) {
  int found = 0;
  for (std::int64_t i = 0; i < count; ++i) found |= __builtin_isnan(values[i]);
  return found != 0;
}

}  // namespace opweld
