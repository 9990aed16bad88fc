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

Weights read_file_of_weights(const Path& path) {
  const Buffer file = map_file(path);
  return about(path, [&] {
    return is_checkpoint(text_of(file)) ? parse_checkpoint(file) : parse_safetensors(file);
  });
}

Weights read_shards(const Path& index) {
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
      files[file] = read_file_of_weights(index.parent_path() / file);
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

Path find_weights(const Path& folder) {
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

}  // namespace

Weights map_weights(const Path& path) {
  std::error_code ignored;
  const Path file = is_directory(path, ignored) ? find_weights(path) : path;
  Weights weights = file.extension() == ".json" ? read_shards(file) : read_file_of_weights(file);
  weights.source = file;
  return weights;
}

Weights read_weights(const Path& path) {
  Weights weights = map_weights(path);
  for (auto& [name, tensor] : weights.tensors) tensor = aligned(tensor);
  return weights;
}

}  // namespace opweld
