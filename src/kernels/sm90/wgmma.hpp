// The source of kernels that use sm_90's own instructions.
#pragma once

#include "opweld/tactic.hpp"

namespace opweld {

/// What a kernel with a Pipeline counts as its own shared memory, to align the stages.
inline constexpr std::int64_t reserved_shared_bytes = 1024;

/// A function `name(sums, a, b)` by which four warps add a MMA of 64 rows and 32 bytes of
/// depth; `name<false>` starts the sums afresh. An f32 counts as a tf32. The instruction names
/// every register, so no template can stand for all widths.
struct Wgmma {
  std::string_view name;
  DType dtype;
  std::int64_t columns;
  bool a_is_in_registers = false;  ///< Else it is an `operand_at`, as b is.
  bool b_is_transposed = false;    ///< Its rows are along the depth.
};

/// A kernel's source, after device_parts.cuh, instructions.cuh, pipeline.cuh and these.
std::string with_hopper_parts(const std::vector<Wgmma>& instructions, std::string_view source);

}  // namespace opweld
