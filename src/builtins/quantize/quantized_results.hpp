// Operators that round their own result to 8 bits, which saves a pass over it. They are no part of
// the built-in pack. The attribute `to` is i8 or f8e4m3, and `output_scale` is the size of a step.
#pragma once

#include "operator/definition.hpp"

namespace opweld {

/// A `layer_norm`, or an `rms_norm` unless `centred`. Its second output, `steps`, is y after a
/// `hadamard` of `size`, rounded. y itself is empty unless `keeps_y`.
const DefinitionPointer& rounded_norm();

/// An `attention` whose y is rounded.
const DefinitionPointer& rounded_attention();

}  // namespace opweld
