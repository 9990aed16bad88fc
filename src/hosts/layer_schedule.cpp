#include "hosts/layer_schedule.hpp"

#include <algorithm>

#include "core/digest.hpp"
#include "core/dim/dim_node.hpp"
#include "core/layout.hpp"
#include "core/text.hpp"
#include "schedule/scheduler.hpp"

namespace opweld {
namespace {

Operand in_layout(Operand operand, const PluginTensor& tensor) {
  if (!operand.present) return operand;
  operand.has_values = false;
  operand.layout = tensor.layout;
  operand.strides = layout_strides(operand.shape, tensor.layout);
  operand.scale = tensor.scale;
  return operand;
}

}  // namespace

// From its name, so that it means the same to a later build of the pack.
std::int32_t tactic_number(const std::string& name) {
  return 1 + std::stoi(digest_of(name).substr(0, 7), nullptr, 16);
}

LayerSchedule::LayerSchedule(const Layer& layer, PluginTensors tensors)
    : layer_(layer),
      tensors_(tensors.begin(), tensors.end()),
      inputs_(tensors.size() - layer.schema().outputs.size()) {
  if (inputs_ > tensors.size()) fail("it was given only {} tensors", tensors.size());
  Layer::Shapes shapes{{}, layer.facts.values};
  std::vector<DType> types;
  for (const PluginTensor& input : tensors.first(inputs_)) {
    shapes.tensors.push_back({symbolic_shape(types.size(), input.shape)});
    types.push_back(input.dtype);
  }
  request_ = layer.request_for(shapes, types);
  request_.target = layer.target();
  for (std::size_t i = 0; i < inputs_; ++i) {
    Operand& input = request_.inputs[layer.position_of(i)];
    input.scale = tensors[i].scale;
    operands_.push_back(in_layout(input, tensors[i]));
  }
  signature_ = layer.definition()->signature(request_);
  for (const Operand& output : signature_.outputs) {
    const PluginTensor& given = tensors[operands_.size()];
    const bool is_narrowed =
        given.dtype == i32 && holds_size(signature_, operands_.size() - inputs_);
    if ((given.dtype != output.dtype && !is_narrowed) ||
        given.shape.size() != output.shape.size()) {
      fail("its output {} is {}, but the host has {}{}", output.name, output, given.dtype,
           given.shape);
    }
    operands_.push_back(in_layout(output, given));
  }
  find_witnesses();
  bind(tensors, &PluginTensor::opt, typical_);
  for (std::size_t i = 0; i < request_.inputs.size() + signature_.outputs.size(); ++i) {
    typical_.set(address_symbol(static_cast<int>(i)), 0);
  }
  request_.set_typical(typical_);
  tactics_ = layer.tactics_for(request_, tensors, inputs_);
}

void LayerSchedule::find_witnesses() {
  std::vector<std::string> unknown;
  for (const LayerFacts::Numbers& values : layer_.facts.values) {
    for (const Dim& value : values.items) {
      if (!value.is_constant()) unknown.emplace_back(symbol_name(value));
    }
  }
  const auto shows = [&](const Dim& extent, const std::string& name) {
    const auto at = [&](std::int64_t value) {
      return substitute(
          extent, [&](const Dim& symbol) { return symbol_name(symbol) == name ? value : symbol; });
    };
    const auto is_in_it = [&](const std::string& other) { return mentions(extent, other); };
    if (!is_in_it(name) || std::count_if(unknown.begin(), unknown.end(), is_in_it) > 1 ||
        !identical(at_upper_bounds(extent, signature_.sizes), extent)) {
      return false;
    }
    const Dim slope = at(2) - at(1);
    return slope.is_constant() && slope.value() != 0 &&
           identical(extent, at(1) + slope * (Dim::symbol(name, -Dim::unbounded) - 1));
  };
  const auto take = [&](const std::string& name) {
    for (std::size_t output = inputs_; output < operands_.size(); ++output) {
      for (std::size_t axis = 0; axis < operands_[output].shape.size(); ++axis) {
        if (!shows(operands_[output].shape[axis], name)) continue;
        witnesses_.push_back({name, output, axis});
        return true;
      }
    }
    return false;
  };
  while (!unknown.empty()) {
    const auto found = std::find_if(unknown.begin(), unknown.end(), take);
    if (found == unknown.end()) {
      fail(
          "the host gives no shape input at run time, so {} must be constant, or be told by an "
          "output's extent",
          unknown[0]);
    }
    unknown.erase(found);
  }
}

void LayerSchedule::bind(PluginTensors tensors, Extents PluginTensor::*member,
                         Bindings& bindings) const {
  for (std::size_t i = 0; i < inputs_; ++i) {
    for (std::size_t axis = 0; axis < operands_[i].shape.size(); ++axis) {
      const Dim& extent = operands_[i].shape[axis];
      if (!extent.is_constant()) bindings.set(symbol_name(extent), (tensors[i].*member)[axis]);
    }
  }
  for (const auto& [symbol, output, axis] : witnesses_) {
    const Dim& extent = operands_[output].shape[axis];
    bindings.set(symbol, 0);
    const std::int64_t start = extent.evaluate(bindings);
    bindings.set(symbol, 1);
    bindings.set(symbol,
                 ((tensors[output].*member)[axis] - start) / (extent.evaluate(bindings) - start));
  }
}

bool LayerSchedule::serves(PluginTensors tensors) const {
  const auto fits = [&](const PluginTensor& own, const PluginTensor& given) {
    const auto is_allowed = [&](std::int64_t fixed, std::int64_t extent) {
      return fixed < 0 || fixed == extent || &own >= tensors_.data() + inputs_;
    };
    return std::tie(own.dtype, own.layout, own.scale) ==
               std::tie(given.dtype, given.layout, given.scale) &&
           std::equal(own.shape.begin(), own.shape.end(), given.shape.begin(), given.shape.end(),
                      is_allowed);
  };
  return std::equal(tensors_.begin(), tensors_.end(), tensors.begin(), tensors.end(), fits);
}

Schedule LayerSchedule::schedule(std::int32_t tactic) const {
  const Store store;
  Scheduler scheduler(target(), std::nullopt, store, typical_);
  Task task{.definition = layer_.definition(), .attributes = by_name(layer_.facts.attributes)};
  for (const Operand& input : request_.inputs) task.inputs.push_back({input});
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    const bool is_narrowed = i >= inputs_ && tensors_[i].dtype != operands_[i].dtype;
    const Placed placed = scheduler.place(
        operands_[i], is_narrowed ? Region::Kind::persistent : Region::Kind::external);
    if (i >= inputs_) {
      task.outputs.push_back({placed});
    } else if (operands_[i].present) {
      task.inputs[layer_.position_of(i)] = placed;
    }
  }
  for (const ResolvedTactic& each : tactics_) {
    std::vector<std::string>& names = task.only_tactics;
    names.insert(tactic_number(each.name) == tactic ? names.begin() : names.end(), each.name);
  }
  scheduler.add(std::move(task));
  return scheduler.finish();
}

}  // namespace opweld
