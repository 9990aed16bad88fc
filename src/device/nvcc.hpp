// NVIDIA's offline compiler, for files that NVRTC cannot read. It needs no GPU.
#pragma once

#include <optional>

#include "core/files/file.hpp"
#include "device/program.hpp"

namespace opweld {

/// Finds nvcc in `toolkit`, else in one of `toolkit_roots()`, else on the PATH. If
/// `$CUDAToolkit_ROOT` is set, the PATH is not searched.
std::optional<Path> find_nvcc(const Path& toolkit);

/// Compiles only the device code, to bytes that depend on no path. Throws an Error with the
/// compiler's messages.
CompiledProgram compile_with_nvcc(const Path& nvcc, const CudaProgram& program, int architecture);

}  // namespace opweld
