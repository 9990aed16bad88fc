#include "core/text.hpp"
#include "io/contents.hpp"
#include "models/families.hpp"

namespace opweld {
namespace {

struct Family {
  std::string_view model_type;
  Values (*define)(Graph&, const Config&);
};

constexpr Family families[] = {{"bert", define_bert}};

auto graph_function(const Config& config) {
  for (const Family& family : families) {
    if (family.model_type == config.text("model_type", "")) return family.define;
  }
  config.refuse("model_type", "these architectures: " + join(families, ", ", &Family::model_type));
}

}  // namespace

Model::Model(const std::filesystem::path& folder)
    : config_(std::make_shared<const Config>(folder / "config.json")),
      define_(graph_function(*config_)),
      weights_(map_weights(folder)) {}

Values Model::define(Graph& graph) const { return define_(graph, *config_); }

}  // namespace opweld
