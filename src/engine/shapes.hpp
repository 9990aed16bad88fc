// From the shapes that a caller gives to the values of a plan's symbols.
#pragma once

#include "engine/loaded_engine.hpp"

namespace opweld {

/// Sets the symbols. Throws, naming the input and its range, if the engine does not take the
/// shapes.
void bind_shapes(const LoadedEngine& engine, const GivenShapes& shapes, Bindings& bindings);

/// The position of a port. The error lists the others as `what`s.
std::size_t port_index(const std::vector<Port>& ports, std::string_view name, const char* what);

}  // namespace opweld
