// What an engine's shapes and graph tell against joining requests along the first axis.
#pragma once

#include "engine/loaded_engine.hpp"

namespace opweld::serving {

/// Whether its first axis has a range, and so may be a batch.
bool has_ranged_rows(const Port& input);

/// Why the rows of the outputs at these positions may not each follow from one row of the inputs;
/// empty if nothing shows that. It cannot see into a pack's operators, or into TensorRT.
std::string find_row_mixing(const LoadedEngine& engine, std::span<const std::size_t> outputs);

}  // namespace opweld::serving
