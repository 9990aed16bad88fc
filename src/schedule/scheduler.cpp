// Placing tensors and emitting steps. choice.cpp picks the tactics.
#include "schedule/scheduler.hpp"

#include <algorithm>
#include <set>

#include "core/convert.hpp"
#include "core/digest.hpp"
#include "core/dim/dim_node.hpp"
#include "core/interruption.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"
#include "schedule/direction.hpp"
#include "schedule/reformat.hpp"

namespace opweld {
namespace {

// Every Dim that running a step evaluates on the host.
Shape evaluated_dims(const Step& step) {
  Shape dims;
  const auto add = [&](const Shape& more) { dims.insert(dims.end(), more.begin(), more.end()); };
  for (const Location& location : step.locations) dims.push_back(location.offset);
  for (const Assignment& assignment : step.assignments) dims.push_back(assignment.value);
  for (const Constraint& constraint : step.constraints) {
    dims.push_back(constraint.holds.indicator());
    for (const Operand& shown : constraint.shown) {
      add(shown.has_values ? shown.values : shown.shape);
    }
  }
  const bool in_place =
      std::any_of(step.aliases.begin(), step.aliases.end(), [](int i) { return i >= 0; });
  for (const ResolvedTactic& tactic : step.tactics) {
    dims.push_back(tactic.guard.indicator());
    add(tactic.numbers);
    for (const Launch& launch : tactic.launches) {
      add(launch.grid);
      add(launch.block);
      dims.push_back(launch.shared_bytes);
      for (const ArgumentData& argument : launch.arguments) {
        add(argument.numbers);
        for (const ArgumentData& member : argument.members) add(member.numbers);
      }
    }
    if (tactic.body != ResolvedTactic::Body::callback && !in_place) continue;
    for (const Operand& operand : tactic.operands) {
      add(operand.shape);
      add(operand.strides);
      add(operand.values);
    }
  }
  return dims;
}

bool mentions_size(const Shape& dims, const Size& size) {
  return std::any_of(dims.begin(), dims.end(),
                     [&](const Dim& dim) { return mentions(dim, symbol_name(size.symbol)); });
}

// Equal for tasks of one operator that get the same tactics.
std::string likeness_of(const Task& task, Request request, const Condition& condition) {
  request.scope.clear();
  request.target = {};
  Hasher likeness;
  likeness.add(wire::encode(request)).add(condition.indicator().serialize());
  likeness.add(join(task.only_tactics));
  for (const Task::Output& output : task.outputs)
    likeness.add(output.destination ? "given" : join(output.layouts));
  return likeness.digest();
}

// From its first element to the end of its last, for strides that are not negative.
Dim reached_bytes(const Operand& operand) {
  if (facts_of(operand.layout).blocked) return stored_bytes(operand);
  Dim last = 0;
  for (std::size_t axis = 0; axis < operand.shape.size(); ++axis)
    last = last + (operand.shape[axis] - 1) * operand.strides[axis];
  return (last + 1) * size_of(operand.dtype);
}

}  // namespace

Scheduler::Scheduler(Target target, std::optional<Device> device, const Store& store,
                     Bindings typical)
    : target_(std::move(target)), store_(store), typical_(std::move(typical)) {
  typical_.set(symbol_name(backwards_symbol()), 0);
  if (device) tuner_.emplace(*device, target_, store);
}

int Scheduler::add_region(Region::Kind kind, const Dim& bytes) {
  schedule_.regions.push_back({kind, bytes});
  return static_cast<int>(schedule_.regions.size()) - 1;
}

Placed Scheduler::place(Operand operand, Region::Kind kind) {
  const int region = add_region(kind, stored_bytes(operand));
  operand.is_constant = kind == Region::Kind::constant;
  operand.address = 0;
  if (kind == Region::Kind::external) {
    operand.address = unknown_address(region, operand.dtype);
    typical_.set(address_symbol(region), 0);
  }
  return {std::move(operand), {region}};
}

Placed Scheduler::place_constant(Operand operand, std::function<Buffer()> make) {
  Placed placed = place(std::move(operand), Region::Kind::constant);
  constants_[placed.location.region] = std::move(make);
  return placed;
}

Request Scheduler::request_for(const Task& task) const {
  std::vector<Operand> operands;
  operands.reserve(task.inputs.size());
  Shape dims;
  for (const Placed& input : task.inputs) {
    operands.push_back(input.operand);
    if (sizes_.empty()) continue;
    dims.insert(dims.end(), input.operand.shape.begin(), input.operand.shape.end());
    dims.insert(dims.end(), input.operand.values.begin(), input.operand.values.end());
  }
  Request request =
      make_request(task.definition->schema(), std::move(operands), task.attributes, task.epilogue);
  request.scope = task.name;
  request.target = target_;
  request.binds_scalars = task.binds_scalars;
  request.refuses_overflow = !task.narrowed_layers.empty();
  request.set_typical(typical_);
  std::copy_if(sizes_.begin(), sizes_.end(), std::back_inserter(request.sizes),
               [&](const Size& size) { return mentions_size(dims, size); });
  for (const Task::Output& output : task.outputs) {
    request.destinations.push_back(output.destination ? output.destination->operand
                                                      : output.preferred);
  }
  return request;
}

Step Scheduler::step_for(const Task& task, Request request) const {
  const Schema& schema = task.definition->schema();
  Step step{.name = task.name,
            .op = schema.id,
            .request = std::move(request),
            .runs = task.runs && condition_ && is_in_class_,
            .sources = task.sources,
            .narrowed_layers = task.narrowed_layers,
            .epilogue_operators = task.epilogue_operators};
  const auto is_for_here = [&](const TacticName& tactic) { return tactic.device == target_.kind; };
  step.has_slow_resort =
      !schema.is_formula() && std::ranges::count_if(schema.tactics, is_for_here) > 1;
  for (std::size_t i = 0; i < task.outputs.size(); ++i) {
    step.aliases.push_back(schema.aliased_input(i));
  }
  for (const PlacedSize& placed : schedule_.sizes) {
    for (const Size& size : step.request.sizes) {
      if (identical(size.symbol, placed.size.symbol)) step.sizes.push_back(placed);
    }
  }
  return step;
}

void Scheduler::add_constraints(const ResolvedSignature& signature, Step& step) {
  if (plans_ > 1) return;
  for (Constraint constraint : signature.constraints) {
    const Dim& holds = constraint.holds.indicator();
    const auto is_in_it = [&](const Size& size) { return mentions_size({holds}, size); };
    if (!condition_.always() || schedule_.mentions_number(holds) ||
        std::ranges::any_of(sizes_, is_in_it)) {
      step.constraints.push_back(std::move(constraint));
      continue;
    }
    // Shapes that are still on the device cannot be shown.
    const auto is_late = [&](const Operand& shown) {
      return schedule_.mentions_number(volume(shown.shape) + volume(shown.values));
    };
    if (!step.sizes.empty() ||
        (!schedule_.numbers.empty() && std::ranges::any_of(constraint.shown, is_late)))
      constraint.shown.clear();
    if (!constraint.holds.evaluate(typical_)) throw Error(constraint.violation(&typical_));
    constraint.message = formatted("{}: {}", step, constraint.message);
    schedule_.constraints.push_back(std::move(constraint));
  }
}

// A model repeats its layers, so most tasks are like an earlier one.
Scheduler::Resolution Scheduler::resolve(const Task& task, Step& step) {
  const std::pair key(task.definition, likeness_of(task, step.request, step.runs));
  if (const auto known = resolved_.find(key); known != resolved_.end()) {
    add_constraints(known->second.signature, step);
    return known->second;
  }
  Resolution resolution{task.definition->signature(step.request)};
  add_constraints(resolution.signature, step);
  if (!std::ranges::all_of(resolution.signature.outputs, &Operand::has_values))
    resolution.tactics = choose(task, step);
  // Its own data-dependent extents are named after the task.
  if (resolution.signature.sizes.empty()) resolved_.emplace(key, resolution);
  return resolution;
}

std::vector<Placed> Scheduler::add(Task task) {
  const Schema& schema = task.definition->schema();
  task.outputs.resize(std::max(task.outputs.size(), schema.outputs.size()));
  task.inputs.resize(std::max(task.inputs.size(), schema.inputs.size()));
  return about(Step{.name = task.name, .op = schema.id}, [&] {
    check_interruption();
    Step step = step_for(task, request_for(task));
    Resolution resolution = resolve(task, step);
    step.tactics = std::move(resolution.tactics);
    std::vector<Placed> outputs = emit(task, std::move(step), resolution.signature);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const std::optional<Placed>& destination = task.outputs[i].destination;
      if (!destination || destination->location.region == outputs[i].location.region) continue;
      copy(outputs[i], *destination, task.name);
      if (!outputs[i].operand.has_values) outputs[i] = *destination;
    }
    return outputs;
  });
}

