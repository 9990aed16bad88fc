#include <algorithm>
#include <mutex>

#include "core/files/input_files.hpp"
#include "core/text.hpp"
#include "models/families.hpp"
#include "models/sentence.hpp"

namespace opweld {
namespace {

struct Family {
  std::string_view model_type;
  Values (*define)(const ModelSource&);
};

constexpr Family families[] = {
    {"bert", define_bert},       {"camembert", define_roberta}, {"distilbert", define_distilbert},
    {"electra", define_electra}, {"mpnet", define_mpnet},       {"resnet", define_resnet},
    {"roberta", define_roberta}, {"vit", define_vit},           {"xlm-roberta", define_roberta}};

auto graph_function(const Config& config) {
  const auto* family =
      std::ranges::find(families, config.text("model_type", ""), &Family::model_type);
  if (family == std::end(families)) {
    config.refuse("model_type",
                  formatted("these architectures: {}. {}",
                            join(families, ", ", &Family::model_type), other_ways_in));
  }
  if (config.json("auto_map") != "null")
    config.refuse("auto_map", formatted("transformers' own code. {}", other_ways_in));
  config.require("pruned_heads", "{}");
  for (const char* key : {"quantization_config", "transformers_weights"})
    config.require(key, "null");
  config.require("is_causal", "false");
  return family->define;
}

}  // namespace

struct Model::State {
  explicit State(const ModelFolder& folder)
      : root(absolute(folder.root)),
        config(folder.base() / "config.json"),
        define(graph_function(config)),
        sentence(folder) {
    find_weights(folder.base());
  }

  Path root;
  Config config;
  Values (*define)(const ModelSource&);
  SentenceModules sentence;
  std::set<Path> settings_files;
  std::mutex mutex;
  std::optional<Weights> weights;
};

Model::Model(const std::filesystem::path& folder) {
  const InputFiles inputs;
  state_ = std::make_shared<State>(ModelFolder(locate(folder).value_or(folder)));
  state_->settings_files = InputFiles::all();
}

const Weights& Model::weights() const {
  const std::lock_guard lock(state_->mutex);
  if (!state_->weights) state_->weights = read_weights(state_->root);
  return *state_->weights;
}

Values Model::define(Graph& graph, const Values& inputs) const {
  for (const Path& file : state_->settings_files) InputFiles::add(file);
  const ModelSource source(graph, state_->config, inputs);
  Values results = state_->define(source);
  if (state_->sentence.pools()) {
    if (!source.inputs().contains("attention_mask"))
      state_->config.refuse("model_type", "a text encoder beside modules.json");
    results["sentence_embedding"] = state_->sentence.embed(source, results.at("last_hidden_state"));
  }
  for (const auto& given : inputs) {
    if (!source.inputs().contains(given.first)) {
      fail("the model has no input {}; it has {}", given.first,
           join(source.inputs(), ", ", &Values::value_type::first));
    }
  }
  return results;
}

}  // namespace opweld
