// The key of each kind of source.
#include "engine/open.hpp"

#include "core/digest.hpp"
#include "core/files/input_files.hpp"
#include "core/text.hpp"
#include "engine/file/weight_digest.hpp"
#include "engine/other_weights.hpp"
#include "engine/precision/precision_search.hpp"
#include "engine/precision/samples.hpp"
#include "engine/taps.hpp"
#include "onnx/export/export.hpp"
#include "onnx/import/import.hpp"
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

  void add_file(const Buffer& file) { add_weight({file, u8, {file.bytes}}); }

  // The weights that lie in `files` count as those files, which are quicker to read in their own
  // order.
  Engine open_graph(const GraphData& graph, const std::vector<Path>& files = {}) {
    for (const Path& file : files) add_file(map_file(file));
    for (const int value : constants_read(graph)) {
      const Tensor& weight = graph.values[value].parts.at(0);
      const Path* source = file_of(weight.buffer());
      if (source == nullptr || std::ranges::count(files, *source) == 0) add_weight(weight);
    }
    return open({graph}, digest_of_graph(graph));
  }

  // `names` are those of the weights, or of the files.
  Engine open_network(const NetworkSource& source, std::vector<std::string> names) {
    for (const auto& [input, range] : options_.shapes) {
      names.push_back(formatted("{} {} {} {}", input, range.min, range.opt, range.max));
    }
    return open({{}, &source}, digest_of(wire::encode(wire::List<std::string>{names})));
  }

 private:
  Engine open(EngineCache::Source source, const std::string& graph_digest) {
    const std::string weights = digest_of_weights(weights_);
    cache_.add_software(recipe_);
    cache_.add_operators(source.graph, recipe_);
    recipe_.content = {{"graph", graph_digest}, {"weights", weights}};
    recipe_.key = key_of(recipe_);
    source.check = [&] { require_unchanged(weights, digest_of_weights(weights_)); };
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
    fail("only TensorRT builds from {}; set EngineOptions::backend to tensorrt", source);
  if (!options.constants.empty()) fail("TensorRT takes no constants for the inputs of {}", source);
  if (has_other_weights(options)) fail("TensorRT takes no other weights for {}", source);
  if (!options.replace.empty()) fail("{} has no layers to replace", source);
  if (chooses_outputs(options)) fail("TensorRT keeps the outputs of {} as they are", source);
  if (options.skip_padding) fail("only opweld's own backend can skip padding");
  if (options.precision || !options.keep.empty())
    fail("{} fixes the type of each tensor, so it takes no precision", source);
}

// With the options' operators, outputs and weights in the place of its own.
GraphData with_replacements(GraphData graph, const EngineOptions& options, Taps taps) {
  prune(graph);
  for (const Replacement& each : options.replace)
    replace_layers(graph, each.layers, definition_of(each.op), each.attributes);
  taps.finish(graph);
  graph.weight_table = std::exchange(graph.tracker, nullptr)->table(graph);
  if (graph.weights) {
    for (const auto& [key, value] : graph.weights->settings)
      graph.weight_table.settings.push_back({key, value});
  }
  take_other_weights(graph, options);
  return graph;
}

GraphData imported_graph(const OnnxFile& file, const EngineOptions& options,
                         bool is_program = false, const std::vector<std::string>& trained = {}) {
  add_input_files(options);
  InputFiles::add(options.constants);
  ImportOptions settings{options.shapes, options.constants, operators_in(options.packs),
                         is_program || options.skip_padding, trained};
  Taps taps(options);
  if (chooses_outputs(options)) {
    settings.as_written = [&](GraphData& written, std::vector<GraphData::Port> tensors) {
      // The exporter made up the names in a program.
      if (!is_program) taps.name_tensors(std::move(tensors));
      // A tap inside a layer would keep it from being replaced.
      if (options.replace.empty()) taps.add_named(written);
    };
  }
  GraphData graph = import_onnx(file, settings);
  graph = with_replacements(std::move(graph), options, std::move(taps));
  release_pages(file.bytes);
  return graph;
}

