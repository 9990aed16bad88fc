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

std::filesystem::path config_of(const Config& module) {
  const std::filesystem::path path = module.text("path", "");
  if (path.empty() || path.filename() != path || path == "..")
    module.refuse("path", "a folder beside it");
  return path / "config.json";
}

void require_in(const std::filesystem::path& optional_file, const char* key, const char* value) {
  if (std::error_code ignored; exists(optional_file, ignored))
    Config(optional_file).require(key, value);
}

void refuse_overrides(const std::filesystem::path& folder) {
  require_in(folder / "config_sentence_transformers.json", "truncate_dim", "null");
  for (const char* key : {"config_args", "model_args", "config_kwargs", "model_kwargs"})
    require_in(folder / "sentence_bert_config.json", key, "{}");
}

// 1 at each row's first token, which padding on the left may precede.
Value only_first(const Value& mask) {
  const Graph graph = mask.graph();
  const Value seen = graph.call(
      "cast", {graph.call("not_equal", {mask, number(graph, std::int64_t{0})})}, {{"to", "i64"}});
  return graph.call("equal", {graph.call("cumsum", {seen}) * seen, number(graph, std::int64_t{1})});
}

Value pool(const std::string& mode, const Value& tokens, const Value& mask) {
  const Graph graph = tokens.graph();
  const Attributes positions{{"axes", std::vector<std::int64_t>{1}}};
  const Value column =
      (mode == "cls" ? only_first(mask) : mask).reshape({mask.dim(0), mask.dim(1), 1});
  if (mode == "cls")
    return graph.call("reduce_sum", {graph.call("where", {column, tokens, number(graph, 0.0F)})},
                      positions);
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
      listed[i].refuse("type", "Transformer, then perhaps Pooling, and then perhaps Normalize");
  }
  if (listed.empty()) throw Error((folder / "modules.json").string() + " has no Transformer");
  listed[0].require("path", "\"\"");
  if (listed.size() > 1) read_pooling(Config(folder / config_of(listed[1])));
  refuse_overrides(folder);
  normalises_ = listed.size() > 2;
  if (!normalises_) return;
  for (const char* key : {"module_input_name", "module_output_name"})
    require_in(folder / config_of(listed[2]), key, "\"sentence_embedding\"");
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
    if (config.flag(flag, false)) modes_.emplace_back(mode);
  }
  if (modes_.empty()) modes_ = {"mean"};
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
