// What an engine runs, as plain data.
#pragma once

#include "core/wire.hpp"
#include "graph/saved_graph.hpp"
#include "schedule/schedule.hpp"
#include "schedule/size_class.hpp"

namespace opweld {

struct Port {
  /// Another type that an input takes. It lies in `region`, and a step converts it into `staging`.
  struct Alternative {
    DType dtype = f32;
    int region = -1;
    static auto fields(auto& a) { return std::tie(a.dtype, a.region); }
  };

  std::string name;
  Operand operand;
  int region = -1;  ///< None for a shape input.
  std::vector<Alternative> alternatives;
  int staging = -1;
  std::optional<double> fill;  ///< An output that has one needs no buffer.
  int filled = -1;             ///< The region that stands in for an omitted buffer.

  /// For an output whose shape the host learns only during a run, or that has an input's name. It
  /// is made in the engine's own memory, and then copied out.
  bool is_late = false;

  /// What `set_shapes` gives: the shape, or a shape input's numbers.
  const Shape& extents() const { return operand.has_values ? operand.values : operand.shape; }

  static auto fields(auto& p) {
    return std::tie(p.name, p.operand, p.region, p.alternatives, p.staging, p.fill, p.filled,
                    p.is_late);
  }
};

/// The symbol that says which type an input came in: 0 for its own, else 1 + the alternative's
/// index.
inline std::string type_symbol(const Port& port) { return "#" + port.name; }

/// The symbol that is 1 in a run that has no buffer for an optional output.
inline std::string omission_symbol(const std::string& output) { return "#no " + output; }

/// The steps `first..end` are the plan for a class of sizes.
struct ClassSteps {
  SizeClass sizes;
  int first = 0;
  int end = 0;

  static auto fields(auto& c) { return std::tie(c.sizes, c.first, c.end); }
};

struct Plan {
  std::vector<SavedGraph::Symbol> symbols;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  Schedule schedule;
  /// For each region, where it starts in the arena or among the constants; -1 if it is in neither.
  std::vector<std::int64_t> offsets;
  std::int64_t arena_bytes = 0;
  std::int64_t constant_bytes = 0;
  /// Where TensorRT's own engine lies among the file's weights, if there is one.
  std::int64_t network_offset = 0;
  std::int64_t network_bytes = 0;
  /// The regions that have no bound. Each list shares one allocation, which grows with the shapes.
  std::vector<wire::List<int>> slots;
  /// Empty if one plan serves all sizes. Otherwise the first is for the typical ones.
  std::vector<ClassSteps> classes;

  /// All steps but those for other sizes than the typical ones.
  std::span<const Step> typical_steps() const {
    return std::span(schedule.steps)
        .first(classes.empty() ? schedule.steps.size() : classes[0].end);
  }

  /// Those of one class's plan; all of them if there is no such class.
  std::span<const Step> steps_of(const SizeClass& sizes) const {
    for (const auto& [own, first, end] : classes) {
      if (own.least == sizes.least && own.most == sizes.most)
        return std::span(schedule.steps).subspan(first, end - first);
    }
    return schedule.steps;
  }

  static auto fields(auto& p) {
    return std::tie(p.symbols, p.inputs, p.outputs, p.schedule, p.offsets, p.arena_bytes,
                    p.constant_bytes, p.network_offset, p.network_bytes, p.slots, p.classes);
  }
};

/// Sets `offsets` and the two sizes for the largest shapes, and for regions that have no largest,
/// `slots` and the steps' reservations. Temporaries whose steps do not overlap share memory, and
/// constants that no step reads are left out.
void plan_memory(Plan& plan);

/// The most that the arena has to hold during any one step, so the least that it could be.
std::int64_t live_bytes(const Plan& plan);

/// The values that a plan was tuned at, for all its symbols.
Bindings typical_bindings(const Plan& plan);

/// Throws if an index or offset points outside the plan.
void validate(const Plan& plan);

}  // namespace opweld
