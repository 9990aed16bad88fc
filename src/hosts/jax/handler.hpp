// Operators as calls of XLA's foreign function interface.
#pragma once

#include "opweld/pack.hpp"

namespace opweld::jax {

/// Makes an operator known to the handlers, and returns the bytes of the one attribute that a call
/// of it has. `shapes` are the numbers of its shape inputs. Those, and the inputs at the positions
/// in `omitted`, are not among the call's arguments.
std::string describe_call(const Operator& op, const Attributes& attributes,
                          const std::vector<std::int64_t>& omitted,
                          const std::vector<std::vector<std::int64_t>>& shapes);

/// The `XLA_FFI_Handler` for a platform. It takes a result as so many bytes, whatever its type, and
/// leaves one whose shape depends on the data at the start of them.
void* handler(Device::Kind device);

}  // namespace opweld::jax
