// Opening, exporting and verifying what a path holds.
#include "core/files/input_files.hpp"
#include "core/text.hpp"
#include "engine/loaded_engine.hpp"
#include "engine/open.hpp"
#include "io/contents.hpp"
#include "opweld/opweld.hpp"
#include "tools/verify.hpp"

namespace opweld {
namespace {

bool may_be_hub_id(const Path& model) {
  const bool is_file_name = model.extension() == ".engine" || model.extension() == ".onnx";
  return model.is_relative() && std::distance(model.begin(), model.end()) <= 2 && !is_file_name &&
         !model.native().starts_with('.') && shell_word(model) == model.native();
}

// Throws unless it is a folder, or a file that may be a model.
bool is_folder(const Path& model) {
  std::error_code ignored;
  if (!exists(model, ignored)) {
    fail("{} does not exist; give an ONNX file, a Hugging Face folder or an engine file{}", model,
         may_be_hub_id(model)
             ? formatted(". For a hub id, give the folder that `hf download {}` prints", model)
             : "");
  }
  if (is_directory(model, ignored)) return true;
  if (model.extension() == ".pt2") {
    fail(
        "{} needs PyTorch to be read; in Python, opweld.open_engine(path).save(...) makes an "
        "engine file of it",
        model);
  }
  if (model.extension() == ".safetensors" || is_checkpoint(text_of(map_file(model)))) {
    fail("{} is only weights; give the folder that has its config.json", model);
  }
  return false;
}

bool is_onnx(const Path& model) { return model.extension() == ".onnx"; }

GraphFunction with_outputs(const Model& model) {
  return [&model](Graph& graph) {
    Values results = model.define(graph);
    // As in transformers, a model with a head gives only what the head does.
    if (results.contains("logits") || results.contains("start_logits")) {
      results.erase("last_hidden_state");
      results.erase("pooler_output");
    }
    for (const auto& [name, value] : results) graph.output(name, value);
  };
}

}  // namespace

Engine open_engine(const Path& model, const EngineOptions& options) {
  const InputFiles inputs;
  if (is_folder(model)) {
    const Model folder(model);
    return open_engine(with_outputs(folder), map_weights(model), options);
  }
  return is_onnx(model) ? open_onnx_file(model, options, TensorRt::installed)
                        : open_engine_file(model, options, TensorRt::installed);
}

std::vector<Path> export_onnx(const Path& model, const Path& file, const EngineOptions& options) {
  const InputFiles inputs;
  if (is_folder(model)) {
    const Model folder(model);
    return export_onnx(with_outputs(folder), map_weights(model), file, options);
  }
  if (is_onnx(model))
    return export_graph(graph_of_onnx(model, options), with_options({}, options), file, options);
  add_input_files(options);
  const EngineFile engine = read_engine_file(model, map_file);
  const GraphData graph = about(model, [&] {
    check_file_options(options);
    return graph_in(engine, operators_in(options.packs));
  });
  return export_graph(graph, with_options(engine.recipe.numerics(), options), file, options);
}

Verdict verify(const Path& model, const Tensors& samples, const EngineOptions& options,
               std::optional<double> tolerance) {
  if (is_folder(model)) {
    const Model folder(model);
    return verify(with_outputs(folder), map_weights(model), samples, options, tolerance);
  }
  if (is_onnx(model))
    return verify(open_engine(model, options), graph_of_onnx(model, options), samples, tolerance);
  if (has_rounded_weights(read_engine_file(model, map_file))) {
    fail(
        "{} holds rounded weights, so it has no fp32 to be compared with; verify the model instead",
        model);
  }
  const Engine engine = open_engine(model, options);
  const GraphData graph =
      about(model, [&] { return graph_in(engine.loaded().file, operators_in(options.packs)); });
  return verify(engine, graph, samples, tolerance);
}

}  // namespace opweld
