#include "io/adapter.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <regex>
#include <span>

#include "core/text.hpp"
#include "io/contents.hpp"
#include "io/model_folder.hpp"
#include "io/weight_names.hpp"

namespace opweld {
namespace {

void check_adapter_settings(const Config& config) {
  if (config.text("peft_type", "") != "LORA") config.refuse("peft_type", "LORA");
  for (const char* key :
       {"alora_invocation_tokens", "arrow_config", "kasa_config", "layer_replication",
        "megatron_config", "target_parameters", "trainable_token_indices", "use_bdlora"})
    config.require(key, "null");
  config.require("use_qalora", "false");
  // Other initialisations, such as PiSSA, change the base model's weights too.
  constexpr std::array plain{"true", "false", "\"gaussian\"", "\"eva\"", "\"orthogonal\""};
  const std::string start = config.json("init_lora_weights");
  if (start != "null" && std::ranges::count(plain, start) == 0)
    config.refuse("init_lora_weights", join(plain) + "; merge any other with peft first");
}

bool cut_ending(std::string& name, std::string_view ending) {
  if (!name.ends_with(ending)) return false;
  name.resize(name.size() - ending.size());
  return true;
}

bool matches_layer(const std::string& pattern, const std::string& layer) try {
  return std::regex_match(layer, std::regex("(.*\\.)?(" + pattern + ")"));
} catch (const std::regex_error& error) {
  fail("its alpha_pattern {} cannot be read: {}", pattern, error.what());
}

// Each row gets the length that `lengths` has for it.
void set_lengths(std::vector<float>& matrix, const std::vector<float>& lengths) {
  const std::size_t width = matrix.size() / lengths.size();
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    const std::span row = std::span(matrix).subspan(i * width, width);
    double squares = 0;
    for (const double element : row) squares += element * element;
    const auto factor = static_cast<float>(lengths[i] / std::sqrt(squares));
    for (float& element : row) element *= factor;
  }
}

Tensor merged_bias(const Tensor& addend, float scale, const Tensor& base) {
  if (addend.shape() != base.shape()) fail("it is {}, but lora_B's is {}", base, addend);
  std::vector<float> sums = base.to_vector<float>();
  std::ranges::transform(sums, addend.to_vector<float>(), sums.begin(),
                         [&](float own, float added) { return own + scale * added; });
  return Tensor::of(base.shape(), sums);
}

}  // namespace

Adapter::Adapter(const Path& folder, FileReader read)
    : folder_(folder), config_(folder / adapter_config) {
  check_adapter_settings(config_);
  Path file = folder / "adapter_model.bin";
  if (!is_present(file) || is_present(folder / "adapter_model.safetensors"))
    file.replace_extension("safetensors");
  const Weights saved = read_file_of_weights(file, read);
  about(file, [&] {
    for (const auto& [name, tensor] : saved.tensors) add(name, tensor);
    if (layers_.empty()) fail("it has no lora_A or lora_B");
    for (const auto& [name, layer] : layers_) {
      if (!layer.down || !layer.up) fail("{} has no {}", name, layer.up ? "lora_A" : "lora_B");
      if (layer.magnitude.has_value() != config_.flag("use_dora", false))
        fail("{} and {} disagree on use_dora", name, adapter_config);
    }
  });
}

std::optional<Adapter> Adapter::alone_at(const Path& path) {
  if (path.stem() == "adapter_model") return Adapter(path.parent_path(), map_file);
  if (!has_adapter(path) || has_weights(path)) return std::nullopt;
  // sentence-transformers saves its modules whole, beside the adapter.
  const ModelFolder folder(path);
  Adapter adapter(path, map_file);
  adapter.whole_.merge(module_weights(folder, map_file));
  adapter.settings_ = module_settings(folder);
  return adapter;
}

void Adapter::add(std::string name, const Tensor& tensor) {
  constexpr std::string_view prefix = "base_model.model.";
  constexpr std::pair<std::string_view, std::optional<Tensor> Layer::*> parts[] = {
      {".lora_A.weight", &Layer::down},
      {".lora_B.weight", &Layer::up},
      {".lora_B.bias", &Layer::bias},
      {".lora_embedding_A", &Layer::down},
      {".lora_embedding_B", &Layer::up},
      {".lora_magnitude_vector", &Layer::magnitude},
      {".lora_magnitude_vector.weight", &Layer::magnitude}};
  if (name.starts_with(prefix)) name.erase(0, prefix.size());
  for (const auto& [ending, part] : parts) {
    if (!cut_ending(name, ending)) continue;
    layers_[name].*part = tensor;
    layers_[name].is_embedding |= ending.starts_with(".lora_embedding");
    return;
  }
  if (name.find(".lora_") != std::string::npos) fail("opweld cannot merge {}", name);
  // A module that was trained whole may be saved beside its untrained copy.
  if (name.find(".original_module.") != std::string::npos) return;
  for (const std::string_view wrapper : {".base_layer.", ".modules_to_save."}) {
    if (const std::size_t at = name.find(wrapper); at != std::string::npos)
      name.replace(at, wrapper.size(), ".");
  }
  whole_[name] = tensor;
}

