#include "schedule/schedule.hpp"

#include <algorithm>

#include "core/dim/dim_node.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"

namespace opweld {

Dim unknown_address(int region, DType dtype) {
  return Dim::symbol(address_symbol(region), 0, buffer_alignment - 1, size_of(dtype));
}

const ResolvedTactic* Step::tactic_at(const Bindings& bindings) const {
  const auto found = std::ranges::find_if(
      tactics, [&](const ResolvedTactic& tactic) { return tactic.guard.evaluate(bindings); });
  return found != tactics.end() ? &*found : nullptr;
}

bool Step::has_callback() const {
  return std::any_of(tactics.begin(), tactics.end(), [](const ResolvedTactic& tactic) {
    return tactic.body == ResolvedTactic::Body::callback;
  });
}

std::string Step::capture_obstacle() const {
  if (!awaited.empty()) {
    return formatted("{} needs the size {} on the host", *this, awaited[0].size.symbol);
  }
  for (const ResolvedTactic& tactic : tactics) {
    if (tactic.body != ResolvedTactic::Body::callback || tactic.capturable) continue;
    return formatted("the tactic {} of {} is a callback that is not capturable", tactic.name,
                     *this);
  }
  return "";
}

std::string to_string(const Step& step) {
  return step.name.empty() ? step.op.name : formatted("{} ({})", step.name, step.op.name);
}

std::string Schedule::capture_obstacle() const {
  for (const Step& step : steps) {
    if (std::string obstacle = step.capture_obstacle(); !obstacle.empty()) return obstacle;
  }
  return "";
}

bool Schedule::is_number(const Dim& symbol) const {
  return std::ranges::count(numbers, symbol_name(symbol)) > 0;
}

bool Schedule::mentions_number(const Dim& dim) const {
  bool is_found = false;
  if (!numbers.empty())
    for_each_symbol(dim, [&](const Dim& symbol) { is_found |= is_number(symbol); });
  return is_found;
}

// A replay would leave out a step's assignments, on which later steps and the outputs rely.
std::size_t Schedule::replayable_steps() const {
  const auto needs_host = [](const Step& step) {
    return !step.assignments.empty() || !step.capture_obstacle().empty();
  };
  return std::ranges::find_if(steps, needs_host) - steps.begin();
}

void Schedule::check_constraints(const Bindings& bindings) const {
  for (const Constraint& constraint : constraints) {
    if (!constraint.holds.evaluate(bindings)) throw Error(constraint.violation(&bindings));
  }
}

}  // namespace opweld