std::vector<Placed> Scheduler::emit(const Task& task, Step step,
                                    const ResolvedSignature& signature) {
  std::vector<Placed> outputs;
  for (const Operand& output : signature.outputs) outputs.push_back({output});
  if (step.tactics.empty() || step.tactics[0].body == ResolvedTactic::Body::view) emit_check(step);
  if (step.tactics.empty()) return outputs;
  const ResolvedTactic& tactic = step.tactics[0];
  const std::size_t inputs = task.inputs.size();
  for (std::size_t i = 0; i < inputs; ++i) {
    const Operand& wanted = tactic.operands[i];
    Placed input;
    if (wanted.present && !wanted.has_values) {
      // An in-place body may change the copy that it is given.
      const bool is_changed = std::ranges::count(step.aliases, i) > 0;
      input = is_changed ? arranged(task.inputs[i], wanted, task.name)
                         : shared_arrangement(task.inputs[i], wanted, task.name);
    }
    if (may_overrun(step, i, input)) input = copied_with_gaps(input, wanted, task.name);
    step.locations.push_back(input.location);
  }
  if (tactic.body == ResolvedTactic::Body::view) {
    Placed view{tactic.operands.back(), step.locations[0]};
    const Dim bytes = tactic.view_offset * size_of(view.operand.dtype);
    view.operand.address = tactic.operands[0].address + bytes;
    view.operand.is_constant = tactic.operands[0].is_constant;
    view.operand.scale = tactic.operands[0].scale;
    view.location.offset = view.location.offset + bytes;
    return {view};
  }

  for (const Size& size : signature.sizes) {
    sizes_.push_back(size);
    typical_.set(symbol_name(size.symbol),
                 std::max<std::int64_t>(size.typical.evaluate(typical_), 0));
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    Operand operand = tactic.operands[inputs + i];
    if (!identical(operand.shape, signature.outputs[i].shape)) {
      // The body saw upper bounds, and wrote its elements as if for the true extents.
      operand.shape = signature.outputs[i].shape;
      operand.strides = layout_strides(operand.shape, operand.layout);
    }
    if (!operand.has_values) outputs[i] = place_output(task, step, i, std::move(operand));
    step.locations.push_back(outputs[i].location);
  }
  for (const Size& size : signature.sizes) {
    const Placed& holder = outputs[size.output];
    Region& region = schedule_.regions[holder.location.region];
    if (region.kind == Region::Kind::temporary) region.kind = Region::Kind::persistent;
    schedule_.sizes.push_back({size, holder.operand.dtype, holder.location.region});
  }
  Dim workspace;
  for (const ResolvedTactic& each : step.tactics) workspace = max(workspace, each.workspace);
  if (workspace.max() > 0) step.workspace = add_region(Region::Kind::temporary, workspace);

  choose_direction(step);
  await_sizes(step);
  if (!step.has_callback()) {
    step.request = {};
  } else if (std::count(operators_.begin(), operators_.end(), task.definition) == 0) {
    operators_.push_back(task.definition);
  }
  schedule_.steps.push_back(std::move(step));
  return outputs;
}

