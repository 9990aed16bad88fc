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

/// False for a record that is not of its parameter's size, or has a member outside it.
bool stays_within(const ArgumentData& argument, const Parameter& parameter);

/// Gives the address that a pointer argument stands for.
using Locate = std::function<void*(const ArgumentData&)>;

/// Writes any argument but a tensor map as its parameter's type. Throws if a number does not fit.
void pack_argument(const ArgumentData& argument, const Parameter& parameter,
                   const Bindings& bindings, const Locate& locate, void* slot);

}  // namespace opweld
