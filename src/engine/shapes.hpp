// From the shapes that a caller gives to the values of a plan's symbols.
#pragma once

#include "engine/loaded_engine.hpp"

namespace opweld {

/// Sets the symbols. Throws, naming the input and its range, if the engine does not take the
/// shapes.
void bind_shapes(const LoadedEngine& engine, const GivenShapes& shapes, Bindings& bindings);

/// 0 for the input's own type, else 1 + the index of the alternative. Throws for any other type.
std::size_t type_index(const Port& port, const Tensor& tensor);

/// The position of an input, or of an output. The error lists the others.
std::size_t input_index(const LoadedEngine& engine, std::string_view name);
std::size_t output_index(const LoadedEngine& engine, std::string_view name);

}  // namespace opweld
