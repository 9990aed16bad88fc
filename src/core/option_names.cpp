#include "core/option_names.hpp"

#include "core/text.hpp"

namespace opweld {
namespace {

/// An empty spelling means that the front end has no such option.
struct OptionSpellings {
  std::string_view cpp;
  std::string_view command;
  std::string_view python;
  std::string_view c;
};

// A test checks these rows against each front end, and that every option in a message has one.
constexpr OptionSpellings option_spellings[] = {
    {"EngineOptions::backend", "--backend", "backend", "backend"},
    {"EngineOptions::calibration", "--calibrate", "calibration", ""},
    {"EngineOptions::constants", "--constant", "constants", ""},
    {"EngineOptions::device", "--device", "device", "device"},
    {"EngineOptions::graph_version", "--graph-version", "graph_version", "graph_version"},
    {"EngineOptions::keep", "--keep", "keep", ""},
    {"EngineOptions::name", "--name", "name", "name"},
    {"EngineOptions::only", "--only", "only", ""},
    {"EngineOptions::packs", "--pack", "packs", "pack"},
    {"EngineOptions::precision", "--precision", "precision", "precision"},
    {"EngineOptions::ranges", "--range", "ranges", ""},
    {"EngineOptions::rebuild", "--rebuild", "rebuild", "rebuild"},
    {"EngineOptions::replace", "--replace", "replace", ""},
    {"EngineOptions::shapes", "--shape", "shapes", "shape"},
    {"EngineOptions::skip_padding", "--skip-padding", "skip_padding", "skip_padding"},
    {"EngineOptions::taps", "--tap", "taps", ""},
    {"EngineOptions::tf32", "--tf32", "tf32", "tf32"},
    {"EngineOptions::tolerance", "--tolerance", "tolerance", ""},
    {"EngineOptions::weights", "--weights", "weights", ""},
    {"TensorRtOptions::optimization_level", "--optimization-level", "optimization_level", ""},
    {"TensorRtOptions::plugins", "--plugin", "plugins", ""},
    {"TensorRtOptions::workspace_bytes", "--workspace", "workspace_bytes", ""},
    {"BatcherOptions::max_rows", "", "max_rows", "max_rows"},
    {"BatcherOptions::max_waiting", "", "max_waiting", "max_waiting"},
    {"BatcherOptions::max_waiting_bytes", "", "max_waiting_bytes", "max_waiting_bytes"},
    {"BatcherOptions::outputs", "--answer", "outputs", "output"},
    {"BatcherOptions::pad", "", "pad", "pad"},
};

FrontEnd current_front_end = FrontEnd::cpp;

std::string callers_spelling(const OptionSpellings& option) {
  switch (current_front_end) {
    case FrontEnd::cpp: break;
    case FrontEnd::command:
      if (!option.command.empty()) return std::string(option.command);
      return formatted("the batcher's option {}", option.python);
    case FrontEnd::python: return formatted("{}=", option.python);
    case FrontEnd::c:
      if (!option.c.empty()) return formatted("the option \"{}\"", option.c);
      // For the other options, a C program opens an engine file that the command built.
      return formatted("`opweld build {}`", option.command);
  }
  return std::string(option.cpp);
}

}  // namespace

void set_front_end(FrontEnd front_end) { current_front_end = front_end; }

std::string precision_options(const std::string& precision, const std::vector<KeptLayer>& kept) {
  const auto listed = [&](std::string_view opening, const auto& describe) {
    return kept.empty() ? "" : formatted("{}{{{}}}", opening, join(kept, ", ", describe));
  };
  if (current_front_end == FrontEnd::cpp) {
    return ".precision = Precision::" + precision + listed(", .keep = ", [](const KeptLayer& each) {
             return formatted("{{{:?}, Precision::{}}}", each.glob, each.precision);
           });
  }
  if (current_front_end == FrontEnd::python) {
    return formatted("precision={:?}", precision) + listed(", keep=", [](const KeptLayer& each) {
             return formatted("{:?}: {:?}", each.glob, each.precision);
           });
  }
  return "--precision " + precision + join(kept, "", [](const KeptLayer& each) {
           return " --keep " + shell_word(each.glob + "=" + each.precision);
         });
}

std::string in_callers_spelling(std::string_view text) {
  if (text.find("Options::") == std::string_view::npos) return std::string(text);
  std::string result(text);
  for (const OptionSpellings& option : option_spellings) {
    const std::string spelling = callers_spelling(option);
    if (spelling == option.cpp) continue;
    for (std::size_t at = 0; (at = find_word(result, option.cpp)) != std::string::npos;)
      result.replace(at, option.cpp.size(), spelling);
  }
  return result;
}

}  // namespace opweld
