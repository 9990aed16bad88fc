// The graph function of each family of models.
#pragma once

#include "models/config.hpp"
#include "opweld/model.hpp"

namespace opweld {

Values define_bert(Graph& graph, const Config& config);

}  // namespace opweld
