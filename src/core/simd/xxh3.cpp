#include "core/xxh3.hpp"

namespace opweld {

template <>
void update_xxh3<VectorWidth::OPWELD_VECTOR_WIDTH>(XXH3_state_t& state, const char* bytes,
                                                   std::size_t count) {
  XXH3_128bits_update(&state, bytes, count);
}

}  // namespace opweld
