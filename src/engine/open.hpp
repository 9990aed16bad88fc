// The ways to an engine: from a graph through the cache, and from a file.
#pragma once

#include "engine/loaded_engine.hpp"

namespace opweld {

/// A recipe for this machine, with no graph yet. Throws if the device lacks the precision.
Recipe recipe_for(Device device, Precision precision, const EngineOptions& options);

/// The operators in a graph that are neither opweld's own nor formulas, each once, by name.
std::vector<DefinitionPointer> foreign_operators(const GraphData& graph);

/// The engines in the store.
class EngineCache {
 public:
  const Store& store() const { return store_; }
  /// From now on all is built and tuned again, whatever the store holds.
  void start_afresh() { store_.start_afresh(); }

  /// The engine under a key, unless there is none or it is damaged.
  std::optional<EngineFile> find(const std::string& key, bool reports_damage) const;

  /// Builds the recipe's engine and stores it, unless another thread or process does so first.
  /// `check` may throw to keep the result out of the cache.
  Engine build(const Recipe& recipe, const GraphData& graph, Device device,
               const std::function<void()>& check) const;

 private:
  Store store_;
};

/// Throws, naming each tensor, field and both values, unless the engine is as the options expect.
void check_expectations(const Engine& engine, const EngineOptions& options);

/// Opens an engine file, or what was built from it for this machine.
Engine open_engine_file(const Path& path, const EngineOptions& options);

}  // namespace opweld
