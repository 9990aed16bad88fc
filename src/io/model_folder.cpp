#include "io/model_folder.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/text.hpp"
#include "io/adapter.hpp"
#include "io/contents.hpp"

namespace opweld {
namespace {

constexpr std::array usual_names{"model.safetensors", "model.safetensors.index.json",
                                 "pytorch_model.bin", "pytorch_model.bin.index.json"};

constexpr std::array unseen_settings{"hidden_act",
                                     "activation",
                                     "pooler_act",
                                     "layer_norm_eps",
                                     "num_hidden_layers",
                                     "n_layers",
                                     "depths",
                                     "num_attention_heads",
                                     "n_heads",
                                     "layer_type",
                                     "is_decoder",
                                     "downsample_in_bottleneck",
                                     "downsample_in_first_stage"};

bool may_be_hub_id(const Path& model) {
  const bool is_file_name = model.extension() == ".engine" || model.extension() == ".onnx" ||
                            model.extension() == ".safetensors";
  return !model.empty() && model.is_relative() && std::distance(model.begin(), model.end()) <= 2 &&
         !is_file_name && !model.native().starts_with('.') && shell_word(model) == model.native();
}

// As huggingface_hub chooses it.
Path hub_cache() {
  constexpr std::pair<const char*, const char*> places[] = {{"HF_HUB_CACHE", ""},
                                                            {"HUGGINGFACE_HUB_CACHE", ""},
                                                            {"HF_HOME", "hub"},
                                                            {"XDG_CACHE_HOME", "huggingface/hub"},
                                                            {"HOME", ".cache/huggingface/hub"}};
  for (const auto& [variable, below] : places) {
    if (const char* value = std::getenv(variable)) return Path(value) / below;
  }
  return {};
}

std::vector<Path> safetensors_in(const Path& folder) {
  std::vector<Path> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    const Path name = entry.path().filename();
    if (name.extension() == ".safetensors" && name.stem() != "adapter_model") found.push_back(name);
  }
  std::ranges::sort(found);
  return found;
}

std::optional<Path> usual_weights(const Path& folder) {
  for (const char* name : usual_names) {
    if (std::error_code ignored; exists(symlink_status(folder / name, ignored)))
      return folder / name;
  }
  return std::nullopt;
}

ModelFolder::Module module_of(const Config& entry) {
  const std::string type = entry.text("type", "");
  const Path path = entry.text("path", "");
  if (path.filename() != path || path == "..") entry.refuse("path", "a folder beside it");
  return {entry, type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : "",
          path};
}

Path base_of_adapter(const Path& folder) {
  const Config config(folder / adapter_config);
  const Path name = config.text("base_model_name_or_path", "");
  const std::optional<Path> base = locate(name, config.text("revision", "main"));
  if (base && has_weights(*base)) return *base;
  fail(
      "{} holds only an adapter, and its base model \"{}\" is not here. Open the base model, and "
      "give the adapter as its weights{}",
      folder, name, download_hint(name));
}

// The same text for each spelling of a module's settings.
std::string describe(const ModelFolder& folder, const ModelFolder::Module& module) {
  const Path file = folder.root / module.path / "config.json";
  if (module.kind == "Dense") {
    const Config config(file);
    const std::string activation = config.text("activation_function", "Tanh");
    return formatted("Dense({}{})", activation.substr(activation.rfind('.') + 1),
                     config.flag("use_residual", false) ? ", residual" : "");
  }
  if (module.kind != "Pooling") return module.kind;
  const Config config(file);
  return formatted("Pooling({}{})", join(pooling_modes(config)),
                   config.flag("include_prompt", true) ? "" : ", without the prompt");
}

}  // namespace

ModelFolder::ModelFolder(const Path& folder) : root(folder), encoder(folder) {
  if (is_present(folder / "modules.json")) {
    for (const Config& entry : Config::list(folder / "modules.json"))
      modules.push_back(module_of(entry));
    if (modules.empty()) fail("{} has no Transformer", folder / "modules.json");
    if (modules[0].kind != "Transformer") modules[0].entry.refuse("type", "a Transformer first");
    if (!modules[0].path.empty()) encoder /= modules[0].path;
    modules.erase(modules.begin());
  }
}

Path ModelFolder::base() const {
  return has_adapter(encoder) && !has_weights(encoder) ? base_of_adapter(encoder) : encoder;
}

