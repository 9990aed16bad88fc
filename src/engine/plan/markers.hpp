// Scheduling the nodes that mark branches and loops. builtins/control_flow.hpp describes them.
#pragma once

#include "graph/graph_data.hpp"
#include "schedule/scheduler.hpp"

namespace opweld {

class Markers {
 public:
  Markers(const GraphData& graph, Scheduler& scheduler) : graph_(graph), scheduler_(scheduler) {}

  /// Adds a marker's steps, and returns its outputs. Nothing for any other node.
  std::optional<std::vector<Placed>> add(const GraphData::Node& node,
                                         const std::vector<Placed>& inputs);

 private:
  using Values = std::vector<Placed>;

  struct Block {
    Condition outer;
    Condition own;
    const GraphData::Node* start;
    int first_step;
  };

  Values end_branches(const GraphData::Node& node, const Values& values);
  Values start_loop(const GraphData::Node& node, const Values& initials);
  Values end_loop(const GraphData::Node& node, const Values& values);

  const Shape& numbers_of(const GraphData::Node& node) const;
  void open(const GraphData::Node& node, const Condition& condition);
  void run_in_block(const Condition& condition);
  Placed place(int value);
  void copy_into(const Placed& from, const Location& to, const std::string& name);

  const GraphData& graph_;
  Scheduler& scheduler_;
  std::vector<Block> blocks_;
};

}  // namespace opweld
