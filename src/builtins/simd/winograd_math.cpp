#include "builtins/conv/winograd_math.hpp"

#include "device/batch.hpp"

namespace opweld {
namespace {

// Applies `line` down the columns of a square, and then along its rows.
template <int From, int To, class Line, class Read, class Write>
void on_both_axes(const Line& line, const Read& read, const Write& write) {
  Batch halfway[From][To];
#pragma GCC unroll 4
  for (int column = 0; column < From; ++column)
    line([&](int row) { return read(row * From + column); }, halfway[column]);
#pragma GCC unroll 4
  for (int row = 0; row < To; ++row) {
    Batch results[To];
    line([&](int column) { return halfway[column][row]; }, results);
#pragma GCC unroll 4
    for (int column = 0; column < To; ++column) write(row * To + column, results[column]);
  }
}

// Calls `body(start, count)`, with a count that the compiler knows for all but the last.
template <class Body>
void for_each_batch(std::int64_t count, const Body& body) {
  std::int64_t start = 0;
  for (; start + lanes <= count; start += lanes) body(start, lanes);
  if (start < count) body(start, count - start);
}

__attribute__((flatten)) void transform_patch(float* to, std::int64_t plane,
                                              const float* const* pixels, std::int64_t count) {
  const auto line = [](const auto& at, Batch* y) {
    y[0] = at(0) - at(2);
    y[1] = at(1) + at(2);
    y[2] = at(2) - at(1);
    y[3] = at(1) - at(3);
  };
  for_each_batch(count, [&](std::int64_t start, std::int64_t size) {
    on_both_axes<4, 4>(
        line, [&](int i) { return load(pixels[i] + start, size); },
        [&](int i, const Batch& value) { store(to + i * plane + start, size, value); });
  });
}

__attribute__((flatten)) void transform_filter(float* to, std::int64_t plane, const float* taps,
                                               std::int64_t step, std::int64_t count) {
  const auto line = [](const auto& at, Batch* y) {
    y[0] = at(0);
    y[1] = (at(0) + at(2) + at(1)) * 0.5F;
    y[2] = (at(0) + at(2) - at(1)) * 0.5F;
    y[3] = at(2);
  };
  for_each_batch(count, [&](std::int64_t start, std::int64_t size) {
    on_both_axes<3, 4>(
        line, [&](int i) { return load(taps + i * step + start, size); },
        [&](int i, const Batch& value) { store(to + i * plane + start, size, value); });
  });
}

__attribute__((flatten)) void transform_sums(float* const* pixels, const float* const* residuals,
                                             const float* bias, const float* sums,
                                             std::int64_t plane, std::int64_t count,
                                             bool rectifies) {
  const Batch lowest(rectifies ? 0 : -__builtin_inff());
  const auto line = [](const auto& at, Batch* y) {
    y[0] = at(0) + at(1) + at(2);
    y[1] = at(1) - at(2) - at(3);
  };
  for_each_batch(count, [&](std::int64_t start, std::int64_t size) {
    const auto or_zero = [&](const float* run) {
      return run != nullptr ? load(run + start, size) : Batch(0);
    };
    on_both_axes<4, 2>(
        line, [&](int i) { return load(sums + i * plane + start, size); },
        [&](int i, const Batch& value) {
          if (pixels[i] == nullptr) return;
          const Batch sum = value + or_zero(bias) + or_zero(residuals[i]);
          store(pixels[i] + start, size, xsimd::select(sum < lowest, lowest, sum));
        });
  });
}

}  // namespace

template <>
WinogradMath winograd_math_for<compiled_width>() {
  return {transform_patch, transform_filter, transform_sums};
}

}  // namespace opweld
