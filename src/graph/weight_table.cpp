#include "graph/weight_table.hpp"

#include <algorithm>

#include "core/digest.hpp"
#include "core/files/file.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "graph/editor.hpp"

namespace opweld {
namespace {

bool lies_in(const Tensor& view, const Tensor& whole) {
  const auto [begin, end] = span_of(whole);
  const auto address = reinterpret_cast<std::uintptr_t>(view.data());
  return view.data() == whole.data() || (address >= begin && address < end);
}

// Only a graph function's weights may be strided, and no view of those is folded.
NamedWeight::Shown view_in(const Tensor& whole, const Tensor& view, int value) {
  const Extents strides = whole.view().is_dense() ? view.strides() : dense_strides(view.shape());
  const auto bytes = static_cast<std::byte*>(view.data()) - static_cast<std::byte*>(whole.data());
  return {value, {strides.begin(), strides.end()}, bytes / size_of(whole.dtype())};
}

}  // namespace

std::string digest_of_elements(const Tensor& tensor, DType dtype) {
  return digest_of(text_of(materialize(constant_of(tensor, dtype))));
}

Tensor WeightTracker::add(const std::string& name, const Tensor& tensor, Role role) {
  const auto [entry, is_new] = followed_.try_emplace(name, Followed{tensor, role});
  if (is_new && tensor.view().size() > 0) by_address_.emplace(tensor.data(), name);
  return entry->second.tensor;
}

std::string WeightTracker::weight_in(const GraphData& graph, int value) const {
  if (value < 0 || !graph.values[value].is_constant()) return "";
  const GraphData::Value& constant = graph.values[value];
  const auto shows = [&](const std::string& name) {
    const auto found = followed_.find(name);
    return found != followed_.end() && lies_in(constant.parts[0], found->second.tensor);
  };
  if (shows(constant.name)) return constant.name;
  const auto after = by_address_.upper_bound(constant.parts[0].data());
  if (after == by_address_.begin()) return "";
  const std::string& before = std::prev(after)->second;
  return shows(before) ? before : "";
}

void WeightTracker::fix(const GraphData& graph, int value) {
  if (std::string name = weight_in(graph, value); !name.empty()) fixed_.insert(std::move(name));
}

std::map<std::string, std::vector<int>> WeightTracker::reads_in(const GraphData& graph) const {
  std::map<std::string, std::vector<int>> reads;
  const auto add_read = [&](int value) {
    if (std::string name = weight_in(graph, value); !name.empty())
      reads[std::move(name)].push_back(value);
  };
  for (const GraphData::Node& node : graph.nodes) std::ranges::for_each(node.inputs, add_read);
  for (const GraphData::Port& output : graph.outputs) add_read(output.value);
  return reads;
}

void WeightTracker::watch(GraphData& graph, void (*rewrite)(GraphData&)) {
  prune(graph);
  const auto before = reads_in(graph);
  rewrite(graph);
  auto after = reads_in(graph);
  for (const auto& [name, reads] : before) {
    if (after[name].size() < reads.size()) fixed_.insert(name);
  }
}

bool WeightTracker::is_trained(const GraphData& graph, int value) const {
  const std::string name = weight_in(graph, value);
  if (name.empty()) return false;
  const auto& [weight, role] = followed_.at(name);
  return is_float(weight.dtype()) &&
         (role.is_trained || weight.view().size() > static_cast<std::int64_t>(max_rank));
}

WeightTable WeightTracker::table(const GraphData& graph) const {
  WeightTable table;
  auto reads = reads_in(graph);
  for (const auto& [name, followed] : followed_) {
    const Tensor& whole = followed.tensor;
    NamedWeight weight{name, whole.dtype(), {whole.shape().begin(), whole.shape().end()}};
    weight.is_optional = followed.role.is_optional;
    bool is_fixed = fixed_.contains(name);
    const std::vector<int>& values = reads[name];
    for (const int value : std::set(values.begin(), values.end())) {
      const Tensor& view = graph.values[value].parts[0];
      is_fixed |= view.dtype() != whole.dtype();
      weight.views.push_back(view_in(whole, view, value));
    }
    if (is_fixed) weight.fixed_digest = digest_of_elements(whole, whole.dtype());
    if (is_fixed || !weight.views.empty()) table.weights.push_back(std::move(weight));
  }
  std::ranges::copy_if(names_, std::back_inserter(table.unused), [&](const std::string& name) {
    return !std::ranges::binary_search(table.weights, name, {}, &NamedWeight::name);
  });
  return table;
}

}  // namespace opweld
