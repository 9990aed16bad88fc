// Finding an engine: in a file, in the cache, or by building it.
#include <algorithm>
#include <cstring>

#include "core/digest.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"
#include "core/version.hpp"
#include "device/nvrtc.hpp"
#include "engine/loaded_engine.hpp"
#include "ops/cublas.hpp"
#include "ops/onednn.hpp"
#include "opweld/device.hpp"
#include "pointwise/fused.hpp"

namespace opweld {
namespace {

// A library that is absent is part of the key too: installing it gives a better engine.
template <class Version>
std::string version_or_none(const Version& version) try {
  return std::to_string(version());
} catch (const Error&) {
  return "none";
}

std::string key_of(const GraphData& graph, const BuildSettings& settings) {
  Hasher key;
  key.add(version()).add(source_digest()).add(digest_of(graph)).add(wire::encode(settings.target));
  key.add(to_string(settings.precision)).add(settings.tf32 ? 1 : 0);
  if (!settings.target.is_cuda()) return key.add(onednn_version().value_or("none")).digest();
  key.add(version_or_none(cublas_version)).add(version_or_none([] {
    return Nvrtc::open()->version();
  }));
  return key.digest();
}

void check_complete(const GraphData& graph) {
  if (graph.outputs.empty()) fail("the graph has no output; call output() on it");
  for (const auto& range : graph.ranges) {
    const auto has_it = [&](const GraphData::Port& port) { return port.name == range.first; };
    if (std::any_of(graph.inputs.begin(), graph.inputs.end(), has_it)) continue;
    fail("there is a range for {}, but the inputs are {}", range.first,
         join(graph.inputs, ", ", &GraphData::Port::name));
  }
}

// Callbacks are found again by name and version, so those must tell operators apart.
std::vector<DefinitionPointer> operators_of(const GraphData& graph) {
  std::vector<DefinitionPointer> operators;
  for (const GraphData::Node& node : graph.nodes) {
    // A formula is all that there is to a pointwise operator, and the graph's digest holds it.
    if (is_fusible(node.definition->schema())) continue;
    const auto same =
        std::find_if(operators.begin(), operators.end(), [&](const DefinitionPointer& other) {
          return other->schema().id == node.definition->schema().id;
        });
    if (same == operators.end()) {
      operators.push_back(node.definition);
    } else if (*same != node.definition &&
               ((*same)->digest().empty() || (*same)->digest() != node.definition->digest())) {
      fail("the graph has two different operators called {}", node.definition->name());
    }
  }
  return operators;
}

Buffer write_to_memory(const BuiltPlan& built) {
  const std::int64_t most =
      built.plan.constant_bytes + std::ssize(wire::encode(built.plan)) + 2 * buffer_alignment;
  Buffer buffer = allocate_host(most);
  buffer.bytes = 0;
  write_engine(built, [&](std::string_view bytes) {
    buffer.bytes += static_cast<std::int64_t>(
        bytes.copy(static_cast<char*>(buffer.data) + buffer.bytes, bytes.size()));
  });
  return buffer;
}

void check_target(const Target& built, Device device) {
  if (built.kind != device.kind) {
    fail("it was built for {}, not for {}", built.identity.at(0).value, device);
  }
  // A CPU engine holds no machine code, so any CPU runs it.
  const Target found = device.is_cuda() ? target_of(device) : built;
  for (std::size_t i = 0; i < std::min(built.identity.size(), found.identity.size()); ++i) {
    if (built.identity[i] == found.identity[i]) continue;
    fail("it was built for a GPU whose {} is {}, but that of {} is {}; build it again here",
         built.identity[i].name, built.identity[i].value, device, found.identity[i].value);
  }
}

// The code of a callback may have changed since memory was planned for it.
void check_callbacks(const Step& step, const Code& code) {
  if (!step.has_callback()) return;
  const std::vector<ResolvedTactic> current = code.definition(step.op).tactics(step.request);
  const auto needs = [](const ResolvedTactic& tactic) {
    return wire::encode(ResolvedTactic{.name = tactic.name,
                                       .operands = tactic.operands,
                                       .guard = tactic.guard,
                                       .workspace = tactic.workspace,
                                       .body = tactic.body,
                                       .numbers = tactic.numbers});
  };
  for (const ResolvedTactic& saved : step.tactics) {
    const auto is_same = [&](const ResolvedTactic& tactic) {
      return needs(tactic) == needs(saved);
    };
    if (saved.body != ResolvedTactic::Body::callback ||
        std::any_of(current.begin(), current.end(), is_same)) {
      continue;
    }
    fail(
        "the tactic {} of {} is not here, or needs other memory than when the engine was built; "
        "build it again",
        saved.name, step);
  }
}

}  // namespace

Engine open_engine(const GraphFunction& define, Weights weights, const EngineOptions& options) {
  const Device device = find_device(options.device);
  const BuildSettings settings{
      target_of(device), device,
      options.precision.value_or(device.is_cuda() ? Precision::fp16 : Precision::fp32),
      options.tf32 && device.is_cuda()};
  if (settings.precision == Precision::bf16 && device.is_cuda() &&
      settings.target.architecture < 80) {
    fail("{} is sm_{}, and bf16 needs sm_80", device, settings.target.architecture);
  }
  Graph graph(std::move(weights), options.shapes);
  define(graph);
  check_complete(graph.data());
  const std::vector<DefinitionPointer> operators = operators_of(graph.data());
  const auto load = [&](Buffer content, bool was_built) {
    return Engine(std::make_shared<LoadedEngine>(read_engine(std::move(content)), device, operators,
                                                 was_built));
  };

  const Store store;
  const std::string key = key_of(graph.data(), settings);
  const bool is_cached = std::none_of(
      operators.begin(), operators.end(),
      [](const DefinitionPointer& definition) { return definition->digest().empty(); });
  if (is_cached && !options.rebuild) {
    if (const auto entry = store.find("engines", key)) return load(*entry, false);
  }
  BuiltPlan built = build_plan(graph.data(), settings, store);
  built.plan.key = key;
  if (is_cached &&
      store.put("engines", key, [&](const Sink& sink) { write_engine(built, sink); })) {
    if (const auto entry = store.find("engines", key)) return load(*entry, true);
  }
  return load(write_to_memory(built), true);
}

Engine open_engine_file(const Path& path, const EngineOptions& options) {
  EngineFile file = read_engine_file(path);
  return about(path, [&] {
    const Plan& plan = file.plan;
    if (!options.shapes.empty() || options.tf32 || options.rebuild ||
        options.precision.value_or(plan.precision) != plan.precision) {
      fail("it is an {} engine that is already built; for other options, open the model instead",
           plan.precision);
    }
    const Device device = find_device(options.device != "auto" ? options.device
                                      : plan.target.is_cuda()  ? "cuda"
                                                               : "cpu");
    check_target(plan.target, device);
    std::vector<DefinitionPointer> operators;
    for (const Pack& pack : options.packs) {
      for (const Operator& op : pack.operators()) operators.push_back(op.definition());
    }
    const auto loaded =
        std::make_shared<LoadedEngine>(std::move(file), device, std::move(operators), false);
    for (const Step& step : loaded->plan().schedule.steps) check_callbacks(step, loaded->code);
    return Engine(loaded);
  });
}

}  // namespace opweld
