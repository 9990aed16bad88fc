// Naming an option in a message as the caller spells it.
//
// The library writes an option's C++ name in the text, as in
//
//     fail("{} overflows; list it in EngineOptions::keep", layer);
//
// and `Error` and `warn` turn that into `--keep` for the command, or `keep=` for Python. So a
// warning that is stored in an engine file suits whoever opens the file later.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace opweld {

enum class FrontEnd { cpp, command, python, c };

/// Each front end calls this once, as it starts. It holds for all threads. The Python module and
/// the C library each have a private copy of opweld, so they may share a process.
void set_front_end(FrontEnd front_end);

/// `text` with its options respelled. Call it for a message that leaves the library other than
/// through `Error` or `warn`.
std::string in_callers_spelling(std::string_view text);

struct KeptLayer {
  std::string glob;
  std::string precision;
};

/// The options that ask for a precision and keep some layers, as the caller would write them.
std::string precision_options(const std::string& precision, const std::vector<KeptLayer>& kept);

}  // namespace opweld
