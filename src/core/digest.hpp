// Digests of content, for cache keys and integrity.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace opweld {

/// XXH3-128 of everything added, as 32 hexadecimal digits. It guards against accidents, not
/// attacks.
class Hasher {
 public:
  Hasher();
  ~Hasher();

  /// Adds a part, so that ("ab", "c") and ("a", "bc") differ.
  Hasher& add(std::string_view part);
  Hasher& add(std::int64_t number);
  /// Adds bytes with no boundary.
  Hasher& append(std::string_view bytes);
  std::string digest() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

inline std::string digest_of(std::string_view bytes) { return Hasher().append(bytes).digest(); }

inline constexpr std::size_t digest_length = 32;

inline bool is_digest(std::string_view text) {
  return text.size() == digest_length &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

/// The bytes of an object that has no padding.
template <class T>
std::string_view bytes_of(const T& object) {
  return {reinterpret_cast<const char*>(&object), sizeof object};
}

}  // namespace opweld
