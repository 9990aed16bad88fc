#include "tools/compare_layers.hpp"

#include <algorithm>

#include "core/files/input_files.hpp"
#include "core/text.hpp"
#include "engine/loaded_engine.hpp"
#include "engine/open.hpp"
#include "engine/precision/distance.hpp"
#include "engine/taps.hpp"
#include "opweld/device.hpp"
#include "tools/table.hpp"
#include "tools/verify.hpp"

namespace opweld {
namespace {

double error_between(const Tensor& found, const Tensor& expected) {
  Distance distance;
  distance.add(copy_to(found, Device::cpu()), copy_to(expected, Device::cpu()));
  return distance.value();
}

// Each output of a graph with the node that makes it, in the order of those nodes. A layer's name
// says more than that of the engine's own output, so it comes first.
std::vector<LayerReport::Entry> entries_of(const GraphData& graph, const Engine& engine) {
  std::vector<GraphData::Port> outputs = graph.outputs;
  std::stable_partition(outputs.begin(), outputs.end(), [&](const GraphData::Port& output) {
    return std::ranges::count(engine.outputs(), output.name, &TensorSpec::name) == 0;
  });
  std::multimap<int, std::string> names;
  for (const GraphData::Port& output : outputs) names.emplace(output.value, output.name);
  std::vector<LayerReport::Entry> entries;
  for (const GraphData::Node& node : graph.nodes) {
    for (const int value : node.outputs) {
      while (const auto named = names.extract(value))
        entries.push_back({named.mapped(), node.name});
    }
  }
  return entries;
}

// A reference rounds these types too, but not in the same places.
Precision lowest_stated(const GraphData& graph) {
  Precision lowest = Precision::fp32;
  for (const GraphData::Node& node : graph.nodes) {
    const DType dtype = graph.values[node.outputs[0]].operand.dtype;
    if (dtype == f16) lowest = std::max(lowest, Precision::fp16);
    if (dtype == bf16) lowest = std::max(lowest, Precision::bf16);
    if (node.is("quantize")) lowest = Precision::int8;
  }
  return lowest;
}

using NameGroups = std::map<std::string, std::vector<std::string>>;

// By the layer whose results they are.
NameGroups grouped_names(const Tensors& tensors) {
  NameGroups groups;
  for (const auto& [name, tensor] : tensors) groups[without_count(name)].push_back(name);
  return groups;
}

struct Pairing {
  double error = 0;
  std::string found;
  std::string expected;
};

// A graph does not keep the order in which a layer returned its results, nor those that nothing
// reads. So within a layer, each tensor is paired with the nearest that is left.
std::vector<Pairing> pair_tensors(const Tensors& found, const Tensors& reference) {
  NameGroups wanted = grouped_names(reference);
  std::vector<Pairing> candidates;
  for (const auto& [name, tensor] : found) {
    for (const std::string& other : wanted[without_count(name)]) {
      const Tensor& expected = reference.at(other);
      if (tensor.shape() == expected.shape() &&
          is_float(tensor.dtype()) == is_float(expected.dtype()))
        candidates.push_back({error_between(tensor, expected), name, other});
    }
  }
  std::ranges::stable_sort(candidates, {}, &Pairing::error);
  std::vector<Pairing> pairs;
  std::set<std::string> paired_found;
  std::set<std::string> paired_expected;
  for (const Pairing& each : candidates) {
    if (paired_found.contains(each.found) || paired_expected.contains(each.expected)) continue;
    paired_found.insert(each.found);
    paired_expected.insert(each.expected);
    pairs.push_back(each);
  }
  return pairs;
}

}  // namespace

std::optional<LayerReport::Entry> LayerReport::first_departure() const {
  for (const std::vector<Entry>* entries : {&tensors, &outputs}) {
    for (const Entry& entry : *entries) {
      if (entry.error > tolerance) return entry;
    }
  }
  return std::nullopt;
}

std::string to_string(const LayerReport& report) {
  constexpr std::ptrdiff_t around = 3;
  constexpr std::size_t named = 5;
  const auto& tensors = report.tensors;
  const auto first = std::ranges::find_if(
      tensors, [&](const LayerReport::Entry& entry) { return entry.error > report.tolerance; });
  std::vector<std::vector<std::string>> table{{"", "error", "tensor", "made by"}};
  std::string text;
  if (first != tensors.end()) {
    const std::string rank = tensors.size() == 1
                                 ? "only tensor compared, and departs"
                                 : formatted("first of {} tensors to depart", tensors.size());
    text = formatted("{} is the {} by over {:.3g}\n", first->name, rank, report.tolerance);
    const auto end = first + std::min(around + 1, tensors.end() - first);
    for (auto each = first - std::min(around, first - tensors.begin()); each != end; ++each) {
      table.push_back(
          {each == first ? ">" : "", formatted("{:.3g}", each->error), each->name, each->node});
    }
  } else {
    text = formatted("{} {} within {:.3g} of the reference\n", tensors.size(),
                     tensors.size() == 1 ? "tensor is" : "tensors are", report.tolerance);
    if (!report.passed()) text += "but an output departs when they are not tapped\n";
  }
  if (table.size() > 1) text += aligned_table(table);
  for (const LayerReport::Entry& output : report.outputs)
    text += formatted("output {}: {:.3g}\n", output.name, output.error);
  if (const std::size_t count = report.unmatched.size(); count > 0) {
    text += formatted("{} of the reference's tensors {} no match by name and shape: {}{}\n", count,
                      count == 1 ? "has" : "have",
                      join(std::span(report.unmatched).first(std::min(named, count))),
                      count > named ? ", ..." : "");
  }
  return escaped(text);
}

Json json_of(const LayerReport& report) {
  const auto listed = [](const std::vector<LayerReport::Entry>& entries) {
    Json list = Json::array();
    for (const auto& [name, node, error] : entries)
      list.push_back({{"name", name}, {"node", node}, {"error", error}});
    return list;
  };
  const std::optional<LayerReport::Entry> first = report.first_departure();
  return {{"layers",
           {{"passed", !first},
            {"first_departure", first ? Json(first->name) : Json()},
            {"tolerance", report.tolerance},
            {"tensors", listed(report.tensors)},
            {"outputs", listed(report.outputs)},
            {"unmatched", report.unmatched}}}};
}

LayerReport compare_layers(const ComparedModel& model, const Tensors& inputs,
                           const Tensors& reference, const EngineOptions& options,
                           std::optional<double> tolerance) {
  const InputFiles files;
  EngineOptions plain = options;
  plain.taps.clear();
  const Engine engine = model.open(plain);
  EngineOptions tapped = options;
  if (tapped.taps.empty()) tapped.taps = {"*"};
  const GraphData graph = model.graph(tapped);
  std::vector<LayerReport::Entry> entries = entries_of(graph, engine);
  // A tap prevents fusions, so the second engine taps only the tensors that can be compared.
  const NameGroups wanted = grouped_names(reference);
  tapped.taps.clear();
  for (const LayerReport::Entry& entry : entries) {
    if (wanted.contains(without_count(entry.name))) tapped.taps.push_back(entry.name);
  }
  LayerReport report{tolerance_for(state_of(engine).file.recipe, lowest_stated(graph), tolerance)};

  const Tensors outputs = engine.run(inputs);
  std::map<std::string, double> errors;
  std::set<std::string> matched;
  for (const Pairing& pair : pair_tensors(model.open(tapped).run(inputs), reference)) {
    errors[pair.found] = pair.error;
    matched.insert(pair.expected);
  }
  for (LayerReport::Entry& entry : entries) {
    if (!errors.contains(entry.name)) continue;
    entry.error = errors.at(entry.name);
    report.tensors.push_back(entry);
  }
  for (const auto& [name, tensor] : outputs) {
    if (!reference.contains(name)) continue;
    const auto entry = std::ranges::find(entries, name, &LayerReport::Entry::name);
    report.outputs.push_back({name, entry == entries.end() ? "" : entry->node,
                              error_between(tensor, reference.at(name))});
    matched.insert(name);
  }
  for (const auto& [name, tensor] : reference) {
    if (!matched.contains(name)) report.unmatched.push_back(name);
  }
  if (matched.empty()) {
    fail("no tensor of the reference has the name and shape of one of the model's, such as {}{}",
         graph.outputs[graph.outputs.size() / 2].name,
         reference.empty() ? "" : "; the reference has " + reference.begin()->first);
  }
  return report;
}

LayerReport compare_layers(const GraphFunction& define, const Weights& weights,
                           const Tensors& inputs, const Tensors& reference,
                           const EngineOptions& options, std::optional<double> tolerance) {
  const ComparedModel model{
      [&](const EngineOptions& chosen) { return graph_from(define, weights, chosen); },
      [&](const EngineOptions& chosen) { return open_engine(define, weights, chosen); }};
  return compare_layers(model, inputs, reference, options, tolerance);
}

}  // namespace opweld
