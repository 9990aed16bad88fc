#include "core/text.hpp"
#include "engine/open.hpp"
#include "io/contents.hpp"
#include "opweld/opweld.hpp"

namespace opweld {

Engine open_engine(const Path& model, const EngineOptions& options) {
  std::error_code ignored;
  if (!exists(model, ignored)) {
    fail("{} does not exist; give a Hugging Face folder or an engine file", model);
  }
  if (!is_directory(model, ignored)) {
    if (model.extension() == ".safetensors" || is_checkpoint(text_of(map_file(model)))) {
      fail("{} is only weights; give the folder that has its config.json", model);
    }
    return open_engine_file(model, options);
  }
  const Model folder(model);
  const auto define = [&](Graph& graph) {
    for (const auto& [name, value] : folder.define(graph)) graph.output(name, value);
  };
  return open_engine(define, folder.weights(), options);
}

}  // namespace opweld