void Scheduler::choose_direction(Step& step) {
  const bool is_backwards = !std::exchange(ran_backwards_, false);
  for (ResolvedTactic& tactic : step.tactics) {
    if (set_direction(tactic, is_backwards) && &tactic == step.tactics.data())
      ran_backwards_ = is_backwards;
  }
}

// An operator that runs nothing still has its data-dependent constraints checked.
void Scheduler::emit_check(const Step& step) {
  if (step.constraints.empty()) return;
  emit_on_host({.name = step.name, .op = step.op, .constraints = step.constraints}, "check");
}

void Scheduler::emit_on_host(Step step, const char* tactic) {
  step.tactics = {{.name = tactic, .operands = std::vector<Operand>(step.locations.size())}};
  step.runs = condition_;
  await_sizes(step);
  schedule_.steps.push_back(std::move(step));
}

void Scheduler::start_plan(const SizeClass& sizes, const Bindings& typical) {
  class_ = sizes;
  is_in_class_ = sizes.holds();
  ++plans_;
  for (const auto& [name, value] : typical.values()) typical_.set(name, value);
  run_only_if(true);
}

void Scheduler::run_only_if(const Condition& condition) {
  condition_ = condition;
  // A copy that one block has made may never have been made when another runs.
  for (auto& [region, copies] : arrangements_)
    std::erase_if(copies, [](const auto& copy) { return !copy.second.operand.is_constant; });
}

