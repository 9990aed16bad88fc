#include "engine/plan/placement.hpp"

#include "builtins/builtins.hpp"
#include "core/text.hpp"

namespace opweld {

SharedPlacement::SharedPlacement(const GraphData& graph, std::size_t shared_values,
                                 Scheduler& scheduler, BuiltPlan& built)
    : scheduler_(scheduler), built_(built), sources_(shared_values) {
  for (const GraphData::Port& input : graph.inputs)
    built.plan.inputs.push_back(add_input(input, graph.values[input.value].operand));
}

Port SharedPlacement::add_input(const GraphData::Port& input, const Operand& operand) {
  Port port{input.name, operand};
  input_names_.insert(input.name);
  port.fill = input.options.fill;
  if (port.operand.has_values) return port;
  sources_[input.value] = scheduler_.place(port.operand, Region::Kind::external);
  port.region = sources_[input.value]->location.region;
  if (port.fill)
    port.filled = scheduler_.place(port.operand, Region::Kind::persistent).location.region;
  if (input.options.also.empty()) return port;

  const Placed staging = scheduler_.place(port.operand, Region::Kind::persistent);
  port.staging = staging.location.region;
  const Dim type = Dim::symbol(type_symbol(port), 0, std::ssize(input.options.also));
  for (const DType dtype : input.options.also) {
    const Placed given =
        scheduler_.place(dense_operand(dtype, port.operand.shape), Region::Kind::external);
    port.alternatives.push_back({dtype, given.location.region});
    scheduler_.add({.name = formatted("{} from {}", port.name, dtype),
                    .definition = own_operator("cast"),
                    .inputs = {given},
                    .attributes = {{"to", to_string(port.operand.dtype)}},
                    .outputs = {{staging}},
                    .runs = type == port.alternatives.size()});
  }
  return port;
}

Placed SharedPlacement::source(const GraphData& graph, int id) {
  const bool is_shared = id < std::ssize(sources_);
  if (is_shared && sources_[id]) return *sources_[id];
  const GraphData::Value& value = graph.values[id];
  if (!value.is_constant()) return {value.operand};
  Placed placed = scheduler_.place_constant(value.operand, [value] { return materialize(value); });
  built_.values[placed.location.region] = value;
  if (is_shared) sources_[id] = placed;
  return placed;
}

bool SharedPlacement::is_late(const std::string& name, const Operand& output) const {
  return input_names_.contains(name) || std::ranges::any_of(output.shape, [&](const Dim& extent) {
           return scheduler_.schedule().mentions_number(extent);
         });
}

const Placed& SharedPlacement::destination(const std::string& name, const Operand& operand) {
  if (!destinations_.contains(name)) {
    destinations_[name] = scheduler_.place(
        dense_operand(operand.dtype, operand.shape),
        is_late(name, operand) ? Region::Kind::persistent : Region::Kind::external);
    destinations_[name].operand.scale = operand.scale;
  }
  return destinations_[name];
}

Port SharedPlacement::add_output(const GraphData::Port& output) {
  const Placed& target = destinations_.at(output.name);
  Port port{.name = output.name,
            .operand = target.operand,
            .region = target.location.region,
            .fill = output.options.fill,
            .is_late = is_late(output.name, target.operand)};
  if (port.fill)
    port.filled = scheduler_.place(port.operand, Region::Kind::persistent).location.region;
  return port;
}

}  // namespace opweld
