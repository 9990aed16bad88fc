// NVIDIA's run-time compiler. It needs no GPU.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/files/file.hpp"
#include "device/program.hpp"

namespace opweld {

class Nvrtc {
 public:
  /// From one of these toolkit folders; with none, from wherever it is installed.
  static std::shared_ptr<const Nvrtc> open(const std::vector<Path>& roots = {});

  virtual ~Nvrtc() = default;

  /// As 13000 for 13.0.
  virtual int version() const = 0;
  virtual const Path& path() const = 0;
  virtual std::vector<int> architectures() const = 0;
  /// Throws an Error with the compiler's messages.
  virtual CompiledProgram compile(const CudaProgram& program, int architecture,
                                  const std::vector<Path>& include_folders) const = 0;
};

/// "13.0" for 13000.
inline std::string cuda_version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

}  // namespace opweld
