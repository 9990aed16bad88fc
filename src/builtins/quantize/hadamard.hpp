// The work of `hadamard`, for any operator with its attributes `size` and `output_scale`.
#pragma once

#include <cmath>

#include "opweld/tactic.hpp"

namespace opweld {

/// What the sums are multiplied by.
template <class Source>
float rotation_factor(const Source& source) {
  return static_cast<float>(1 / std::sqrt(source.template attr<int>("size")) /
                            source.template attr<double>("output_scale"));
}

void rotate_on_cpu(const Call& call, const View& x, const View& y);

/// `x` has the type of the input of that name.
void launch_rotation(Tactic& t, const Argument& x, const TensorDesc& y, bool is_aligned);

}  // namespace opweld
