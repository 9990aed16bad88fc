// Finding out which of an engine's requests may be joined, and which padded.
#pragma once

#include "opweld/batcher.hpp"
#include "serving/lane.hpp"

namespace opweld::serving {

/// Reads the engine's graph, and then runs made-up requests on `lane`, alone and joined. Throws if
/// the options do not fit the engine.
Batching probe(const Engine& engine, const BatcherOptions& options, Lane& lane);

}  // namespace opweld::serving
