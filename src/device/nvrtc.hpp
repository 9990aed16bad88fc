// NVIDIA's run-time compiler. It needs no GPU.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/files/file.hpp"

namespace opweld {

class Nvrtc {
 public:
  struct Program {
    std::string name;
    std::string text;
    std::map<std::string, std::string> headers;  ///< Text by the name that `#include` gives.
    std::vector<std::string> kernels;            ///< C++ names, with any template arguments.
    std::vector<std::string> options;
    bool is_specific = false;  ///< As sm_90a: with instructions that no other architecture has.
  };

  struct Compiled {
    std::string cubin;
    std::string ptx;
    std::vector<std::string> symbols;  ///< One for each of `kernels`.
  };

  /// From one of these toolkit folders; with none, from wherever it is installed.
  static std::shared_ptr<const Nvrtc> open(const std::vector<Path>& roots = {});

  virtual ~Nvrtc() = default;

  /// As 13000 for 13.0.
  virtual int version() const = 0;
  virtual const Path& path() const = 0;
  virtual std::vector<int> architectures() const = 0;
  /// Throws an Error with the compiler's messages.
  virtual Compiled compile(const Program& program, int architecture) const = 0;
};

/// "13.0" for 13000.
inline std::string cuda_version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

}  // namespace opweld
