// Finding a model's weights: one file, or shards and their index.
#include <algorithm>
#include <array>

#include "core/json.hpp"
#include "core/text.hpp"
#include "io/contents.hpp"

namespace opweld {
namespace {

constexpr std::array usual_names{"model.safetensors", "model.safetensors.index.json",
                                 "pytorch_model.bin", "pytorch_model.bin.index.json"};

Weights read_file_of_weights(const Path& path, FileReader read) {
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
      files[file] = read_file_of_weights(index.parent_path() / file, read);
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

Weights weights_in(const Path& path, FileReader read) {
  std::error_code ignored;
  const Path file = is_directory(path, ignored) ? find_weights(path) : path;
  Weights weights =
      file.extension() == ".json" ? read_shards(file, read) : read_file_of_weights(file, read);
  weights.source = file;
  return weights;
}

}  // namespace

void refuse_adapter(const Path& folder) {
  if (std::error_code ignored; !exists(folder / "adapter_config.json", ignored)) return;
  fail(
      "{} has adapter_config.json, and opweld does not apply PEFT adapters; merge it with peft's "
      "merge_and_unload(), and save the model in another folder",
      folder);
}

Path find_weights(const Path& folder) {
  refuse_adapter(folder);
  std::vector<Path> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (entry.path().extension() == ".safetensors") found.push_back(entry.path().filename());
  }
  for (const char* name : usual_names) {
    if (exists(symlink_status(folder / name, ignored))) return folder / name;
  }
  if (found.size() == 1) return folder / found[0];
  std::sort(found.begin(), found.end());
  fail("{} has no {}{}", folder, join(usual_names, " or "),
       found.empty() ? "" : "; name one of " + join(found));
}

Weights map_weights(const Path& path) { return weights_in(path, map_file); }

Weights read_weights(const Path& path) {
  Weights weights = weights_in(path, load_file);
  for (auto& [name, tensor] : weights.tensors) tensor = aligned(tensor);
  return weights;
}

}  // namespace opweld
