#include "opweld/compare.hpp"

#include <cmath>

#include "core/convert.hpp"
#include "core/text.hpp"
#include "opweld/device.hpp"

namespace opweld {
namespace {

// It holds every 64-bit integer, and the square of every double.
using Wide = long double;

constexpr std::int64_t piece = 4096;

Tensor dense_on_host(const Tensor& tensor) {
  return tensor.device().is_cuda() || !tensor.view().is_dense() ? copy_to(tensor, Device::cpu())
                                                                : tensor;
}

template <class T>
std::vector<Wide> read_as(const Tensor& dense, std::int64_t start, std::int64_t count) {
  std::vector<T> values(count);
  convert_run({values.data(), dtype_of<T>()}, {element_at(dense.view(), start), dense.dtype()},
              count);
  return {values.begin(), values.end()};
}

std::vector<Wide> read(const Tensor& dense, std::int64_t start, std::int64_t count) {
  if (dense.dtype() == i64) return read_as<std::int64_t>(dense, start, count);
  if (dense.dtype() == u64) return read_as<std::uint64_t>(dense, start, count);
  return read_as<double>(dense, start, count);
}

class Tally {
 public:
  explicit Tally(const Tolerance& tolerance) : tolerance_(tolerance) {}

  void add(Wide found, Wide expected) {
    result_.found_non_finite += std::isfinite(found) ? 0 : 1;
    result_.expected_non_finite += std::isfinite(expected) ? 0 : 1;
    Wide excess = found == expected ? -HUGE_VALL : HUGE_VALL;
    if (std::isfinite(found) && std::isfinite(expected)) {
      const Wide error = std::abs(found - expected);
      excess = error - tolerance_.absolute - tolerance_.relative * std::abs(expected);
      result_.max_absolute_error = std::max(result_.max_absolute_error, static_cast<double>(error));
      add_finite(found, expected);
    } else if (found != expected) {
      result_.max_absolute_error = HUGE_VAL;
      add_finite(std::isfinite(found) ? found : 0, std::isfinite(expected) ? expected : 0);
    }
    result_.mismatches += excess > 0 ? 1 : 0;
    if (excess > worst_excess_ || result_.elements == 0) {
      worst_excess_ = excess;
      worst_ = result_.elements;
      result_.worst_found = static_cast<double>(found);
      result_.worst_expected = static_cast<double>(expected);
    }
    ++result_.elements;
  }

  Comparison finish(const Extents& shape) {
    if (error_squares_ > 0) {
      result_.relative_l2 = static_cast<double>(std::sqrt(error_squares_ / expected_squares_));
      const Wide lengths = std::sqrt(found_squares_ * expected_squares_);
      result_.cosine = lengths > 0 ? static_cast<double>(products_ / lengths) : 0;
    } else if (result_.max_absolute_error > 0) {
      result_.relative_l2 = HUGE_VAL;
      result_.cosine = 0;
    }
    result_.worst_index = first_index(shape);
    for (std::size_t axis = shape.size(); axis-- > 0 && worst_ > 0; worst_ /= shape[axis]) {
      result_.worst_index[axis] = worst_ % shape[axis];
    }
    return result_;
  }

 private:
  void add_finite(Wide found, Wide expected) {
    error_squares_ += (found - expected) * (found - expected);
    found_squares_ += found * found;
    expected_squares_ += expected * expected;
    products_ += found * expected;
  }

  Tolerance tolerance_;
  Comparison result_;
  Wide error_squares_ = 0;
  Wide found_squares_ = 0;
  Wide expected_squares_ = 0;
  Wide products_ = 0;
  Wide worst_excess_ = 0;
  std::int64_t worst_ = 0;
};

}  // namespace

Comparison compare(const Tensor& found, const Tensor& expected, const Tolerance& tolerance) {
  if (found.shape() != expected.shape()) fail("the shapes differ: {} and {}", found, expected);
  for (const double bound : {tolerance.absolute, tolerance.relative}) {
    if (!std::isfinite(bound) || bound < 0)
      fail("a tolerance is 0 or more, and finite, not {}", bound);
  }
  const bool has_floats = is_float(found.dtype()) || is_float(expected.dtype());
  Tally tally({tolerance.absolute, has_floats ? tolerance.relative : 0});
  const Tensor left = dense_on_host(found);
  const Tensor right = dense_on_host(expected);
  const std::int64_t size = found.view().size();
  for (std::int64_t start = 0; start < size; start += piece) {
    const std::int64_t count = std::min(piece, size - start);
    const std::vector<Wide> got = read(left, start, count);
    const std::vector<Wide> wanted = read(right, start, count);
    for (std::int64_t i = 0; i < count; ++i) tally.add(got[i], wanted[i]);
  }
  return tally.finish(found.shape());
}

}  // namespace opweld
