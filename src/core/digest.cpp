#include "core/digest.hpp"

#include "core/text.hpp"
#include "core/xxh3.hpp"

namespace opweld {

struct Hasher::State {
  XXH3_state_t xxh;
};

Hasher::Hasher() : state_(std::make_unique<State>()) { XXH3_128bits_reset(&state_->xxh); }

Hasher::~Hasher() = default;

Hasher& Hasher::add(std::string_view part) { return add(std::ssize(part)).append(part); }

Hasher& Hasher::add(std::int64_t number) { return append(bytes_of(number)); }

Hasher& Hasher::append(std::string_view bytes) {
  const auto update = for_this_cpu([]<VectorWidth Width>() { return &update_xxh3<Width>; });
  if (!bytes.empty()) update(state_->xxh, bytes.data(), bytes.size());
  return *this;
}

std::string Hasher::digest() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(&state_->xxh);
  return formatted("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace opweld
