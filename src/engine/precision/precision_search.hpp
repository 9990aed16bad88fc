// `Precision::automatic`: finding the fastest mix of precisions that stays near to fp32.
#pragma once

#include "engine/plan/build.hpp"

namespace opweld {

inline constexpr double automatic_tolerance = 1e-2;

/// Who will run the mix. Another runtime cannot be timed, so it is taken to be a GPU's, on which
/// fewer bits are faster. It gets only the types that every one has: int8, fp16 and fp32.
enum class Runtime { own, other };

/// Tries mixes on the options' calibration samples. The numerics of `settings` give the layers that
/// the caller keeps, and those keep their precisions.
Numerics search_precisions(const GraphData& graph, const BuildSettings& settings,
                           const EngineOptions& options, Runtime runtime, const Store& store);

/// Prints the options that give the same mix with no search.
void announce_choice(const Numerics& numerics);

}  // namespace opweld