void Scheduler::read_number(Step step, const Placed& value, const Dim& symbol) {
  schedule_.numbers.emplace_back(symbol_name(symbol));
  step.locations = {value.location};
  step.awaited = {{{symbol, Dim::unbounded}, i64, value.location.region, value.location.offset}};
  emit_on_host(std::move(step), "read");
}

void Scheduler::assign(Step step) {
  for (const Assignment& assignment : step.assignments) {
    if (!schedule_.is_number(assignment.symbol))
      schedule_.numbers.emplace_back(symbol_name(assignment.symbol));
  }
  emit_on_host(std::move(step), "count");
}

Placed Scheduler::place_output(const Task& task, const Step& step, std::size_t index,
                               Operand operand) {
  const std::optional<Placed>& destination = task.outputs[index].destination;
  if (destination && same_arrangement(destination->operand, operand)) return *destination;
  if (const int alias = step.aliases[index]; alias >= 0) {
    const Location& input = step.locations[alias];
    const bool is_a_copy = input.region != task.inputs[alias].location.region;
    const bool is_expendable =
        std::count(task.expendable.begin(), task.expendable.end(), input.region) > 0;
    const auto readers =
        std::count_if(step.locations.begin(), step.locations.end(),
                      [&](const Location& other) { return other.region == input.region; });
    if ((is_a_copy || is_expendable) && readers == 1 && !constants_.contains(input.region)) {
      operand.address = is_a_copy ? 0 : task.inputs[alias].operand.address;
      arrangements_.erase(input.region);
      return {std::move(operand), input};
    }
  }
  return place(std::move(operand), Region::Kind::temporary);
}

void Scheduler::await_sizes(Step& step) {
  if (sizes_.empty()) return;
  const Shape dims = evaluated_dims(step);
  for (const PlacedSize& placed : schedule_.sizes) {
    const std::string name(symbol_name(placed.size.symbol));
    if (std::count(awaited_.begin(), awaited_.end(), name) > 0 ||
        !mentions_size(dims, placed.size)) {
      continue;
    }
    step.awaited.push_back(placed);
    if (condition_.always()) awaited_.push_back(name);
  }
}

