// What cubins, bundles and packs hold, and whether it is whole. No code of theirs is loaded.
#pragma once

#include "bundle/bundle.hpp"

namespace opweld {

struct Problem {
  enum class Kind { missing, corrupt, wrong_architecture, mismatched };

  Kind kind;
  std::string file;
  std::string detail;
};

/// "missing", "corrupt", "wrong-architecture" or "mismatched".
std::string to_string(Problem::Kind kind);

struct Inspection {
  std::string kind;   ///< "cubin", "bundle" or "pack".
  Manifest manifest;  ///< For a cubin, just its own entry.
  std::vector<std::string> hosts;
  std::vector<Problem> problems;
};

Inspection inspect_bundle(const Members& members);

/// A cubin or a pack. Nothing for another ELF file.
std::optional<Inspection> inspect_elf(std::string_view bytes, const std::string& name);

}  // namespace opweld