Path find_weights(const Path& folder) {
  if (const std::optional<Path> usual = usual_weights(folder)) return *usual;
  const std::vector<Path> found = safetensors_in(folder);
  if (found.size() == 1) return folder / found[0];
  fail("{} has no {}{}", folder, join(usual_names, " or "),
       found.empty() ? "" : "; name one of " + join(found));
}

bool has_weights(const Path& folder) {
  return usual_weights(folder) || !safetensors_in(folder).empty();
}

std::vector<std::string> pooling_modes(const Config& config) {
  // Each mode, and the flag that older folders have for it, in the order in which they are joined.
  constexpr std::pair<const char*, const char*> known[] = {
      {"cls", "pooling_mode_cls_token"},
      {"max", "pooling_mode_max_tokens"},
      {"mean", "pooling_mode_mean_tokens"},
      {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
      {"weightedmean", "pooling_mode_weightedmean_tokens"},
      {"lasttoken", "pooling_mode_lasttoken"}};
  for (const std::string& key : config.keys()) {
    const auto is_it = [&](const auto& mode) { return key == mode.second; };
    if (key.starts_with("pooling_mode_") && std::ranges::none_of(known, is_it))
      config.require(key, "false");
  }
  std::vector<std::string> modes = config.texts("pooling_mode");
  for (const std::string& mode : modes) {
    if (std::ranges::none_of(known, [&](const auto& each) { return mode == each.first; }))
      config.refuse("pooling_mode", join(known, ", ", [](const auto& each) { return each.first; }));
  }
  if (!modes.empty()) return modes;
  for (const auto& [mode, flag] : known) {
    if (config.flag(flag, false)) modes.emplace_back(mode);
  }
  return modes.empty() ? std::vector<std::string>{"mean"} : modes;
}

std::map<std::string, std::string> settings_of(const ModelFolder& folder) {
  std::map<std::string, std::string> settings = module_settings(folder);
  const Path file = folder.base() / "config.json";
  if (!is_present(file)) return settings;
  const Config config(file);
  for (const char* key : unseen_settings) {
    if (config.json(key) != "null") settings[key] = config.json(key);
  }
  const std::string type = config.text("model_type", "");
  const bool is_roberta = type.ends_with("roberta") || type == "camembert";
  if (!type.empty()) settings["model_type"] = is_roberta ? "roberta" : type;
  // Its positions count from this id.
  if (is_roberta) settings["pad_token_id"] = std::to_string(config.index("pad_token_id", 1));
  settings["position_embedding_type"] = config.text("position_embedding_type", "absolute");
  return settings;
}

std::map<std::string, std::string> module_settings(const ModelFolder& folder) {
  std::map<std::string, std::string> settings;
  if (folder.modules.empty()) return settings;
  settings["modules.json"] = join(folder.modules, ", ", [&](const ModelFolder::Module& module) {
    return describe(folder, module);
  });
  const std::int64_t width = Config::if_present(folder.root / "config_sentence_transformers.json")
                                 .count("truncate_dim", 0);
  settings["truncate_dim"] = width == 0 ? "null" : std::to_string(width);
  return settings;
}

Tensors module_weights(const ModelFolder& folder, FileReader read) {
  Tensors tensors;
  for (const ModelFolder::Module& module : folder.modules) {
    if (module.kind != "Dense" && module.kind != "LayerNorm") continue;
    const Weights own = read_file_of_weights(find_weights(folder.root / module.path), read);
    for (const auto& [name, tensor] : own.tensors) tensors[module.path + "." + name] = tensor;
  }
  return tensors;
}

std::optional<Path> locate(const Path& model, const std::string& revision) {
  if (is_present(model)) return model;
  if (!may_be_hub_id(model)) return std::nullopt;
  const Path repository = hub_cache() / ("models--" + join(split(model.native(), '/'), "--"));
  const Path reference = repository / "refs" / revision;
  const Path snapshot =
      repository / "snapshots" /
      (is_present(reference) ? std::string(trimmed(read_file(reference))) : revision);
  return is_present(snapshot) ? std::optional(snapshot) : std::nullopt;
}

Path locate_weights(const Path& weights) {
  if (const std::optional<Path> found = locate(weights)) return *found;
  fail("the weights {} do not exist{}", weights, download_hint(weights));
}

std::string download_hint(const Path& model) {
  return may_be_hub_id(model) ? formatted(". For a hub id, run `hf download {}` first", model) : "";
}

}  // namespace opweld
