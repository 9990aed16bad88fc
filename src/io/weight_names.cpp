#include "io/weight_names.hpp"

#include <algorithm>
#include <array>

namespace opweld {

std::string plain_name(std::string_view name) {
  for (const std::string_view prefix : {"module.", "_orig_mod.", "bert.", "distilbert.", "electra.",
                                        "mpnet.", "resnet.", "roberta.", "vit."}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  const std::string layer(name.substr(0, name.rfind('.')));
  if (name.ends_with("LayerNorm.gamma")) return layer + ".weight";
  if (name.ends_with("LayerNorm.beta")) return layer + ".bias";
  return std::string(name);
}

bool is_pretraining_head(std::string_view name) {
  constexpr std::array heads{
      "cls.predictions.",          "cls.seq_relationship.", "lm_head.dense.", "lm_head.layer_norm.",
      "lm_head.decoder.",          "lm_head.bias",          "vocab_",         "generator_",
      "discriminator_predictions."};
  return std::ranges::any_of(heads, [&](const char* head) { return name.starts_with(head); });
}

std::optional<std::string> WeightNames::find(const std::string& name) const {
  const auto [first, last] = by_plain_name_.equal_range(plain_name(name));
  for (auto entry = first; entry != last; ++entry) {
    if (entry->second == name) return name;
  }
  return std::distance(first, last) == 1 ? std::optional(first->second) : std::nullopt;
}

}  // namespace opweld
