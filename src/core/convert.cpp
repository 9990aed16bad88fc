#include "core/convert.hpp"

#include <algorithm>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "core/layout.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

template <class To, class From>
void convert_typed(const Run& to, const Run& from, std::int64_t count) {
  // Other programs write any non-zero byte for true.
  using Stored = std::conditional_t<std::is_same_v<From, bool>, std::uint8_t, From>;
  auto* out = static_cast<std::byte*>(to.data);
  const auto* in = static_cast<const std::byte*>(from.data);
  const std::int64_t out_step = to.stride * std::int64_t{sizeof(To)};
  const std::int64_t in_step = from.stride * std::int64_t{sizeof(From)};
  for (std::int64_t i = 0; i < count; ++i) {
    Stored value;
    std::memcpy(&value, in + i * in_step, sizeof value);
    const To result = convert_element<To>(static_cast<From>(value));
    std::memcpy(out + i * out_step, &result, sizeof result);
  }
}

#ifdef __x86_64__
// Between dense f32 and f16, which is most of the work of giving an engine its weights.
[[gnu::target("avx2,f16c")]] void convert_eights(const Run& to, const Run& from,
                                                 std::int64_t eights) {
  for (std::int64_t i = 0; i < eights; ++i) {
    if (to.dtype == f16) {
      const __m256 wide = _mm256_loadu_ps(static_cast<const float*>(from.data) + 8 * i);
      _mm_storeu_si128(static_cast<__m128i_u*>(to.data) + i,
                       _mm256_cvtps_ph(wide, _MM_FROUND_TO_NEAREST_INT));
    } else {
      const __m128i narrow = _mm_loadu_si128(static_cast<const __m128i_u*>(from.data) + i);
      _mm256_storeu_ps(static_cast<float*>(to.data) + 8 * i, _mm256_cvtph_ps(narrow));
    }
  }
}
#endif

}  // namespace

void convert_run(const Run& to, const Run& from, std::int64_t count) {
  if (count == 0) return;
  if (to.dtype == from.dtype && to.dtype != boolean && to.stride == 1 && from.stride == 1) {
    std::memmove(to.data, from.data, count * size_of(to.dtype));
    return;
  }
  if (from.stride == 0 && to.stride == 1 && count > 1) {
    convert_run(to, from, 1);
    auto* start = static_cast<std::byte*>(to.data);
    const std::int64_t bytes = count * size_of(to.dtype);
    for (std::int64_t done = size_of(to.dtype); done < bytes; done *= 2)
      std::memcpy(start + done, start, std::min(done, bytes - done));
    return;
  }
#ifdef __x86_64__
  const bool is_half =
      (to.dtype == f16 && from.dtype == f32) || (to.dtype == f32 && from.dtype == f16);
  // Every processor with AVX2 has F16C.
  if (is_half && to.stride == 1 && from.stride == 1 && count >= 8 &&
      __builtin_cpu_supports("avx2")) {
    convert_eights(to, from, count / 8);
    const auto rest = [&](const Run& run) {
      return Run{static_cast<std::byte*>(run.data) + count / 8 * 8 * size_of(run.dtype), run.dtype};
    };
    return convert_run(rest(to), rest(from), count % 8);
  }
#endif
  with_type(to.dtype, [&]<class To>(To) {
    with_type(from.dtype, [&]<class From>(From) { convert_typed<To, From>(to, from, count); });
  });
}

bool advance(Extents& index, const Extents& shape) {
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

void copy_elements(const View& to, const View& from) {
  ensure(to.shape == from.shape, "a copy keeps its shape");
  if (to.size() == 0) return;
  if (to.is_dense() && from.is_dense()) {
    convert_run({to.data, to.dtype}, {from.data, from.dtype}, to.size());
    return;
  }
  // The last axis is never a blocked channel axis, so it has one stride in every layout.
  Extents rows = to.shape;
  rows[rows.size() - 1] = 1;
  // A transposed matrix goes a few columns at a time, so that neighbouring rows share cache lines.
  const std::int64_t width = to.shape.back();
  const std::int64_t band = from.strides.back() >= 16 && from.layout == Layout::linear ? 64 : width;
  for (std::int64_t first = 0; first < width; first += band) {
    Extents index = first_index(rows);
    do {
      convert_run({element_at(to, to.offset(index) + first * to.strides.back()), to.dtype,
                   to.strides.back()},
                  {element_at(from, from.offset(index) + first * from.strides.back()), from.dtype,
                   from.strides.back()},
                  std::min(band, width - first));
    } while (advance(index, rows));
  }
}

}  // namespace opweld
