// The engines in the store, for one caller's options and one device.
#pragma once

#include <future>

#include "engine/loaded_engine.hpp"
#include "tensorrt/tensorrt.hpp"

namespace opweld {

/// Gives the TensorRT to use, if one turns out to be needed.
using FindTensorRt = std::function<const TensorRt&()>;

std::vector<DefinitionPointer> operators_in(const std::vector<Pack>& packs);

class EngineCache {
 public:
  /// What to build, if it must be built.
  struct Source {
    const GraphData& graph;  ///< Empty if TensorRT is given `network`.
    const NetworkSource* network = nullptr;
    /// It may throw, to keep the result from being used.
    std::function<void()> check = [] {};
  };

  EngineCache(const EngineOptions& options, FindTensorRt tensorrt);

  const Store& store() const { return store_; }
  /// From now on all is built and tuned again, whatever the store holds.
  void start_afresh() { store_.start_afresh(); }
  /// Those of the packs in the options and of any graph, besides opweld's own.
  const std::vector<DefinitionPointer>& operators() const { return operators_; }

  /// Sets the device, and a recipe's target. Throws if it cannot be built there.
  void choose_device(std::string_view name, Recipe& recipe);
  Device device() const { return device_; }
  /// Sets a recipe's software. A GPU's libraries load on another thread until then, which takes as
  /// long as reading a model's weights; so read those first.
  void add_software(Recipe& recipe) const;
  /// Adds the code that a graph needs to a recipe. TensorRT's plugins are added too.
  void add_operators(const GraphData& graph, Recipe& recipe);

  /// The engine under a key, unless there is none or it is damaged.
  std::optional<EngineFile> find(const std::string& key, bool reports_damage) const;

  /// The recipe's engine, which is built and stored unless another thread or process does so first.
  Engine open(const Recipe& recipe, const Source& source) const;
  /// The same with the tactics and kernels of a plan for other weights. It is not stored, since
  /// reading it back would take about as long.
  Engine refit(Recipe recipe, const GraphData& graph, const Plan& precedent) const;
  Engine load(EngineFile file, bool was_built) const;

 private:
  void start_loading_libraries();
  std::vector<Path> plugin_libraries() const;
  const TensorRt& tensorrt_with_plugins() const;
  /// It fills in the recipe's ranges.
  BuiltPlan build(Recipe& recipe, const Source& source, const Plan* precedent = nullptr) const;
  EngineFile build_and_store(Recipe recipe, const Source& source) const;

  const EngineOptions& options_;
  FindTensorRt tensorrt_;
  Store store_;
  Device device_;
  std::future<void> libraries_;
  std::vector<DefinitionPointer> operators_;
};

}  // namespace opweld
