// Finding a model's weights: one file, shards and their index, or all that a folder holds.
#include <algorithm>

#include "core/json.hpp"
#include "core/text.hpp"
#include "io/adapter.hpp"
#include "io/contents.hpp"
#include "io/model_folder.hpp"
#include "io/weight_names.hpp"

namespace opweld {
namespace {

Weights read_one_file(const Path& path, FileReader read) {
  const Buffer file = read(path);
  return about(path, [&] {
    if (path.extension() == ".npz") return parse_npz(file);
    if (path.extension() == ".onnx") fail("it is an ONNX model, not a file of tensors");
    return is_checkpoint(text_of(file)) ? parse_checkpoint(file) : parse_safetensors(file);
  });
}

Weights read_shards(const Path& index, FileReader read) {
  const std::string text = read_file(index);
  const Json shards = about(index, [&] {
    refuse_failed_download(text);
    Json map = parse_json_object(text).value("weight_map", Json());
    if (!map.is_object()) fail("it has no weight_map");
    return map;
  });
  std::map<std::string, Weights> files;
  Weights weights;
  for (auto entry = shards.begin(); entry != shards.end(); ++entry) {
    const std::string file = entry->is_string() ? entry->get<std::string>() : "";
    if (file.empty() || Path(file).filename() != file) {
      fail("{}: the shard of {} must be a file in the same folder, not {}", index, entry.key(),
           json_text(*entry));
    }
    if (!files.contains(file)) {
      files[file] = read_one_file(index.parent_path() / file, read);
      weights.metadata.merge(files[file].metadata);
    }
    const auto tensor = files[file].tensors.find(entry.key());
    if (tensor == files[file].tensors.end()) {
      fail("{} puts {} in {}, but it is not there", index, entry.key(), file);
    }
    weights.tensors.insert(*tensor);
  }
  return weights;
}

// safetensors keeps one name of a tied pair, which may be that of the head for masked tokens.
void restore_tied_table(Tensors& tensors, const Path& folder) {
  const auto norm = std::ranges::find_if(tensors, [](const auto& entry) {
    return plain_name(entry.first) == "embeddings.LayerNorm.weight";
  });
  if (norm == tensors.end() ||
      !Config::if_present(folder / "config.json").flag("tie_word_embeddings", true))
    return;
  const std::string table =
      norm->first.substr(0, norm->first.rfind("LayerNorm")) + "word_embeddings.weight";
  for (const char* head : {"lm_head.decoder.weight", "cls.predictions.decoder.weight",
                           "vocab_projector.weight", "generator_lm_head.weight"}) {
    if (tensors.contains(head)) tensors.emplace(table, tensors.at(head));
  }
}

Weights weights_in(const Path& path, FileReader read) {
  if (std::error_code ignored; !is_directory(path, ignored))
    return read_file_of_weights(path, read);
  const ModelFolder folder(path);
  Weights weights = read_file_of_weights(find_weights(folder.base()), read);
  weights.settings = settings_of(folder);
  const std::size_t in_file = weights.tensors.size();
  restore_tied_table(weights.tensors, folder.base());
  if (has_adapter(folder.encoder)) Adapter(folder.encoder, read).merge_into(weights);
  weights.tensors.merge(module_weights(folder, read));
  // Reading the source again must give the same tensors.
  if (weights.tensors.size() > in_file || has_adapter(folder.encoder)) weights.source = path;
  return weights;
}

}  // namespace

Weights read_file_of_weights(const Path& path, FileReader read) {
  Weights weights =
      path.extension() == ".json" ? read_shards(path, read) : read_one_file(path, read);
  weights.source = path;
  return weights;
}

Weights map_weights(const Path& path) { return weights_in(path, map_file); }

Weights read_weights(const Path& path) {
  Weights weights = weights_in(path, load_file);
  for (auto& [name, tensor] : weights.tensors) tensor = aligned(tensor);
  return weights;
}

}  // namespace opweld
