// The engine for a graph: found in the cache, or built once however many ask for it.
#include "engine/open.hpp"

#include <algorithm>

#include "core/digest.hpp"
#include "core/text.hpp"
#include "engine/weight_digests.hpp"
#include "graph/passes.hpp"
#include "opweld/device.hpp"
#include "pointwise/fused.hpp"

namespace opweld {
namespace {

void check_complete(const GraphData& graph) {
  if (graph.outputs.empty()) fail("the graph has no output; call output() on it");
  for (const auto& range : graph.ranges) {
    const auto has_it = [&](const GraphData::Port& port) { return port.name == range.first; };
    if (std::any_of(graph.inputs.begin(), graph.inputs.end(), has_it)) continue;
    fail("there is a range for {}, but the inputs are {}", range.first,
         join(graph.inputs, ", ", &GraphData::Port::name));
  }
}

GraphData graph_from(const GraphFunction& define, Weights weights, const ShapeRanges& shapes) {
  Graph graph(std::move(weights), shapes);
  define(graph);
  GraphData data = graph.data();
  check_complete(data);
  prune(data);
  return data;
}

// The code of an operator that was declared in this program has no digest.
bool can_be_cached(const Recipe& recipe) {
  return std::none_of(recipe.operators.begin(), recipe.operators.end(),
                      [](const Property& op) { return op.value.empty(); });
}

}  // namespace

Recipe recipe_for(Device device, Precision precision, const EngineOptions& options) {
  Recipe recipe{.name = options.name,
                .graph_version = options.graph_version,
                .precision = precision,
                .tf32 = options.tf32 && device.is_cuda(),
                .target = target_of(device),
                .software = software_for(device.kind)};
  if (precision == Precision::bf16 && device.is_cuda() && recipe.target.architecture < 80) {
    fail("{} is sm_{}, and bf16 needs sm_80", device, recipe.target.architecture);
  }
  return recipe;
}

// Callbacks are found again by name and version, so those must tell operators apart.
std::vector<DefinitionPointer> foreign_operators(const GraphData& graph) {
  std::map<std::string, DefinitionPointer> by_name;
  for (const GraphData::Node& node : graph.nodes) {
    const Definition& op = *node.definition;
    if (is_fusible(op.schema()) || op.name().starts_with("opweld::")) continue;
    const Definition& first = *by_name.emplace(property_of(op).name, node.definition).first->second;
    if (&first != &op && (op.digest().empty() || first.digest() != op.digest())) {
      fail("the graph has two different operators called {}", op.name());
    }
  }
  std::vector<DefinitionPointer> operators;
  for (const auto& [name, definition] : by_name) operators.push_back(definition);
  return operators;
}

std::optional<EngineFile> EngineCache::find(const std::string& key, bool reports_damage) const try {
  const std::optional<Buffer> entry = store_.read(Store::Kind::engines, key);
  if (!entry) return std::nullopt;
  EngineFile file = read_engine(*entry);
  if (file.recipe.key != key) fail("it holds another engine, whose key is {}", file.recipe.key);
  return file;
} catch (const Error& error) {
  if (reports_damage) store_.report_damage(Store::Kind::engines, key, error);
  return std::nullopt;
}

Engine EngineCache::build(const Recipe& recipe, const GraphData& graph, Device device,
                          const std::function<void()>& check) const {
  const auto prepare = [&] {
    const BuildSettings settings{recipe.target, device, recipe.precision, recipe.tf32};
    return EngineWriter(recipe, graph, build_plan(graph, settings, store_));
  };
  bool was_built = true;
  EngineFile file = [&] {
    if (!can_be_cached(recipe)) return read_engine(prepare().write_to_memory());
    const FileLock lock = store_.lock(Store::Kind::engines, recipe.key);
    if (std::optional<EngineFile> found = find(recipe.key, true)) {
      was_built = false;
      return std::move(*found);
    }
    store_.sweep();
    const EngineWriter writer = prepare();
    const bool is_stored = store_.put(Store::Kind::engines, recipe.key, [&](const Sink& sink) {
      writer.write(sink);
      check();
    });
    std::optional<EngineFile> stored =
        is_stored ? EngineCache().find(recipe.key, true) : std::nullopt;
    return stored ? std::move(*stored) : read_engine(writer.write_to_memory());
  }();
  return Engine(
      std::make_shared<LoadedEngine>(std::move(file), device, foreign_operators(graph), was_built));
}

Engine open_engine(const GraphFunction& define, Weights weights, const EngineOptions& options) {
  const Device device = find_device(options.device);
  Recipe recipe = recipe_for(
      device, options.precision.value_or(device.is_cuda() ? Precision::fp16 : Precision::fp32),
      options);
  const GraphData graph = graph_from(define, std::move(weights), options.shapes);
  const std::vector<DefinitionPointer> operators = foreign_operators(graph);
  for (const DefinitionPointer& op : operators) recipe.operators.push_back(property_of(*op));
  recipe.graph = save_graph(graph);

  EngineCache cache;
  if (options.rebuild) cache.start_afresh();
  WeightDigests digests(cache.store());
  Hasher all_weights;
  for (std::size_t i = 0; i < graph.values.size(); ++i) {
    if (!recipe.graph.values[i].operand.is_constant) continue;
    all_weights.add(digests.of(graph.values[i].parts.at(0)));
  }
  digests.remember();
  recipe.content = {{"graph", digest_of(wire::encode(recipe.graph))},
                    {"weights", all_weights.digest()}};
  recipe.key = key_of(recipe);

  std::optional<EngineFile> found = cache.find(recipe.key, false);
  Engine engine =
      found ? Engine(std::make_shared<LoadedEngine>(std::move(*found), device, operators, false))
            : cache.build(recipe, graph, device, [&] { digests.check_unchanged(); });
  check_expectations(engine, options);
  return engine;
}

}  // namespace opweld
