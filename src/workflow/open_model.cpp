// Opening and exporting what a path holds.
#include "core/text.hpp"
#include "engine/open.hpp"
#include "graph/onnx_export.hpp"
#include "io/contents.hpp"
#include "opweld/opweld.hpp"

namespace opweld {
namespace {

// Throws unless it is a folder, or a file that may be a model.
bool is_folder(const Path& model) {
  std::error_code ignored;
  if (!exists(model, ignored))
    fail("{} does not exist; give a Hugging Face folder or an engine file", model);
  if (is_directory(model, ignored)) return true;
  if (model.extension() == ".safetensors" || is_checkpoint(text_of(map_file(model)))) {
    fail("{} is only weights; give the folder that has its config.json", model);
  }
  return false;
}

GraphFunction with_outputs(const Model& model) {
  return [&model](Graph& graph) {
    for (const auto& [name, value] : model.define(graph)) graph.output(name, value);
  };
}

}  // namespace

Engine open_engine(const Path& model, const EngineOptions& options) {
  if (is_folder(model)) {
    const Model folder(model);
    return open_engine(with_outputs(folder), folder.weights(), options);
  }
  return model.extension() == ".onnx" ? open_onnx_file(model, options, TensorRt::installed)
                                      : open_engine_file(model, options, TensorRt::installed);
}

std::vector<Path> export_onnx(const Path& model, const Path& file, const EngineOptions& options) {
  if (is_folder(model)) {
    const Model folder(model);
    return export_onnx(with_outputs(folder), folder.weights(), file, options);
  }
  if (std::error_code ignored; equivalent(model, file, ignored))
    fail("{} is the model too; give another name", file);
  const EngineFile engine = read_engine_file(model);
  const GraphData graph = about(model, [&] {
    if (!options.shapes.empty()) fail("an engine file keeps its ranges of shapes");
    return graph_in(engine, operators_in(options.packs));
  });
  return write_onnx(
      file, to_onnx(graph, float_type(options.precision.value_or(engine.recipe.precision))));
}

}  // namespace opweld
