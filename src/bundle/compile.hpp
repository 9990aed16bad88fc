// CUDA C++ to images whose kernels' parameter types are known.
//
// Each is given to the lightest compiler that can read it: NVRTC alone, NVRTC with the toolkit's
// headers, or nvcc. Kernels' template arguments may name types as DType does.
#pragma once

#include "bundle/kernel.hpp"
#include "bundle/toolkit.hpp"
#include "core/files/store.hpp"

namespace opweld {

struct CompiledKernels {
  Image cubin;
  std::string ptx;
  int nvcc_version = 0;  ///< 0 if NVRTC served.
};

/// The kernels of a file, after toolkit_prelude.cuh. A macro is `NAME` or `NAME=VALUE`.
CompiledKernels compile_file(const Toolkit& toolkit, const CudaProgram& program,
                             const std::vector<std::string>& macros, int architecture);

/// One kernel of a launch's source, after prelude.cuh. If that does not serve, the source is taken
/// as a file, for the toolkit in `root` or, if that is empty, any that is found.
CompiledKernels compile_source(const Nvrtc& nvrtc, const Path& root, const std::string& source,
                               const std::string& entry, int architecture);

/// Whether NVRTC is there for `compile_cached`.
bool can_compile();

/// `compile_source`, through the store.
Image compile_cached(const Store& store, const std::string& source, const std::string& entry,
                     int architecture);

/// One kernel of a file, through the store.
Image compile_file_cached(const Store& store, const Path& file, const std::string& entry,
                          int architecture);

}  // namespace opweld
