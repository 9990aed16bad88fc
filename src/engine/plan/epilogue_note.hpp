// The last item of a step's `sources` names the operators in its epilogue, if it has one. A plan
// has no other record of them, since a GPU step keeps only its compiled kernel.
#pragma once

#include <string>
#include <string_view>

namespace opweld {

inline constexpr std::string_view epilogue_note = "the epilogue is ";

/// Empty if the step has no epilogue.
inline std::string epilogue_in(const std::string& sources) {
  const std::size_t at = sources.rfind(epilogue_note);
  return at == std::string::npos ? "" : sources.substr(at + epilogue_note.size());
}

}  // namespace opweld
