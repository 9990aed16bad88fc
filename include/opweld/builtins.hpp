// The operators that come with opweld.
#pragma once

#include "opweld/pack.hpp"

namespace opweld {

/// The pack `opweld`. docs/builtins.md lists it.
const Pack& builtins();

/// A dense copy on the same device.
Tensor clone(const Tensor& tensor, Stream stream = nullptr);

/// Copies on one device, broadcasting and converting. The two may overlap.
void copy_into(const Tensor& to, const Tensor& from, Stream stream = nullptr);

}  // namespace opweld
