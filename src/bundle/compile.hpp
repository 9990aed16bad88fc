// CUDA C++ to images whose kernels' parameter types are known.
#pragma once

#include "bundle/kernel.hpp"
#include "core/files/store.hpp"
#include "device/nvrtc.hpp"

namespace opweld {

enum class Prelude {
  builtin,  ///< prelude.cuh, which needs no header of the toolkit
  toolkit,  ///< toolkit_prelude.cuh
};

struct CompiledKernels {
  Image cubin;
  std::string ptx;
};

/// Compiles `program.kernels`, whose template arguments may name types as DType does.
CompiledKernels compile_kernels(const Nvrtc& nvrtc, Nvrtc::Program program, Prelude prelude,
                                int architecture);

/// Whether NVRTC is there for `compile_cached`.
bool can_compile();

/// One kernel of a header-free source, through the store.
Image compile_cached(const Store& store, const std::string& source, const std::string& entry,
                     int architecture);

}  // namespace opweld
