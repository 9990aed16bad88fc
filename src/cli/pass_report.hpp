// What the passes do to an engine's graph, for `opweld inspect`.
#pragma once

#include "cli/command.hpp"

namespace opweld::cli {

struct PassQuestion {
  bool lists_rules = false;
  std::string after;  ///< A pass, after which to show the graph.
  std::vector<std::string> packs;
};

/// Runs the passes again, for the device that the engine was built for. It needs no such device.
Report describe_passes(const std::string& engine, const PassQuestion& question);

}  // namespace opweld::cli
