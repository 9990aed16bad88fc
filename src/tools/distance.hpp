// The measure of error that the quality gate and `compare_layers` share.
#pragma once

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

  double value() const {
    if (errors_ == 0 || !std::isfinite(errors_)) return errors_ == 0 ? 0 : HUGE_VAL;
    return is_share_ ? errors_ / norm_ : std::sqrt(errors_ / norm_);
  }

 private:
  double errors_ = 0;
  double norm_ = 0;
  bool is_share_ = false;
};

}  // namespace opweld
