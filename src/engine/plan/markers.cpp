#include "engine/plan/markers.hpp"

#include "builtins/control_flow.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

Step step_of(const GraphData::Node& node) {
  return {.name = node.name, .op = node.definition->schema().id};
}

// Each extent of a state that varies takes the value that it has in `source`.
void assign_extents(Step& step, const Operand& state, const Operand& source) {
  for (std::size_t axis = 0; axis < state.shape.size(); ++axis) {
    if (!identical(state.shape[axis], source.shape.at(axis)))
      step.assignments.push_back({state.shape[axis], source.shape[axis]});
  }
}

}  // namespace

std::optional<std::vector<Placed>> Markers::add(const GraphData::Node& node, const Values& inputs) {
  if (!node.is("read_number|if_start|if_else|if_end|loop_start|loop_end")) return std::nullopt;
  const Placed token{dense_operand(i64, {})};
  if (node.is("read_number")) {
    scheduler_.read_number(step_of(node), inputs[0], number_symbol(node.attributes));
    return inputs;
  }
  if (node.is("if_start")) {
    open(node, Condition(numbers_of(node)[0]));
    return Values{token};
  }
  Values values(inputs.begin() + node.definition->schema().input_position("values"), inputs.end());
  std::erase_if(values, [](const Placed& value) { return !value.operand.present; });
  if (blocks_.empty() && !node.is("loop_start"))
    fail("{} ends a block that nothing starts", node.name);
  if (node.is("if_end")) return end_branches(node, values);
  if (node.is("loop_end")) return end_loop(node, values);
  if (node.is("if_else")) {
    run_in_block(!blocks_.back().own);
  } else {
    values = start_loop(node, values);
  }
  values.insert(values.begin(), token);
  return values;
}

const Shape& Markers::numbers_of(const GraphData::Node& node) const {
  return graph_.values[node.input("numbers")].operand.values;
}

void Markers::open(const GraphData::Node& node, const Condition& condition) {
  blocks_.push_back({scheduler_.condition(), condition, &node,
                     static_cast<int>(scheduler_.schedule().steps.size())});
  run_in_block(condition);
}

// Where the outer block does not run, the condition's symbols may hold anything.
void Markers::run_in_block(const Condition& condition) {
  scheduler_.run_only_if(Condition(select(blocks_.back().outer, condition.indicator(), 0)));
}

Placed Markers::place(int value) {
  return scheduler_.place(graph_.values[value].operand, Region::Kind::temporary);
}

void Markers::copy_into(const Placed& from, const Location& to, const std::string& name) {
  Placed target{dense_operand(from.operand.dtype, from.operand.shape), to};
  target.operand.address = to.offset;
  scheduler_.copy(from, target, name);
}

Markers::Values Markers::end_branches(const GraphData::Node& node, const Values& values) {
  Values results;
  for (const int output : node.outputs) results.push_back(place(output));
  for (const std::size_t first : {results.size(), std::size_t{0}}) {
    run_in_block(first == 0 ? blocks_.back().own : !blocks_.back().own);
    for (std::size_t i = 0; i < results.size(); ++i)
      copy_into(values[first + i], results[i].location, node.name);
  }
  scheduler_.run_only_if(blocks_.back().outer);
  blocks_.pop_back();
  return results;
}

Markers::Values Markers::start_loop(const GraphData::Node& node, const Values& initials) {
  const LoopSymbols loop{node.attributes.at("name").data};
  Step step = step_of(node);
  step.assignments = {{loop.index(), 0}, {loop.goes(), numbers_of(node)[1]}};
  Values states;
  for (const Placed& initial : initials) {
    states.push_back(place(node.outputs[1 + states.size()]));
    copy_into(initial, states.back().location, node.name);
    assign_extents(step, states.back().operand, initial.operand);
  }
  scheduler_.assign(std::move(step));
  open(node, loop.index() < numbers_of(node)[0] && loop.goes() != 0);
  return states;
}

Markers::Values Markers::end_loop(const GraphData::Node& node, const Values& values) {
  const Block block = blocks_.back();
  const LoopSymbols loop{block.start->attributes.at("name").data};
  const auto count = node.attributes.at("states").as<std::int64_t>();
  const Values states(values.begin(), values.begin() + count);
  Values results = states;
  for (const Placed& item : std::span(values).subspan(2 * count)) {
    results.push_back(place(node.outputs[results.size()]));
    copy_into(item, {results.back().location.region, loop.index() * stored_bytes(item.operand)},
              node.name);
  }

  // A state that is another's next value must be set aside before any is written.
  Values nexts(values.begin() + count, values.begin() + 2 * count);
  for (Placed& next : nexts) {
    const auto holds_it = [&](const Placed& state) {
      return state.location.region == next.location.region;
    };
    if (std::ranges::none_of(states, holds_it)) continue;
    const Placed aside = scheduler_.place(dense_operand(next.operand.dtype, next.operand.shape),
                                          Region::Kind::temporary);
    scheduler_.copy(std::exchange(next, aside), aside, node.name);
  }
  Step step = step_of(node);
  step.assignments = {{loop.index(), loop.index() + 1}, {loop.goes(), numbers_of(node)[0]}};
  step.jump = block.first_step;
  for (std::size_t i = 0; i < states.size(); ++i) {
    copy_into(nexts[i], states[i].location, node.name);
    assign_extents(step, states[i].operand, nexts[i].operand);
  }
  scheduler_.assign(std::move(step));
  scheduler_.run_only_if(block.outer);
  blocks_.pop_back();
  return results;
}

}  // namespace opweld
