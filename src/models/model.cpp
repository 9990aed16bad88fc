#include "core/text.hpp"
#include "io/contents.hpp"
#include "models/families.hpp"
#include "models/sentence.hpp"

namespace opweld {
namespace {

struct Family {
  std::string_view model_type;
  Values (*define)(const ModelSource&);
};

constexpr Family families[] = {{"bert", define_bert},     {"distilbert", define_distilbert},
                               {"resnet", define_resnet}, {"roberta", define_roberta},
                               {"vit", define_vit},       {"xlm-roberta", define_roberta}};

auto graph_function(const Config& config) {
  config.require("pruned_heads", "{}");
  for (const char* key : {"quantization_config", "auto_map", "transformers_weights"})
    config.require(key, "null");
  for (const char* key : {"is_causal", "output_attentions", "output_hidden_states"})
    config.require(key, "false");
  for (const Family& family : families) {
    if (family.model_type == config.text("model_type", "")) return family.define;
  }
  config.refuse("model_type", "these architectures: " + join(families, ", ", &Family::model_type));
}

}  // namespace

Model::Model(const std::filesystem::path& folder)
    : config_(std::make_shared<const Config>(folder / "config.json")),
      define_(graph_function(*config_)),
      weights_(map_weights(folder)) {
  if (std::error_code ignored; exists(folder / "modules.json", ignored))
    sentence_ = std::make_shared<const SentenceModules>(folder);
}

Values Model::define(Graph& graph, const Values& inputs) const {
  const ModelSource source(graph, *config_, inputs);
  Values results = define_(source);
  for (const auto& given : inputs) {
    if (!source.inputs().contains(given.first)) {
      fail("the model has no input {}; it has {}", given.first,
           join(source.inputs(), ", ", &Values::value_type::first));
    }
  }
  if (!sentence_ || !sentence_->pools()) return results;
  if (!source.inputs().contains("attention_mask"))
    config_->refuse("model_type", "a text encoder beside modules.json");
  results["sentence_embedding"] =
      sentence_->embed(results.at("last_hidden_state"), source.inputs().at("attention_mask"));
  return results;
}

}  // namespace opweld