Engine open_onnx_in_tensorrt(const OnnxFile& file, const EngineOptions& options,
                             const FindTensorRt& tensorrt) {
  check_network_options(options, "an ONNX file");
  add_input_files(options);
  Opener opener(options, Backend::tensorrt, tensorrt);
  opener.add_file(file.bytes);
  for (const OnnxFile::Text location : file.locations)
    opener.add_file(map_file(file.external_path(location)));
  return opener.open_network({text_of(file.bytes), file.path},
                             {file.locations.begin(), file.locations.end()});
}

}  // namespace

void add_input_files(const EngineOptions& options) {
  InputFiles::add(options.calibration);
  for (const DefinitionPointer& op : operators_in(options.packs)) InputFiles::add(op->library());
}

GraphData graph_from(const GraphFunction& define, Weights weights, const EngineOptions& options) {
  add_input_files(weights, options);
  Graph graph(std::move(weights), options.shapes);
  define(graph);
  GraphData data = take_state(std::move(graph));
  if (data.outputs.empty()) fail("the graph has no output; call output() on it");
  if (!options.constants.empty())
    fail("EngineOptions::constants is for the inputs of an ONNX file");
  check_ranges(data);
  return with_replacements(std::move(data), options, Taps(options));
}

std::vector<Path> export_graph(const GraphData& graph, Numerics numerics, const Path& file,
                               const EngineOptions& options) {
  for (const GraphData::Node& node : graph.nodes) InputFiles::add(node.definition->library());
  if (numerics.precision == Precision::automatic) {
    const Device device = find_device(options.device);
    GraphData inlined = graph;
    inline_formulas(inlined);
    numerics = search_precisions(inlined, {target_of(device), device, numerics}, options,
                                 Runtime::other, Store());
    announce_choice(numerics);
  } else {
    find_ranges(
        numerics, graph, options, [&] { return find_device(options.device); }, Store());
  }
  const GraphData exported = for_export(graph, numerics, f32);
  for (const std::string& warning : exported.warnings) warn(warning);
  return write_onnx(file, to_onnx(exported));
}

Engine open_graph(const GraphFunction& define, Weights weights, const EngineOptions& options,
                  const FindTensorRt& tensorrt) {
  const InputFiles inputs;
  return open_graph(graph_from(define, std::move(weights), options), options, tensorrt);
}

Engine open_graph(GraphData graph, const EngineOptions& options, const FindTensorRt& tensorrt) {
  inline_formulas(graph);
  return Opener(options, options.backend.value_or(Backend::native), tensorrt).open_graph(graph);
}

Engine open_network(const NetworkSource& source, const Weights& weights,
                    const EngineOptions& options, const FindTensorRt& tensorrt) {
  check_network_options(options, "a network function");
  if (options.graph_version.empty()) {
    fail(
        "a network function cannot be hashed, so give EngineOptions::graph_version, and change "
        "that whenever the function changes");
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

GraphData graph_of_onnx(const Path& path, const EngineOptions& options) {
  const Buffer bytes = map_file(path);
  return about(path, [&] { return imported_graph(parse_onnx(bytes, path), options); });
}

GraphData graph_of_program(const Buffer& onnx, const EngineOptions& options,
                           const std::vector<std::string>& state) {
  return imported_graph(parse_onnx(onnx), options, true, state);
}

Engine open_onnx_file(const Path& path, const EngineOptions& options,
                      const FindTensorRt& tensorrt) {
  const InputFiles inputs;
  const Buffer bytes = map_file(path);
  return about(path, [&] {
    const OnnxFile file = parse_onnx(bytes, path);
    if (options.backend == Backend::tensorrt) return open_onnx_in_tensorrt(file, options, tensorrt);
    Opener opener(options, Backend::native, tensorrt);
    GraphData graph = imported_graph(file, options);
    inline_formulas(graph);
    std::vector files{absolute(path)};
    for (const OnnxFile::Text location : file.locations)
      files.push_back(file.external_path(location));
    return opener.open_graph(graph, files);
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
