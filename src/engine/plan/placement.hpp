// The tensors that all of an engine's plans share: its inputs, outputs and constants.
#pragma once

#include "engine/plan/build.hpp"
#include "schedule/scheduler.hpp"

namespace opweld {

/// Each plan's graph starts as a copy of one graph, whose `shared_values` keep their numbers.
class SharedPlacement {
 public:
  /// Places the inputs, and adds the steps that convert them.
  SharedPlacement(const GraphData& graph, std::size_t shared_values, Scheduler& scheduler,
                  BuiltPlan& built);

  /// For a value that no node makes.
  Placed source(const GraphData& graph, int id);
  /// Where an output must end up.
  const Placed& destination(const std::string& name, const Operand& operand);
  /// Once each has a destination.
  Port add_output(const GraphData::Port& output);

 private:
  Port add_input(const GraphData::Port& input, const Operand& operand);
  bool is_late(const std::string& name, const Operand& output) const;

  Scheduler& scheduler_;
  BuiltPlan& built_;
  std::vector<std::optional<Placed>> sources_;
  std::set<std::string> input_names_;
  std::map<std::string, Placed> destinations_;
};

}  // namespace opweld