std::string Adapter::head() const {
  const std::string task = config_.text("task_type", "");
  if (task == "SEQ_CLS") return "SequenceClassification";
  if (task == "TOKEN_CLS") return "TokenClassification";
  return task == "QUESTION_ANS" ? "QuestionAnswering" : "";
}

std::vector<std::string> Adapter::targets() const {
  std::vector<std::string> names;
  for (const auto& [name, layer] : layers_) {
    names.push_back(name + ".weight");
    if (layer.bias) names.push_back(name + ".bias");
  }
  std::erase_if(names, [&](const std::string& name) { return whole_.contains(name); });
  return names;
}

// The rank is that of the tensors, so `rank_pattern` need not be read.
float Adapter::scale_of(const std::string& name, const Layer& layer) const {
  const Config patterns = config_.object("alpha_pattern");
  const std::vector<std::string> keys = patterns.keys();
  const auto found =
      std::ranges::find_if(keys, [&](const std::string& key) { return matches_layer(key, name); });
  const double alpha =
      found == keys.end() ? config_.number("lora_alpha", 8) : patterns.number(*found, 8);
  const auto rank = static_cast<double>(layer.down->shape().empty() ? 1 : layer.down->shape()[0]);
  return static_cast<float>(alpha / (config_.flag("use_rslora", false) ? std::sqrt(rank) : rank));
}

// A convolution's A has the kernel's axes too, and its B has a kernel of 1.
Tensor Adapter::merged_weight(const Layer& layer, float scale, const Tensor& base) const {
  const Extents& down = layer.down->shape();
  const Extents& up = layer.up->shape();
  const bool is_transposed =
      base.shape().size() == 2 && (layer.is_embedding || config_.flag("fan_in_fan_out", false));
  const Tensor own = is_transposed ? base.permute({1, 0}) : base;
  Extents shape = down;
  const bool is_product = down.size() >= 2 && up.size() == down.size() &&
                          volume(down) * volume(up) > 0 && up[1] == down[0] &&
                          volume(up) == up[0] * up[1];
  if (is_product) shape[0] = up[0];
  if (!is_product || shape != own.shape() || !is_float(base.dtype()) ||
      (layer.magnitude && layer.magnitude->view().size() != up[0]))
    fail("it is {}, which does not fit lora_A {} and lora_B {}", base, *layer.down, *layer.up);

  const std::vector<float> a = layer.down->to_vector<float>();
  const std::vector<float> b = layer.up->to_vector<float>();
  std::vector<float> sums = own.to_vector<float>();
  const std::int64_t rank = down[0];
  const std::int64_t width = std::ssize(a) / rank;
  for (std::int64_t row = 0; row < up[0]; ++row) {
    for (std::int64_t k = 0; k < rank; ++k) {
      const float factor = scale * b[row * rank + k];
      for (std::int64_t i = 0; i < width; ++i) sums[row * width + i] += factor * a[k * width + i];
    }
  }
  if (layer.magnitude) set_lengths(sums, layer.magnitude->to_vector<float>());
  const Tensor result = Tensor::of(shape, sums);
  return is_transposed ? result.permute({1, 0}).converted(f32) : result;
}

Tensors Adapter::changes_to(const Tensors& base) const {
  Tensors changes = whole_;
  changes.insert(base.begin(), base.end());
  for (const auto& entry : layers_) {
    const Layer& layer = entry.second;
    const float scale = about(folder_, [&] { return scale_of(entry.first, layer); });
    const auto change = [&](const std::string& name, const auto& merged) {
      if (const auto found = changes.find(name); found != changes.end())
        found->second =
            about(formatted("{}: {}", folder_, name), [&] { return merged(found->second); });
    };
    change(entry.first + ".weight",
           [&](const Tensor& own) { return merged_weight(layer, scale, own); });
    if (!layer.bias) continue;
    change(entry.first + ".bias",
           [&](const Tensor& own) { return merged_bias(*layer.bias, scale, own); });
  }
  return changes;
}

void Adapter::merge_into(Weights& weights) const {
  for (const auto& [key, value] : settings_) {
    if (const auto own = weights.settings.find(key);
        own != weights.settings.end() && own->second != value)
      fail("{}: its {} is {}, but the model's is {}", folder_, key, value, own->second);
  }
  WeightNames names;
  for (const auto& [name, tensor] : weights.tensors) names.add(name);
  Tensors base;
  std::vector<std::string> missing;
  for (const std::string& target : targets()) {
    if (const std::optional<std::string> own = names.find(target)) {
      base[target] = weights.tensors.at(*own);
    } else {
      missing.push_back(target);
    }
  }
  if (!missing.empty())
    fail("the adapter in {} is for weights that the model lacks: {}", folder_, join(missing));
  for (const auto& [name, tensor] : changes_to(base))
    weights.tensors[names.find(name).value_or(name)] = tensor;
  if (!head().empty()) weights.settings["head"] = head();
}

}  // namespace opweld
