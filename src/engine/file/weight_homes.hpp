// Keeping a graph's weights in its engine file, without keeping them twice.
#pragma once

#include "engine/plan/build.hpp"

namespace opweld {

/// Gives each constant of `saved` a home: among the plan's constants if they hold it, and else
/// after them. Returns what must be written there, by offset.
std::map<std::int64_t, GraphData::Value> find_homes(SavedGraph& saved, const GraphData& graph,
                                                    const BuiltPlan& built);

}  // namespace opweld
