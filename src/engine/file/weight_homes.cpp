#include "engine/file/weight_homes.hpp"

#include <algorithm>

#include "core/integer.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"

namespace opweld {
namespace {

// Where a tensor starts, its type, and then its extents and strides.
using Identity = std::tuple<const void*, DType, std::vector<std::int64_t>>;
using Homes = std::map<Identity, std::vector<SavedGraph::Home>>;

Identity identity_of(const Tensor& tensor) {
  std::vector<std::int64_t> axes(tensor.shape().begin(), tensor.shape().end());
  axes.insert(axes.end(), tensor.strides().begin(), tensor.strides().end());
  return {tensor.data(), tensor.dtype(), std::move(axes)};
}

Homes homes_among_constants(const BuiltPlan& built) {
  Homes homes;
  for (const auto& [region, value] : built.values) {
    std::int64_t offset = built.plan.offsets[region];
    if (offset < 0) continue;
    for (const Tensor& part : value.parts) {
      homes[identity_of(part)].push_back({value.operand.dtype, offset});
      offset += dense_bytes(value.operand.dtype, part.shape());
    }
  }
  return homes;
}

// A rounded copy gives the same engine again, unless the weight's own digits are used: by a node
// that is folded, or as a formula's lone number.
std::vector<bool> needs_all_digits(const GraphData& graph) {
  std::vector<bool> is_known(graph.values.size());
  std::vector<bool> needs(graph.values.size());
  for (std::size_t i = 0; i < graph.values.size(); ++i) {
    const Operand& operand = graph.values[i].operand;
    is_known[i] = operand.is_constant || (operand.has_values && is_constant(operand.values));
    needs[i] = operand.shape.empty();
  }
  for (const GraphData::Node& node : graph.nodes) {
    const bool folds = std::all_of(node.inputs.begin(), node.inputs.end(),
                                   [&](int input) { return input < 0 || is_known[input]; });
    for (const int output : node.outputs) is_known[output] = folds;
    for (const int input : node.inputs) {
      if (input >= 0 && folds) needs[input] = true;
    }
  }
  return needs;
}

}  // namespace

WeightHomes find_homes(const GraphData& graph, const BuiltPlan& built) {
  Homes homes = homes_among_constants(built);
  const std::vector<bool> is_exact = needs_all_digits(graph);
  WeightHomes found;
  std::int64_t end = built.plan.constant_bytes;
  for (const int i : constants_read(graph)) {
    const Tensor& tensor = graph.values[i].parts.at(0);
    const DType declared = graph.values[i].operand.dtype;
    std::vector<SavedGraph::Home>& known = homes[identity_of(tensor)];
    auto home = std::find_if(known.begin(), known.end(), [&](const SavedGraph::Home& each) {
      return each.dtype == declared || each.dtype == tensor.dtype();
    });
    if (home == known.end() && !is_exact[i] && declared == f32) home = known.begin();
    if (home == known.end()) {
      const DType dtype = size_of(declared) < size_of(tensor.dtype()) ? declared : tensor.dtype();
      found.extras[end] = constant_of(tensor, dtype, graph.values[i].name);
      home = known.insert(home, {dtype, end});
      end += round_up(dense_bytes(dtype, tensor.shape()) + 1, buffer_alignment);
    }
    found.homes[i] = *home;
  }
  return found;
}

}  // namespace opweld
