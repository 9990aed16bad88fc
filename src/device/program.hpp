// What NVRTC and nvcc take and give.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace opweld {

struct CudaProgram {
  std::string name;
  std::string text;
  std::map<std::string, std::string> headers;  ///< Text by the name that `#include` gives.
  std::vector<std::string> kernels;            ///< C++ names, with any template arguments.
  bool is_specific = false;  ///< As sm_90a: with instructions that no other architecture has.
};

struct CompiledProgram {
  std::string cubin;
  std::string ptx;
  std::vector<std::string> symbols;  ///< One for each of `kernels`.
  int nvcc_version = 0;              ///< As 13000 for 13.0; 0 if NVRTC compiled it.
};

/// Makes a compiler count the lines that follow as those of a file of this name.
std::string line_directive(const std::string& name);

}  // namespace opweld
