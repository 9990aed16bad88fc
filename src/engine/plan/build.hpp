// From a graph to a plan: passes, then tactics, then memory.
#pragma once

#include "core/files/store.hpp"
#include "engine/plan/plan.hpp"
#include "engine/precision/numerics.hpp"

namespace opweld {

struct BuildSettings {
  Target target;
  /// Where tactics are timed. With none, all are compiled and checked, and the first is taken.
  std::optional<Device> device;
  Numerics numerics;
  bool tf32 = false;
  /// A plan of the same graph with other weights, whose tactics and kernels are taken.
  const Plan* precedent = nullptr;
  bool has_one_plan = false;  ///< For an engine that only runs samples.
};

struct BuiltPlan {
  Plan plan;
  /// Makers of the constant regions' bytes, by region.
  std::map<int, std::function<Buffer()>> constants;
  /// The graph's constant in each region that holds one as it is.
  std::map<int, GraphData::Value> values;
  Buffer network;  ///< TensorRT's own engine.
  std::set<std::string> warnings;
  std::vector<std::string> departures;  ///< The steps that the precedent had no answer for.
};

/// Every pass, in order. It needs no device.
void run_passes(GraphData& graph, const BuildSettings& settings);

BuiltPlan build_plan(GraphData graph, const BuildSettings& settings, const Store& store);

}  // namespace opweld
