#include "models/sentence.hpp"

#include <algorithm>
#include <cmath>

namespace opweld {
namespace {

// Each mode, and the flag that older folders have for it, in the order in which they are joined.
constexpr std::pair<std::string_view, const char*> modes[] = {
    {"cls", "pooling_mode_cls_token"},
    {"max", "pooling_mode_max_tokens"},
    {"mean", "pooling_mode_mean_tokens"},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"}};

void refuse_overrides(const std::filesystem::path& folder) {
  const auto require = [&](const char* file, const char* key, const char* value) {
    if (std::error_code ignored; exists(folder / file, ignored))
      Config(folder / file).require(key, value);
  };
  require("config_sentence_transformers.json", "truncate_dim", "null");
  for (const char* key : {"config_args", "model_args", "config_kwargs", "model_kwargs"})
    require("sentence_bert_config.json", key, "{}");
}

Value pool(const std::string& mode, const Value& tokens, const Value& mask) {
  if (mode == "cls") return first_token(tokens);
  const Graph graph = tokens.graph();
  const Attributes positions{{"axes", std::vector<std::int64_t>{1}}};
  const Value column = mask.reshape({mask.dim(0), mask.dim(1), 1});
  if (mode == "max")
    return graph.call("reduce_max", {graph.call("where", {column, tokens, number(graph, -1e9F)})},
                      positions);
  // Each token is divided first, so that no sum leaves the range of f16.
  const Value seen = graph.call("cast", {column}, {{"to", "f32"}});
  const Value count = graph.call(
      "maximum", {graph.call("reduce_sum", {column}, {*positions.begin(), {"keep_axes", true}}),
                  number(graph, std::int64_t{1})});
  const Value divisor = graph.call("cast", {count}, {{"to", "f32"}});
  return graph.call("reduce_sum",
                    {tokens * (seen / (mode == "mean" ? divisor : graph.call("sqrt", {divisor})))},
                    positions);
}

}  // namespace

SentenceModules::SentenceModules(const std::filesystem::path& folder) {
  const std::vector<Config> listed = Config::list(folder / "modules.json");
  constexpr std::string_view order[] = {".Transformer", ".Pooling", ".Normalize"};
  for (std::size_t i = 0; i < listed.size(); ++i) {
    const std::string type = listed[i].text("type", "");
    if (i >= std::size(order) || !type.starts_with("sentence_transformers.") ||
        !type.ends_with(order[i]))
      listed[i].refuse("type", "Transformer, then Pooling, and then perhaps Normalize");
  }
  if (listed.size() < 2) throw Error((folder / "modules.json").string() + " has no Pooling");
  listed[0].require("path", "\"\"");
  const std::filesystem::path path = listed[1].text("path", "");
  if (path.empty() || path.filename() != path || path == "..")
    listed[1].refuse("path", "a folder beside it");
  read_pooling(Config(folder / path / "config.json"));
  refuse_overrides(folder);
  normalises_ = listed.size() > 2;
}

void SentenceModules::read_pooling(const Config& config) {
  for (const std::string& key : config.keys()) {
    const auto is_it = [&](const auto& mode) { return key == mode.second; };
    if (key.starts_with("pooling_mode_") && std::ranges::none_of(modes, is_it))
      config.require(key, "false");
  }
  config.require("include_prompt", "true");
  modes_ = config.texts("pooling_mode");
  for (const std::string& mode : modes_) {
    if (std::ranges::count(modes, mode, &std::pair<std::string_view, const char*>::first) == 0)
      config.refuse("pooling_mode", "cls, max, mean or mean_sqrt_len_tokens");
  }
  if (!modes_.empty()) return;
  for (const auto& [mode, flag] : modes) {
    if (config.flag(flag, mode == "mean")) modes_.emplace_back(mode);
  }
  if (modes_.empty()) config.refuse("pooling_mode_mean_tokens", "at least one mode");
}

Value SentenceModules::embed(const Value& tokens, const Value& mask) const {
  const Graph graph = tokens.graph();
  std::vector<Value> parts;
  Value x;
  {
    const auto scope = graph.scope("pooling");
    for (const std::string& mode : modes_) parts.push_back(pool(mode, tokens, mask));
    x = parts.size() == 1 ? parts[0] : graph.call("concat", parts, {{"axis", 1}});
  }
  if (!normalises_) return x;
  // The length is the root mean square times the root of the width.
  const auto scope = graph.scope("normalize");
  const auto width = static_cast<double>(x.dim(1).value());
  const Tensor weight = Tensor::of(
      {x.dim(1).value()}, std::vector(x.dim(1).value(), static_cast<float>(1 / std::sqrt(width))));
  return graph.call("rms_norm", {x, graph.constant(weight)}, {{"epsilon", 1e-24 / width}});
}

}  // namespace opweld
