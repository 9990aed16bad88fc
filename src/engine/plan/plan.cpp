#include "engine/plan/plan.hpp"

#include <algorithm>

#include "core/dim/dim_node.hpp"
#include "core/text.hpp"
#include "schedule/launch.hpp"

namespace opweld {
namespace {

void require_sound(bool holds, const char* part) {
  if (!holds) fail("it is damaged: its plan has {} that does not fit the rest", part);
}

void validate_step(const Step& step, std::int64_t regions) {
  const auto is_region = [&](int region) { return region >= -1 && region < regions; };
  const auto inputs = std::ssize(step.locations) - std::ssize(step.aliases);
  require_sound(!step.tactics.empty() && inputs >= 0 && is_region(step.workspace), "a step");
  for (const Location& location : step.locations)
    require_sound(is_region(location.region), "a tensor");
  for (const Reservation& each : step.reservations)
    require_sound(each.region >= 0 && is_region(each.region), "a reservation");
  for (const PlacedSize& size : step.awaited)
    require_sound(size.region >= 0 && is_region(size.region), "a size");
  for (const int alias : step.aliases) require_sound(alias >= -1 && alias < inputs, "an alias");
  for (const ResolvedTactic& tactic : step.tactics) {
    require_sound(tactic.operands.size() == step.locations.size(), "a tactic");
    for (const Launch& launch : tactic.launches) {
      require_sound(
          launch.is_memset() || (launch.arguments.size() <= launch.kernel.parameters.size() &&
                                 launch.grid.size() == 3 && launch.block.size() == 3),
          "a launch");
      for (std::size_t i = 0; !launch.is_memset() && i < launch.arguments.size(); ++i) {
        require_sound(stays_within(launch.arguments[i], launch.kernel.parameters[i]), "a record");
      }
    }
  }
}

}  // namespace

Bindings typical_bindings(const Plan& plan) {
  Bindings typical;
  for (const SavedGraph::Symbol& symbol : plan.symbols) typical.set(symbol.name, symbol.typical);
  for (const PlacedSize& placed : plan.schedule.sizes) {
    typical.set(symbol_name(placed.size.symbol),
                std::max<std::int64_t>(placed.size.typical.evaluate(typical), 0));
  }
  for (int region = 0; region < std::ssize(plan.schedule.regions); ++region) {
    if (plan.schedule.regions[region].kind != Region::Kind::external) continue;
    typical.set(address_symbol(region), 0);
  }
  return typical;
}

void validate(const Plan& plan) {
  const std::vector<Region>& regions = plan.schedule.regions;
  const auto is_region = [&](int region) { return region >= 0 && region < std::ssize(regions); };
  require_sound(
      plan.offsets.size() == regions.size() && plan.constant_bytes >= 0 && plan.arena_bytes >= 0,
      "a memory plan");
  for (std::size_t i = 0; i < regions.size(); ++i) {
    const std::int64_t room =
        regions[i].kind == Region::Kind::constant ? plan.constant_bytes : plan.arena_bytes;
    require_sound(plan.offsets[i] < 0 || regions[i].bytes.max() <= room - plan.offsets[i],
                  "a region");
  }
  for (const Port& port : plan.inputs) {
    require_sound(port.operand.has_values || is_region(port.region), "an input");
    require_sound(!port.fill || is_region(port.filled), "an input");
    for (const Port::Alternative& alternative : port.alternatives) {
      require_sound(is_region(alternative.region) && is_region(port.staging), "an input");
    }
  }
  for (const Port& port : plan.outputs)
    require_sound(is_region(port.region) && (!port.fill || is_region(port.filled)), "an output");
  for (const PlacedSize& size : plan.schedule.sizes)
    require_sound(is_region(size.region), "a size");
  for (const ClassSteps& each : plan.classes) {
    require_sound(
        0 <= each.first && each.first <= each.end && each.end <= std::ssize(plan.schedule.steps),
        "a class of sizes");
  }
  for (const wire::List<int>& slot : plan.slots)
    require_sound(std::ranges::all_of(slot.items, is_region), "a slot");
  for (const Step& step : plan.schedule.steps) {
    require_sound(
        step.jump == -1 || (step.jump > 0 && step.jump <= &step - plan.schedule.steps.data()),
        "a loop");
    validate_step(step, std::ssize(regions));
  }
}

}  // namespace opweld
