// What each primitive of a formula computes. Both NVRTC and the host compiler read this file, so it
// includes nothing. `T` is bool, an integer, float or double.

namespace primitive {

template <class T>
constexpr bool is_real = T(0.5) != T(0) && T(0.5) != T(1);
template <class T>
constexpr bool is_signed = T(-1) < T(0);

// Integers compute as this unsigned type, so that overflow wraps.
template <class T, bool Real = is_real<T>, bool Long = sizeof(T) == 8>
struct WrappingOf {
  using Type = T;
};
template <class T>
struct WrappingOf<T, false, false> {
  using Type = unsigned;
};
template <class T>
struct WrappingOf<T, false, true> {
  using Type = unsigned long;
};
template <class T>
using Wrapping = typename WrappingOf<T>::Type;

template <class T>
T add(T a, T b) {
  return T(Wrapping<T>(a) + Wrapping<T>(b));
}
template <class T>
T subtract(T a, T b) {
  return T(Wrapping<T>(a) - Wrapping<T>(b));
}
template <class T>
T negate(T a) {
  return T(-Wrapping<T>(a));
}
template <class T>
T divide(T a, T b) {
  return a / b;
}
template <class T>
T multiply(T a, T b) {
  const Wrapping<T> product = Wrapping<T>(a) * Wrapping<T>(b);
  return T(product);
}

template <class T>
bool equal(T a, T b) {
  return a == b;
}
template <class T>
bool not_equal(T a, T b) {
  return a != b;
}
template <class T>
bool less(T a, T b) {
  return a < b;
}
template <class T>
bool less_equal(T a, T b) {
  return a <= b;
}

template <class T>
T minimum(T a, T b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (is_real<T> && sizeof(T) == 4) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return a < b || not_equal(a, a) ? a : b;
}
template <class T>
T maximum(T a, T b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (is_real<T> && sizeof(T) == 4) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return a > b || not_equal(a, a) ? a : b;
}
template <class T>
T where(bool condition, T a, T b) {
  return condition ? a : b;
}

template <class T>
T absolute(T a) {
  if constexpr (is_real<T>)
    return fabs(a);
  else
    return less(a, T(0)) ? negate(a) : a;
}

template <class T>
T floor_remainder(T a, T b) {
  T rest = 0;
  if constexpr (is_real<T>)
    rest = fmod(a, b);
  else if (b != 0 && !(is_signed<T> && b == T(-1)))
    rest = T(a % b);
  return rest != 0 && less(rest, T(0)) != less(b, T(0)) ? add(rest, b) : rest;
}

template <class T>
T floor_quotient(T a, T b) {
  if constexpr (is_real<T>) {
    // From the exact remainder, since a / b may round up to a whole number.
    if (b == 0) return a / b;
    const T rest = fmod(a, b);
    const T near = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
    if (near == 0) return copysign(T(0), a / b);
    return floor(near) + (near - floor(near) > T(0.5) ? 1 : 0);
  } else {
    if (b == 0) return 0;
    if (is_signed<T> && b == T(-1)) return negate(a);
    return T(a / b - (a % b != 0 && less(a, T(0)) != less(b, T(0)) ? 1 : 0));
  }
}

template <class T>
T truncated_remainder(T a, T b) {
  if constexpr (is_real<T>)
    return fmod(a, b);
  else
    return b == 0 || (is_signed<T> && b == T(-1)) ? T(0) : T(a % b);
}

template <class T>
T truncated_quotient(T a, T b) {
  if (b == 0) return 0;
  return is_signed<T> && b == T(-1) ? negate(a) : T(a / b);
}

template <class T>
T power(T base, T exponent) {
  if constexpr (is_real<T>) {
    return pow(base, exponent);
  } else {
    if (less(exponent, T(0)) && base != T(1) && base != T(-1)) return 0;
    T result = 1;
    for (auto bits = Wrapping<T>(exponent); bits != 0; bits /= 2, base = multiply(base, base)) {
      if (bits % 2 != 0) result = multiply(result, base);
    }
    return result;
  }
}

template <class T>
T bit_and(T a, T b) {
  return T(a & b);
}
template <class T>
T bit_or(T a, T b) {
  return T(a | b);
}
template <class T>
T bit_xor(T a, T b) {
  return T(a ^ b);
}

// A shift by the type's width or more, or by a negative count, shifts every bit out.
template <class T>
T shift_left(T a, T count) {
  const Wrapping<T> shifted = Wrapping<T>(count) < 8 * sizeof(T) ? Wrapping<T>(a) << count : 0;
  return T(shifted);
}
template <class T>
T shift_right(T a, T count) {
  return Wrapping<T>(count) < 8 * sizeof(T) ? T(a >> count) : less(a, T(0)) ? T(-1) : T(0);
}

template <class T>
T round_down(T x) {
  return floor(x);
}
template <class T>
T round_up(T x) {
  return ceil(x);
}
template <class T>
T round_to_even(T x) {
  return rint(x);
}
template <class T>
T exponential(T x) {
  return exp(x);
}
template <class T>
T logarithm(T x) {
  return log(x);
}
template <class T>
T hyperbolic_tangent(T x) {
  return tanh(x);
}
template <class T>
T error_function(T x) {
  return erf(x);
}
template <class T>
T square_root(T x) {
  return sqrt(x);
}
template <class T>
T sine(T x) {
  return sin(x);
}
template <class T>
T cosine(T x) {
  return cos(x);
}
template <class T>
T tangent(T x) {
  return tan(x);
}
template <class T>
T arc_sine(T x) {
  return asin(x);
}
template <class T>
T arc_cosine(T x) {
  return acos(x);
}
template <class T>
T arc_tangent(T x) {
  return atan(x);
}
template <class T>
T hyperbolic_sine(T x) {
  return sinh(x);
}
template <class T>
T hyperbolic_cosine(T x) {
  return cosh(x);
}
template <class T>
T area_sine(T x) {
  return asinh(x);
}
template <class T>
T area_cosine(T x) {
  return acosh(x);
}
template <class T>
T area_tangent(T x) {
  return atanh(x);
}
template <class T>
T logarithm_of_next(T x) {
  return log1p(x);
}
template <class T>
T exponential_less_one(T x) {
  return expm1(x);
}
template <class T>
T sigmoid(T x) {
  return T(1) / (T(1) + exp(-x));
}

template <class T>
T gelu(T x) {
  return x * T(0.5) * (T(1) + erf(x * T(0.7071067811865476)));
}
template <class T>
T gelu_tanh(T x) {
  return x * T(0.5) * (T(1) + tanh(T(0.7978845608028654) * (x + T(0.044715) * x * x * x)));
}

template <class T>
long ordered_bits(T x) {
  // Adding 0 turns -0 into +0, so that the two sort as equal.
  const float narrow = float(x) + 0.0f;
  int bits;
  memcpy(&bits, &narrow, sizeof bits);
  return not_equal(x, x) ? 0x7fffffff : bits < 0 ? bits ^ 0x7fffffff : bits;
}

}  // namespace primitive
