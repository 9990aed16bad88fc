// An engine on its device. A fresh build, a cache hit and a file all take this form.
#pragma once

#include <set>
#include <unordered_map>

#include "engine/file/engine_file.hpp"
#include "schedule/runner.hpp"

namespace opweld {

/// For each input, its shape or a shape input's numbers; nothing if it is omitted.
using GivenShapes = std::vector<std::optional<Extents>>;

struct LoadedEngine {
  /// `operators` must hold those whose callbacks it runs, besides the built-in ones.
  LoadedEngine(EngineFile file, Device device, std::vector<DefinitionPointer> operators,
               bool was_built);

  const Plan& plan() const { return file.plan; }

  EngineFile file;
  Device device;
  bool was_built;
  std::set<Path> sources;  ///< The files that it came from, which saving must not replace.
  Code code;
  Buffer constants;
  std::vector<Size> sizes;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  /// By name. The outputs' positions follow the inputs', and a name that both have is the input's.
  std::unordered_map<std::string_view, std::size_t> port_positions;
  /// For each extent that is not a constant, the first input and axis that have it.
  std::unordered_map<Dim, std::pair<std::size_t, std::size_t>> first_axes;
  std::string capture_obstacle;   ///< Empty if a run can be recorded in a CUDA graph.
  std::size_t kept_graphs = 512;  ///< By each execution.
  /// Sets the symbols of those outputs' extents that the plan has no formula for.
  std::function<void(const GivenShapes&, Bindings&)> bind_outputs;
};

/// A plan's inputs or outputs, as users see them.
std::vector<TensorSpec> specs_of(const Plan& plan, const std::vector<Port>& ports);

/// A line for each step.
std::string describe_steps(const Plan& plan);

}  // namespace opweld
