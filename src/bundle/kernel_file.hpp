// A user's CUDA file, with its own headers in memory, so that no path reaches a cubin.
#pragma once

#include "core/files/file.hpp"
#include "device/program.hpp"

namespace opweld {

struct KernelFile {
  struct Source {
    Path path;
    std::string bytes;
  };

  CudaProgram program;          ///< With no kernels.
  std::vector<Source> sources;  ///< The file, and then the headers that it includes.

  /// Whether the file or one of its headers has this identifier.
  bool mentions(std::string_view word) const;
};

/// A header is looked for beside the file that includes it, and then in `include_folders`. Any
/// other is left to the compiler.
KernelFile read_kernel_file(const Path& file, std::vector<Path> include_folders = {});

/// Without a byte order mark.
std::string_view source_text(std::string_view bytes);

}  // namespace opweld
