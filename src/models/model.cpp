#include <mutex>

#include "core/files/input_files.hpp"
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
  config.require("is_causal", "false");
  for (const Family& family : families) {
    if (family.model_type == config.text("model_type", "")) return family.define;
  }
  config.refuse("model_type", "these architectures: " + join(families, ", ", &Family::model_type));
}

}  // namespace

struct Model::State {
  explicit State(const Path& folder)
      : config(folder / "config.json"),
        define(graph_function(config)),
        weights_file(absolute(find_weights(folder))) {
    if (std::error_code ignored; exists(folder / "modules.json", ignored)) sentence.emplace(folder);
  }

  Config config;
  Values (*define)(const ModelSource&);
  Path weights_file;
  std::optional<SentenceModules> sentence;
  std::set<Path> settings_files;
  std::mutex mutex;
  std::optional<Weights> weights;
};

Model::Model(const std::filesystem::path& folder) {
  // An adapter's own folder has no config.json, which would be the less helpful error.
  refuse_adapter(folder);
  const InputFiles inputs;
  state_ = std::make_shared<State>(folder);
  state_->settings_files = InputFiles::all();
}

const Weights& Model::weights() const {
  const std::lock_guard lock(state_->mutex);
  if (!state_->weights) state_->weights = read_weights(state_->weights_file);
  return *state_->weights;
}

Values Model::define(Graph& graph, const Values& inputs) const {
  for (const Path& file : state_->settings_files) InputFiles::add(file);
  const ModelSource source(graph, state_->config, inputs);
  const std::optional<SentenceModules>& sentence = state_->sentence;
  Values results = state_->define(source);
  for (const auto& given : inputs) {
    if (!source.inputs().contains(given.first)) {
      fail("the model has no input {}; it has {}", given.first,
           join(source.inputs(), ", ", &Values::value_type::first));
    }
  }
  if (!sentence || !sentence->pools()) return results;
  if (!source.inputs().contains("attention_mask"))
    state_->config.refuse("model_type", "a text encoder beside modules.json");
  results["sentence_embedding"] =
      sentence->embed(results.at("last_hidden_state"), source.inputs().at("attention_mask"));
  return results;
}

}  // namespace opweld
