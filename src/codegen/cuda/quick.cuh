// Quicker forms of some primitives, for results that are rounded to 16 bits or fewer. They keep
// subnormal numbers, since the ratio of two may be large.

namespace for_16_bits {

inline float divide(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

inline float exponential(float x) {
  x *= 1.44269504f;
  asm("ex2.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

inline float sigmoid(float x) {
  // Beside the 1, a subnormal power is lost anyway.
  x *= -1.44269504f;
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  x += 1;
  asm("rcp.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace for_16_bits
