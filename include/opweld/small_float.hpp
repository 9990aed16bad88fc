// Host types for the 16-bit and 8-bit floats. They only convert; compute in float.
#pragma once

#include <bit>
#include <cstdint>

namespace opweld {

/// A float with `Exponent` and `Mantissa` bits. Conversion rounds to nearest even. The 16-bit types
/// overflow to infinity; the 8-bit types saturate, as NVIDIA's conversion instructions do.
template <class Bits, unsigned Exponent, unsigned Mantissa, bool HasInfinity = true>
struct SmallFloat {
  Bits bits = 0;

  constexpr SmallFloat() = default;
  /// From a float, rounded to the nearest.
  constexpr SmallFloat(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    bits = static_cast<Bits>((word >> 31) << (Exponent + Mantissa) | narrow(word & 0x7fffffffU));
  }

  /// To a float, exactly.
  constexpr operator float() const {
    const std::uint32_t sign = static_cast<std::uint32_t>(bits >> (Exponent + Mantissa)) << 31;
    return std::bit_cast<float>(sign | widen(bits & nan));
  }

 private:
  static constexpr unsigned dropped = 23 - Mantissa;
  static constexpr std::uint32_t nan = (1U << (Exponent + Mantissa)) - 1;
  static constexpr std::uint32_t infinity = HasInfinity ? nan >> Mantissa << Mantissa : nan;
  static constexpr std::uint32_t rebias = (128U - (1U << (Exponent - 1))) << 23;
  // Adding this float to a subnormal leaves the subnormal's bits in the sum's low mantissa.
  static constexpr std::uint32_t subnormal_carrier = rebias + ((dropped + 1) << 23);

  static constexpr std::uint32_t narrow(std::uint32_t magnitude) {
    if (magnitude > 0x7f800000U) return nan;
    if (magnitude < rebias + (1U << 23)) {
      const float sum = std::bit_cast<float>(magnitude) + std::bit_cast<float>(subnormal_carrier);
      return std::bit_cast<std::uint32_t>(sum) - subnormal_carrier;
    }
    const std::uint32_t half = (1U << (dropped - 1)) - 1 + (magnitude >> dropped & 1U);
    const std::uint32_t rounded = (magnitude - rebias + half) >> dropped;
    constexpr std::uint32_t limit = sizeof(Bits) == 1 ? infinity - 1 : infinity;
    return rounded < limit ? rounded : limit;
  }

  static constexpr std::uint32_t widen(std::uint32_t magnitude) {
    if (magnitude >= infinity) {
      return HasInfinity && magnitude == infinity ? 0x7f800000U : 0x7fc00000U;
    }
    if (magnitude >> Mantissa != 0) return (magnitude << dropped) + rebias;
    return std::bit_cast<std::uint32_t>(std::bit_cast<float>(subnormal_carrier + magnitude) -
                                        std::bit_cast<float>(subnormal_carrier));
  }
};

/// The host types of f16, bf16, f8e4m3 and f8e5m2.
using Half = SmallFloat<std::uint16_t, 5, 10>;
using BFloat16 = SmallFloat<std::uint16_t, 8, 7>;
using Float8E4M3 = SmallFloat<std::uint8_t, 4, 3, false>;
using Float8E5M2 = SmallFloat<std::uint8_t, 5, 2>;

}  // namespace opweld
