// The operators that a schedule inserts by itself.
#pragma once

#include "operator/definition.hpp"

namespace opweld {

/// `reformat(x, strides, layout)`: a copy with these strides in this layout.
const DefinitionPointer& reformat_operator();

/// `write_shape(shape)`: a shape's numbers as a tensor.
const DefinitionPointer& write_shape_operator();

/// What `reformat` does, on the host.
void reformat_on_host(const View& to, const View& from);

}  // namespace opweld
