// What is known of a compiled kernel.
#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "opweld/dtype.hpp"

namespace opweld {

struct Parameter {
  /// `opaque` is a struct, or a parameter of which only the size is known.
  enum class Kind : std::int32_t { opaque, number, pointer };

  int size = 0;
  Kind kind = Kind::opaque;
  std::optional<DType> dtype;  ///< Of the number, or of what the pointer points to.

  static auto fields(auto& p) { return std::tie(p.size, p.kind, p.dtype); }
};

constexpr Parameter::Kind last_enumerator(Parameter::Kind) { return Parameter::Kind::pointer; }

/// "i32", "f16*", "void*" or "24 bytes".
std::string to_string(const Parameter& parameter);
Parameter parse_parameter(std::string_view text);

struct KernelFacts {
  std::string entry;   ///< As a tactic names it: `pool<f16, i32>`.
  std::string symbol;  ///< As the image names it.
  std::vector<Parameter> parameters;
  int registers = 0;
  int shared_bytes = 0;  ///< Static shared memory.
  int max_threads = 0;   ///< From `__launch_bounds__`; 0 if it has none.

  static auto fields(auto& k) {
    return std::tie(k.entry, k.symbol, k.parameters, k.registers, k.shared_bytes, k.max_threads);
  }
};

/// A cubin, or PTX, and the kernels in it.
struct Image {
  std::string bytes;
  int architecture = 0;
  std::vector<KernelFacts> kernels;
  bool is_ptx = false;
  bool is_specific = false;  ///< Whether it is for sm_90a or the like.

  static auto fields(auto& i) {
    return std::tie(i.bytes, i.architecture, i.kernels, i.is_ptx, i.is_specific);
  }
};

/// A cubin runs on later GPUs of its own major version, and PTX on every later GPU, unless they use
/// what is specific to one architecture.
bool runs_on(const auto& image, int architecture) {
  if (image.is_specific) return image.architecture == architecture;
  return image.architecture <= architecture &&
         (image.is_ptx || image.architecture / 10 == architecture / 10);
}

}  // namespace opweld
