// The measure of error of the quality gate, the search for a precision and `compare_layers`.
#pragma once

#include <algorithm>
#include <cmath>

#include "opweld/tensor.hpp"

namespace opweld {

/// A relative L2 error, over several batches. For integers, it is the share that differ.
class Distance {
 public:
  void add(const Tensor& found, const Tensor& expected) {
    if (found.shape() != expected.shape()) {
      errors_ = HUGE_VAL;
      return;
    }
    is_share_ = !is_float(expected.dtype());
    const std::vector<double> values = found.to_vector<double>();
    const std::vector<double> wanted = expected.to_vector<double>();
    for (std::size_t i = 0; i < values.size(); ++i) {
      const double difference = is_share_ ? 1 : values[i] - wanted[i];
      errors_ += values[i] == wanted[i] ? 0 : difference * difference;
      norm_ += is_share_ ? 1 : std::isfinite(wanted[i]) ? wanted[i] * wanted[i] : 0;
    }
  }

  void add(const Distance& more) {
    errors_ += more.errors_;
    norm_ += more.norm_;
    is_share_ = more.is_share_;
  }

  double squared_norm() const { return norm_; }

  /// Relative to the expected values, unless their squared norm is below `least_squared_norm`.
  double value(double least_squared_norm = 0) const {
    if (errors_ == 0) return 0;
    if (!std::isfinite(errors_)) return HUGE_VAL;
    return is_share_ ? errors_ / norm_ : std::sqrt(errors_ / std::max(norm_, least_squared_norm));
  }

 private:
  double errors_ = 0;
  double norm_ = 0;
  bool is_share_ = false;
};

}  // namespace opweld
