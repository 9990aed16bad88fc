#include "core/digest.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/text.hpp"

namespace opweld {

struct Hasher::State {
  XXH3_state_t xxh;
};

Hasher::Hasher() : state_(std::make_unique<State>()) { XXH3_128bits_reset(&state_->xxh); }

Hasher::~Hasher() = default;

Hasher& Hasher::add(std::string_view part) { return add(std::ssize(part)).append(part); }

Hasher& Hasher::add(std::int64_t number) { return append(bytes_of(number)); }

Hasher& Hasher::append(std::string_view bytes) {
  if (!bytes.empty()) XXH3_128bits_update(&state_->xxh, bytes.data(), bytes.size());
  return *this;
}

std::string Hasher::digest() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(&state_->xxh);
  return formatted("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace opweld