Task Scheduler::copy_task(const Placed& from, const Operand& to) const {
  if (from.operand.has_values && from.location.region < 0) {
    return {.definition = write_shape_operator(), .inputs = {from}};
  }
  if (copy_ && to.layout == Layout::linear && !facts_of(from.operand.layout).blocked) {
    return {.definition = copy_, .inputs = {from}};
  }
  return {.definition = reformat_operator(),
          .inputs = {from, {shape_operand(to.strides)}},
          .attributes = {{"layout", to_string(to.layout)}}};
}

void Scheduler::copy(const Placed& from, const Placed& to, const std::string& name) {
  Task task = copy_task(from, to.operand);
  task.name = name;
  task.outputs = {{to}};
  add(std::move(task));
}

Placed Scheduler::arranged(const Placed& value, const Operand& wanted, const std::string& name) {
  if (value.location.region >= 0 && reads_in_place(value.operand, wanted)) return value;
  if (is_rearranged_at_build(value.operand)) {
    return place_constant(wanted, [value, wanted, make = constants_.at(value.location.region)] {
      const Buffer source = make();
      Buffer result = allocate_host(stored_bytes(wanted).value());
      void* start = static_cast<std::byte*>(source.data) + value.location.offset.value();
      reformat_on_host(view_of(wanted, {}, result.data), view_of(value.operand, {}, start));
      return result;
    });
  }
  return copied(value, wanted, name);
}

Placed Scheduler::shared_arrangement(const Placed& value, const Operand& wanted,
                                     const std::string& name) {
  if (value.location.region < 0 || reads_in_place(value.operand, wanted))
    return arranged(value, wanted, name);
  const std::string key =
      formatted("{} {} {} {} {} {}", value.location.offset, value.operand, value.operand.strides,
                value.operand.layout, wanted.strides, wanted.layout);
  std::map<std::string, Placed>& made = arrangements_[value.location.region];
  if (const auto found = made.find(key); found != made.end()) return found->second;
  return made[key] = arranged(value, wanted, name);
}

Placed Scheduler::copied(const Placed& value, const Operand& wanted, const std::string& name) {
  Placed result = place(wanted, Region::Kind::temporary);
  copy(value, result, name);
  return result;
}

// The tactic has accepted the strides of a view, so the copy needs room for the view's gaps.
Placed Scheduler::copied_with_gaps(const Placed& value, const Operand& wanted,
                                   const std::string& name) {
  Placed result{wanted, {add_region(Region::Kind::temporary, max(reached_bytes(wanted), 0))}};
  result.operand.is_constant = false;
  result.operand.address = 0;
  copy(value, result, name);
  return result;
}

// A tensor map reads whole tiles up to an extent's bound, and a slice may have no memory there.
bool Scheduler::may_overrun(const Step& step, std::size_t input, const Placed& value) const {
  const auto maps_it = [&](const ArgumentData& argument) {
    return argument.kind == ArgumentData::Kind::tensor_map &&
           argument.position == static_cast<std::int64_t>(input);
  };
  bool is_mapped = false;
  for (const ResolvedTactic& tactic : step.tactics) {
    for (const Launch& launch : tactic.launches)
      is_mapped |= std::ranges::any_of(launch.arguments, maps_it);
  }
  if (!is_mapped) return false;
  const Dim bytes = stored_bytes(value.operand);
  if (identical(bytes, at_upper_bounds(bytes, sizes_))) return false;
  const Dim& offset = value.location.offset;
  return !offset.is_constant() ||
         !(offset + reached_bytes(value.operand) <= schedule_.regions[value.location.region].bytes)
              .always();
}

Schedule Scheduler::finish() {
  for (Region& region : schedule_.regions) region.bytes = at_upper_bounds(region.bytes, sizes_);

  std::set<std::string> launched;
  for (const Step& step : schedule_.steps) {
    for (const ResolvedTactic& tactic : step.tactics) {
      for (const Launch& launch : tactic.launches) launched.insert(launch.image);
    }
  }
  std::erase_if(schedule_.images,
                [&](const StoredImage& image) { return !launched.contains(image.digest); });
  return std::move(schedule_);
}

}  // namespace opweld
