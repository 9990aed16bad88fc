// XXH3's loop over the bytes. Its state and its result are the same at every vector width.
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstddef>

#include "core/vector_width.hpp"

namespace opweld {

template <VectorWidth Width>
void update_xxh3(XXH3_state_t& state, const char* bytes, std::size_t count);

}  // namespace opweld
