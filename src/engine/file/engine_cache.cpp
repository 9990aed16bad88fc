#include "engine/file/engine_cache.hpp"

#include <algorithm>
#include <set>

#include "core/digest.hpp"
#include "core/files/input_files.hpp"
#include "core/text.hpp"
#include "device/selection.hpp"
#include "engine/network/network_operator.hpp"
#include "engine/network/network_plan.hpp"
#include "engine/precision/precision_search.hpp"
#include "engine/precision/samples.hpp"
#include "opweld/device.hpp"
#include "vendor/cublas.hpp"

namespace opweld {
namespace {

// Callbacks are found again by name and version, so those must tell operators apart.
std::map<std::string, DefinitionPointer> foreign_operators(const GraphData& graph) {
  std::map<std::string, DefinitionPointer> by_name;
  for (const GraphData::Node& node : graph.nodes) {
    const Definition& op = *node.definition;
    if (op.name().starts_with("opweld::")) continue;
    const Definition& first = *by_name.emplace(property_of(op).name, node.definition).first->second;
    if (&first != &op && (op.digest().empty() || first.digest() != op.digest())) {
      fail("the graph has two different operators called {}", op.name());
    }
  }
  return by_name;
}

// The code of an operator that was declared in this program has no digest.
bool can_be_cached(const Recipe& recipe) {
  return std::none_of(recipe.operators.begin(), recipe.operators.end(),
                      [](const Property& op) { return op.value.empty(); });
}

}  // namespace

std::vector<DefinitionPointer> operators_in(const std::vector<Pack>& packs) {
  std::vector<DefinitionPointer> operators;
  for (const Pack& pack : packs) {
    for (const Operator& op : pack.operators()) operators.push_back(definition_of(op));
  }
  return operators;
}

EngineCache::EngineCache(const EngineOptions& options, FindTensorRt tensorrt)
    : options_(options), tensorrt_(std::move(tensorrt)), operators_(operators_in(options.packs)) {
  if (options.rebuild) start_afresh();
  if (options.device.starts_with("cuda")) start_loading_libraries();
}

// cuBLASLt is by far the largest.
void EngineCache::start_loading_libraries() {
  if (!libraries_.valid()) libraries_ = std::async(std::launch::async, [] { cublas_version(); });
}

void EngineCache::choose_device(std::string_view name, Recipe& recipe) {
  const bool is_tensorrt = recipe.backend == Backend::tensorrt;
  // That TensorRT is missing is the first thing to say.
  if (is_tensorrt) tensorrt_();
  device_ = is_tensorrt && name == "auto" ? find_gpu() : find_device(name);
  if (is_tensorrt && !tensorrt_().runs_on(device_)) fail("TensorRT does not run on {}", device_);
  if (is_tensorrt && (recipe.optimization_level < 0 || recipe.optimization_level > 5 ||
                      recipe.workspace_bytes < 0)) {
    fail(
        "TensorRtOptions::optimization_level takes 0 to 5, and TensorRtOptions::workspace_bytes 0 "
        "or more; not {} and {}",
        recipe.optimization_level, recipe.workspace_bytes);
  }
  recipe.tf32 &= device_.is_cuda();
  recipe.target = target_of(device_);
  check_device(recipe.numerics(), recipe.target);
  if (device_.is_cuda()) start_loading_libraries();
}

void EngineCache::add_software(Recipe& recipe) const {
  recipe.software = software_for(device_.kind);
  if (recipe.backend == Backend::tensorrt)
    recipe.software.push_back({"TensorRT", tensorrt_().version()});
}

void EngineCache::add_operators(const GraphData& graph, Recipe& recipe) {
  for (const auto& [name, op] : foreign_operators(graph)) {
    operators_.insert(operators_.begin(), op);
    recipe.operators.push_back(property_of(*op));
    InputFiles::add(op->library());
  }
  const auto may_use_cudnn = [&](const GraphData::Node& node) {
    return node.is("conv1d|conv2d|conv3d") ||
           (node.is("attention|softmax") &&
            volume(graph.values[node.outputs[0]].operand.shape).is_constant());
  };
  if (recipe.backend == Backend::native && device_.is_cuda() &&
      std::ranges::any_of(graph.nodes, may_use_cudnn))
    recipe.software.push_back(cudnn_property());
  if (recipe.backend != Backend::tensorrt) return;
  for (const Path& library : plugin_libraries()) {
    recipe.operators.push_back({library.filename(), digest_of(text_of(map_file(library)))});
  }
}

std::vector<Path> EngineCache::plugin_libraries() const {
  std::set<Path> libraries(options_.tensorrt.plugins.begin(), options_.tensorrt.plugins.end());
  for (const DefinitionPointer& op : operators_) libraries.insert(op->library());
  libraries.erase(Path());
  return {libraries.begin(), libraries.end()};
}

const TensorRt& EngineCache::tensorrt_with_plugins() const {
  for (const Path& library : plugin_libraries()) tensorrt_().load_plugins(library);
  for (const DefinitionPointer& op : operators_) {
    if (op->library().empty()) tensorrt_().add_plugin(from_state<Operator>(op));
  }
  return tensorrt_();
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

BuiltPlan EngineCache::build(Recipe& recipe, const Source& source, const Plan* precedent) const {
  Numerics numerics = recipe.numerics();
  if (numerics.precision == Precision::automatic) {
    numerics = search_precisions(
        source.graph, {recipe.target, device_, numerics, recipe.tf32}, options_,
        recipe.backend == Backend::native ? Runtime::own : Runtime::other, store_);
    recipe.precision = numerics.precision;
    recipe.kept = numerics.kept;
    recipe.searched_tolerance = options_.tolerance.value_or(automatic_tolerance);
  } else {
    find_ranges(
        numerics, source.graph, options_, [&] { return device_; }, store_);
  }
  recipe.ranges = numerics.ranges;
  if (recipe.backend == Backend::native) {
    return build_plan(source.graph, {recipe.target, device_, numerics, recipe.tf32, precedent},
                      store_);
  }
  const NetworkBuild build{tensorrt_with_plugins(), recipe, device_, store_};
  return source.network != nullptr ? build_network(build, *source.network, options_.shapes)
                                   : build_network(build, source.graph);
}

EngineFile EngineCache::build_and_store(Recipe recipe, const Source& source) const {
  BuiltPlan built = build(recipe, source);
  const EngineWriter writer(recipe, source.graph, std::move(built));
  const auto write = [&](const Sink& sink) {
    writer.write(sink);
    source.check();
  };
  if (can_be_cached(recipe) && store_.put(Store::Kind::engines, recipe.key, write)) {
    // It may have been pruned already.
    if (const auto entry = Store(store_.folder()).find(Store::Kind::engines, recipe.key))
      return read_engine(*entry);
  }
  EngineFile file = read_engine(writer.write_to_memory());
  source.check();
  return file;
}

Engine EngineCache::open(const Recipe& recipe, const Source& source) const {
  if (!can_be_cached(recipe)) return load(build_and_store(recipe, source), true);
  std::optional<EngineFile> file = find(recipe.key, false);
  bool was_built = false;
  if (!file) {
    const FileLock lock = store_.lock(Store::Kind::engines, recipe.key);
    file = find(recipe.key, true);
    was_built = !file;
    if (was_built) store_.sweep();
    if (was_built) file = build_and_store(recipe, source);
  }
  return load(std::move(*file), was_built);
}

Engine EngineCache::refit(Recipe recipe, const GraphData& graph, const Plan& precedent) const {
  BuiltPlan built = build(recipe, {graph}, &precedent);
  const std::vector<std::string> departures = built.departures;
  if (!departures.empty()) {
    warn(
        formatted("the plan lacks a tactic or a kernel that these weights need, so {} of its "
                  "steps had to be built, such as {}",
                  departures.size(), departures[0]));
  }
  const Buffer content = EngineWriter(recipe, graph, std::move(built)).write_to_memory();
  return load(read_engine(content), !departures.empty());
}

Engine EngineCache::load(EngineFile file, bool was_built) const {
  for (const std::string& warning : file.recipe.warnings) warn(warning);
  if (options_.precision == Precision::automatic) announce_choice(file.recipe.numerics());
  if (file.recipe.backend == Backend::tensorrt) {
    return from_state<Engine>(
        load_network(tensorrt_with_plugins(), std::move(file), device_, was_built));
  }
  return from_state<Engine>(
      std::make_shared<LoadedEngine>(std::move(file), device_, operators_, was_built));
}

}  // namespace opweld
