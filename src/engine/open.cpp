// The key of each kind of source.
#include "engine/open.hpp"

#include "core/digest.hpp"
#include "core/files/input_files.hpp"
#include "core/text.hpp"
#include "engine/plan/samples.hpp"
#include "onnx/export/export.hpp"
#include "opweld/device.hpp"
#include "passes/layers.hpp"
#include "passes/passes.hpp"

namespace opweld {
namespace {

// The caller read these files, but they are inputs all the same.
void add_input_files(const Weights& weights, const EngineOptions& options) {
  InputFiles::add(weights.source);
  InputFiles::add(weights.tensors);
  add_input_files(options);
}

class Opener {
 public:
  Opener(const EngineOptions& options, Backend backend, const FindTensorRt& tensorrt)
      : options_(options),
        cache_(options, tensorrt),
        recipe_{.name = options.name,
                .graph_version = options.graph_version,
                .precision = options.precision.value_or(Precision::fp32),
                .tf32 = options.tf32,
                .backend = backend,
                .workspace_bytes = options.tensorrt.workspace_bytes,
                .optimization_level = options.tensorrt.optimization_level,
                .kept = kept_in(options),
                .ranges_source = ranges_digest(options),
                .skips_padding = options.skip_padding} {
    cache_.choose_device(options.device, recipe_);
  }

  void add_weight(const Tensor& tensor) { weights_.push_back(tensor); }

  Engine open_graph(const GraphData& graph) {
    recipe_.graph = save_graph(graph);
    for (std::size_t i = 0; i < graph.values.size(); ++i) {
      if (recipe_.graph.values[i].operand.is_constant) add_weight(graph.values[i].parts.at(0));
    }
    return open({graph}, wire::encode(recipe_.graph));
  }

  // `names` are those of the weights, or of the files.
  Engine open_network(const NetworkSource& source, std::vector<std::string> names) {
    for (const auto& [input, range] : options_.shapes) {
      names.push_back(formatted("{} {} {} {}", input, range.min, range.opt, range.max));
    }
    return open({{}, &source}, wire::encode(wire::List<std::string>{names}));
  }

 private:
  Engine open(EngineCache::Source source, std::string_view structure) {
    cache_.add_operators(source.graph, recipe_);
    const std::string weights = digest_of_weights(weights_);
    recipe_.content = {{"graph", digest_of(structure)}, {"weights", weights}};
    recipe_.key = key_of(recipe_);
    source.check = [&] {
      if (digest_of_weights(weights_) == weights) return;
      fail("the weights changed while the engine was being built; try again");
    };
    Engine engine = cache_.open(recipe_, source);
    check_expectations(engine, options_);
    return engine;
  }

  const EngineOptions& options_;
  EngineCache cache_;
  Recipe recipe_;
  std::vector<Tensor> weights_;
};

void check_network_options(const EngineOptions& options, const char* source) {
  if (options.backend == Backend::native)
    fail("only TensorRT builds from {}; give --backend tensorrt", source);
  if (!options.replace.empty()) fail("{} has no layers to replace", source);
  if (options.skip_padding) fail("only opweld's own backend can skip padding");
  if (options.precision || !options.keep.empty())
    fail("{} fixes the type of each tensor, so it takes no precision", source);
}

Tensor bytes_in(const Buffer& file) { return {file, u8, {file.bytes}}; }

}  // namespace

std::string digest_of_weights(const std::vector<Tensor>& weights) {
  Hasher all;
  for (const Tensor& tensor : weights) {
    const Tensor host = tensor.device().is_cuda() ? copy_to(tensor, Device::cpu()) : tensor;
    const Buffer bytes = materialize(constant_of(host, host.dtype()));
    all.add(Hasher().add(to_string(host)).add(text_of(bytes)).digest());
    release_pages(bytes);
  }
  return all.digest();
}

void add_input_files(const EngineOptions& options) {
  InputFiles::add(options.calibration);
  for (const DefinitionPointer& op : operators_in(options.packs)) InputFiles::add(op->library());
}

GraphData graph_from(const GraphFunction& define, Weights weights, const EngineOptions& options) {
  add_input_files(weights, options);
  Graph graph(std::move(weights), options.shapes);
  define(graph);
  GraphData data = graph.data();
  if (data.outputs.empty()) fail("the graph has no output; call output() on it");
  check_ranges(data);
  prune(data);
  for (const Replacement& each : options.replace)
    replace_layers(data, each.layers, each.op.definition(), each.attributes);
  return data;
}

std::vector<Path> export_graph(const GraphData& graph, Numerics numerics, const Path& file,
                               const EngineOptions& options) {
  for (const GraphData::Node& node : graph.nodes) InputFiles::add(node.definition->library());
  find_ranges(
      numerics, graph, options, [&] { return find_device(options.device); }, Store());
  const GraphData exported = for_export(graph, numerics, f32);
  for (const std::string& warning : exported.warnings) warn(warning);
  return write_onnx(file, to_onnx(exported));
}

Engine open_graph(const GraphFunction& define, Weights weights, const EngineOptions& options,
                  const FindTensorRt& tensorrt) {
  const InputFiles inputs;
  Opener opener(options, options.backend.value_or(Backend::native), tensorrt);
  GraphData graph = graph_from(define, std::move(weights), options);
  inline_formulas(graph);
  return opener.open_graph(graph);
}

Engine open_network(const NetworkSource& source, const Weights& weights,
                    const EngineOptions& options, const FindTensorRt& tensorrt) {
  check_network_options(options, "a network function");
  if (options.graph_version.empty()) {
    fail(
        "a network function cannot be hashed, so it needs a graph_version that changes whenever it "
        "does");
  }
  const InputFiles inputs;
  add_input_files(weights, options);
  Opener opener(options, Backend::tensorrt, tensorrt);
  std::vector<std::string> names;
  for (const auto& [name, tensor] : weights.tensors) {
    names.push_back(name);
    opener.add_weight(tensor);
  }
  for (const auto& [key, value] : weights.metadata) names.insert(names.end(), {key, value});
  return opener.open_network(source, names);
}

Engine open_onnx_file(const Path& path, const EngineOptions& options,
                      const FindTensorRt& tensorrt) {
  const InputFiles inputs;
  add_input_files(options);
  const Buffer file = map_file(path);
  return about(path, [&] {
    EngineOptions stated = options;
    stated.backend = options.backend.value_or(Backend::native);
    check_network_options(stated, "an ONNX file");
    const std::set<std::string> names = external_files(text_of(file));
    Opener opener(options, Backend::tensorrt, tensorrt);
    opener.add_weight(bytes_in(file));
    for (const std::string& name : names)
      opener.add_weight(bytes_in(map_file(path.parent_path() / name)));
    return opener.open_network({text_of(file), path}, {names.begin(), names.end()});
  });
}

Engine open_engine(const GraphFunction& define, Weights weights, const EngineOptions& options) {
  return open_graph(define, std::move(weights), options, TensorRt::installed);
}

Engine open_engine(const NetworkFunction& fill, const Weights& weights,
                   const EngineOptions& options) {
  return open_network(
      {.fill = [&](nvinfer1::INetworkDefinition& network) { fill(network, weights); }}, weights,
      options, TensorRt::installed);
}

std::vector<Path> export_onnx(const GraphFunction& define, Weights weights, const Path& file,
                              const EngineOptions& options) {
  const InputFiles inputs;
  return export_graph(graph_from(define, std::move(weights), options), with_options({}, options),
                      file, options);
}

}  // namespace opweld
