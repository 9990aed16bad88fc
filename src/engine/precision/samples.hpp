// Running a graph on sample inputs, to learn what its values are.
#pragma once

#include "engine/plan/build.hpp"

namespace opweld {

/// An engine that is in no cache. `store` serves for its kernels and timings.
Engine build_in_memory(const GraphData& graph, const BuildSettings& settings, const Store& store);

/// Cuts samples along their first axis, into batches of the size that the engine is tuned for.
std::vector<Tensors> batches_of(const Tensors& samples, const Engine& engine);

/// How many one of those batches has.
std::int64_t samples_in(const Tensors& batch, const Engine& engine);

/// Stands for the options' samples, ranges and tolerance in a key; empty if they have none.
std::string ranges_digest(const EngineOptions& options);

/// Gives each GEMM that is to have 8 bits its range: from the options' `ranges`, else from their
/// samples in fp32, else the one that it has. Throws if one is left without.
void find_ranges(Numerics& numerics, const GraphData& graph, const EngineOptions& options,
                 const std::function<Device()>& device, const Store& store);

}  // namespace opweld
