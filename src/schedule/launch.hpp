// Checking a launch against its compiled kernel, and turning it into numbers.
#pragma once

#include "device/gpu.hpp"
#include "schedule/schedule.hpp"

namespace opweld {

/// Throws unless the arguments are of the number and sorts that the kernel's parameters take.
void check_arguments(const Launch& launch, const std::vector<Operand>& operands,
                     const std::vector<PlacedSize>& sizes);

/// The grid, block and shared memory. Throws if the GPU or the kernel would not take them.
LaunchShape evaluate_launch(const Launch& launch, const Bindings& bindings, int max_shared_bytes);

/// Throws if a number does not fit its parameter at these symbol values.
void check_numbers(const Launch& launch, const Bindings& bindings);

/// Writes a number argument as its parameter's type. Throws if it does not fit.
void pack_number(const ArgumentData& argument, const Parameter& parameter, const Bindings& bindings,
                 void* slot);

inline bool is_pointer(const ArgumentData& argument) {
  return argument.kind >= Argument::Kind::tensor && argument.kind < Argument::Kind::tensor_map;
}

}  // namespace opweld
