// Operators with their tactics chosen and their tensors placed: what engines and direct calls run.
#pragma once

#include "operator/resolved.hpp"

namespace opweld {

/// A run of memory. Whoever runs the schedule says where each one is.
struct Region {
  enum class Kind : std::int32_t {
    temporary,   ///< Holds nothing before its first step or after its last.
    persistent,  ///< Like a temporary, but never shared with another.
    constant,
    external,  ///< The caller's.
  };

  Kind kind = Kind::temporary;
  Dim bytes;  ///< Never depends on a data-dependent extent, but may on a schedule's `numbers`.

  static auto fields(auto& r) { return std::tie(r.kind, r.bytes); }
};

constexpr Region::Kind last_enumerator(Region::Kind) { return Region::Kind::external; }

/// The symbol whose value is the `address_bits` of an external region.
inline std::string address_symbol(int region) { return "&" + std::to_string(region); }
inline bool is_address_symbol(std::string_view name) { return name.starts_with('&'); }

/// That symbol, for a region of these elements.
Dim unknown_address(int region, DType dtype);

struct Location {
  int region = -1;  ///< None for an omitted input or a shape.
  Dim offset;       ///< In bytes.

  static auto fields(auto& l) { return std::tie(l.region, l.offset); }
};

/// Where a data-dependent extent is written.
struct PlacedSize {
  Size size;
  DType dtype = i64;
  int region = 0;
  Dim offset;  ///< In bytes.

  static auto fields(auto& s) { return std::tie(s.size, s.dtype, s.region, s.offset); }
};

struct Assignment {
  Dim symbol;
  Dim value;

  static auto fields(auto& a) { return std::tie(a.symbol, a.value); }
};

/// The bytes that a step writes in a region whose memory follows the shapes. Those before `offset`
/// must stay as they are.
struct Reservation {
  int region = 0;
  Dim offset;
  Dim bytes;

  static auto fields(auto& r) { return std::tie(r.region, r.offset, r.bytes); }
};

struct Step {
  std::string name;
  OperatorId op;
  Request request;                      ///< Kept only to open a callback.
  std::vector<ResolvedTactic> tactics;  ///< The first whose guard holds runs.
  std::vector<Location> locations;      ///< Inputs, then outputs.
  std::vector<int> aliases;             ///< For each output, the input that it overwrites, or -1.
  int workspace = -1;
  Condition runs = true;
  std::vector<PlacedSize> sizes;        ///< Those that its inputs have.
  std::vector<PlacedSize> awaited;      ///< Those that the host must read before it can run.
  std::vector<Constraint> constraints;  ///< Those that depend on an awaited size.
  std::string sources;                  ///< Which tensors it reads, for errors.
  std::vector<Assignment> assignments;  ///< Made all at once, when it has run.
  int jump = -1;  ///< The earlier step that follows it when it has run, if it ends a loop.
  std::vector<Reservation> reservations;
  /// Whether a last resort is far slower than its other tactics. A formula has no others.
  bool has_slow_resort = false;
  /// If it refuses overflow: globs for the layers that would have to be kept in f32.
  std::vector<std::string> narrowed_layers;
  std::string epilogue_operators;  ///< The names of those that became its epilogue.

  /// The one that runs at these values; null if none can.
  const ResolvedTactic* tactic_at(const Bindings& bindings) const;
  bool is_slow_with(const ResolvedTactic& tactic) const {
    return has_slow_resort && tactic.last_resort;
  }
  bool has_callback() const;
  /// Why it cannot be recorded in a CUDA graph; empty if it can.
  std::string capture_obstacle() const;

  static auto fields(auto& s) {
    return std::tie(s.name, s.op, s.request, s.tactics, s.locations, s.aliases, s.workspace, s.runs,
                    s.sizes, s.awaited, s.constraints, s.sources, s.assignments, s.jump,
                    s.reservations, s.has_slow_resort, s.narrowed_layers, s.epilogue_operators);
  }
};

/// As `encoder.layer.0.output (opweld::linear)`.
std::string to_string(const Step& step);

struct StoredImage {
  std::string digest;
  std::string bytes;
  std::vector<std::string> origins;  ///< The `bundle_entry` of each kernel that compiled to it.

  static auto fields(auto& i) { return std::tie(i.digest, i.bytes, i.origins); }
};

struct Schedule {
  std::vector<Region> regions;
  std::vector<Step> steps;
  std::vector<StoredImage> images;
  std::vector<PlacedSize> sizes;
  std::vector<Constraint> constraints;  ///< To check whenever shapes change.
  /// The symbols that steps read from tensors or assign, so that the host learns them during a run.
  std::vector<std::string> numbers;

  /// The obstacle of the first step that has one.
  std::string capture_obstacle() const;
  /// Throws the first constraint that does not hold.
  void check_constraints(const Bindings& bindings) const;

  bool is_number(const Dim& symbol) const;
  bool mentions_number(const Dim& dim) const;

  /// How many steps from the start a recorded CUDA graph can stand for.
  std::size_t replayable_steps() const;

  static auto fields(auto& s) {
    return std::tie(s.regions, s.steps, s.images, s.sizes, s.constraints, s.numbers);
  }
};

}  // namespace opweld
