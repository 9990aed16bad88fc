// TensorRT's notation for the types and layouts that a tactic takes.
//
// Commas separate positions. `A|B` positions move in step with each other; an `A*B` position varies
// on its own. A single position stands for every position.
#pragma once

#include <vector>

#include "opweld/view.hpp"

namespace opweld {

/// Each combination has one entry for each of `positions`. Empty text gives no combinations.
std::vector<std::vector<DType>> expand_types(std::string_view text, std::size_t positions);
std::vector<std::vector<Layout>> expand_layouts(std::string_view text, std::size_t positions);

}  // namespace opweld
