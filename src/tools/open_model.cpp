// Opening, exporting, verifying and comparing what a path holds.
#include "core/files/input_files.hpp"
#include "core/text.hpp"
#include "engine/loaded_engine.hpp"
#include "engine/open.hpp"
#include "engine/other_weights.hpp"
#include "engine/taps.hpp"
#include "io/adapter.hpp"
#include "io/contents.hpp"
#include "io/model_folder.hpp"
#include "opweld/opweld.hpp"
#include "tools/compare_layers.hpp"
#include "tools/verify.hpp"

namespace opweld {
namespace {

// Nothing for a file that may be a model. Throws for any other path that is no folder or hub id.
std::optional<Path> folder_of(const Path& model) {
  std::optional<Path> found = locate(model);
  if (!found) {
    fail("{} does not exist; give an ONNX file, a Hugging Face folder or an engine file{}", model,
         download_hint(model));
  }
  if (std::error_code ignored; is_directory(*found, ignored)) return found;
  if (model.extension() == ".pt2") {
    fail(
        "{} needs PyTorch to be read; in Python, opweld.open_engine(path).save(...) makes an "
        "engine file of it",
        model);
  }
  if (model.extension() == ".safetensors" || is_checkpoint(text_of(map_file(model)))) {
    fail("{} is only weights; give the folder that has its config.json", model);
  }
  return std::nullopt;
}

bool is_onnx(const Path& model) { return model.extension() == ".onnx"; }

GraphFunction with_outputs(const Model& model) {
  return [model](Graph& graph) {
    Values results = model.define(graph);
    // As in transformers, a model with a head gives only what the head does.
    const bool has_head = results.contains("logits") || results.contains("start_logits");
    if (has_head) results.erase("last_hidden_state");
    if (has_head || results.contains("sentence_embedding")) results.erase("pooler_output");
    for (const auto& [name, value] : results) {
      const bool is_optional =
          name == "pooler_output" && volume(value.shape()).max() != Dim::unbounded;
      graph.output(name, value, {is_optional});
    }
  };
}

// A folder as the arguments of a graph function.
struct FolderGraph {
  FolderGraph(const Path& folder, EngineOptions given)
      : define(with_outputs(Model(folder))),
        weights(map_weights(folder)),
        options(std::move(given)) {
    // An adapter may bring a head, so it is merged before the graph is written.
    const auto* path = std::get_if<Path>(&options.weights);
    if (path == nullptr) return;
    if (const std::optional<Adapter> adapter = Adapter::alone_at(locate_weights(*path))) {
      adapter->merge_into(weights);
      options.weights = {};
    }
  }

  GraphFunction define;
  Weights weights;
  EngineOptions options;
};

GraphData graph_of_engine(const Path& path, const EngineFile& file, const EngineOptions& options) {
  return about(path, [&] {
    check_file_options(options);
    GraphData graph = graph_in(file, operators_in(options.packs));
    Taps(options).finish(graph);
    take_other_weights(graph, options);
    return graph;
  });
}

}  // namespace

Engine open_engine(const Path& model, const EngineOptions& options) {
  const InputFiles inputs;
  if (const std::optional<Path> folder = folder_of(model)) {
    const FolderGraph source(*folder, options);
    return open_engine(source.define, source.weights, source.options);
  }
  return is_onnx(model) ? open_onnx_file(model, options, TensorRt::installed)
                        : open_engine_file(model, options, TensorRt::installed);
}

std::vector<Path> export_onnx(const Path& model, const Path& file, const EngineOptions& options) {
  const InputFiles inputs;
  if (const std::optional<Path> folder = folder_of(model)) {
    const FolderGraph source(*folder, options);
    return export_onnx(source.define, source.weights, file, source.options);
  }
  if (is_onnx(model))
    return export_graph(graph_of_onnx(model, options), with_options({}, options), file, options);
  add_input_files(options);
  const EngineFile engine = read_engine_file(model, map_file);
  return export_graph(graph_of_engine(model, engine, options),
                      with_options(engine.recipe.numerics(), options), file, options);
}

Verdict verify(const Path& model, const Tensors& samples, const EngineOptions& options,
               std::optional<double> tolerance) {
  if (const std::optional<Path> folder = folder_of(model)) {
    const FolderGraph source(*folder, options);
    return verify(source.define, source.weights, samples, source.options, tolerance);
  }
  const auto open = [&] { return open_engine(model, for_gate(options, samples, tolerance)); };
  if (is_onnx(model)) return verify(open(), graph_of_onnx(model, options), samples, tolerance);
  const EngineFile file = read_engine_file(model, map_file);
  if (has_rounded_weights(file) && !has_other_weights(options)) {
    fail(
        "{} holds rounded weights, so it has no fp32 to be compared with; verify the model instead",
        model);
  }
  const Engine engine = open();
  return verify(engine, graph_of_engine(model, file, options), samples, tolerance);
}

LayerReport compare_layers(const Path& model, const Tensors& inputs, const Tensors& reference,
                           const EngineOptions& options, std::optional<double> tolerance) {
  if (const std::optional<Path> folder = folder_of(model)) {
    const FolderGraph source(*folder, options);
    return compare_layers(source.define, source.weights, inputs, reference, source.options,
                          tolerance);
  }
  const ComparedModel compared{
      [&](const EngineOptions& chosen) {
        return is_onnx(model) ? graph_of_onnx(model, chosen)
                              : graph_of_engine(model, read_engine_file(model, map_file), chosen);
      },
      [&](const EngineOptions& chosen) { return open_engine(model, chosen); }};
  return compare_layers(compared, inputs, reference, options, tolerance);
}

}  // namespace opweld
