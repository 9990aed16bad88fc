#include "bundle/producer/sha256.hpp"

// The older interface links only the hash; its successor links most of OpenSSL.
#define OPENSSL_API_COMPAT 10101
#include <openssl/sha.h>

#include <array>

#include "core/text.hpp"

namespace opweld {

std::string sha256(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256_CTX context;
  SHA256_Init(&context);
  SHA256_Update(&context, bytes.data(), bytes.size());
  SHA256_Final(digest.data(), &context);
  return join(digest, "", [](unsigned byte) { return formatted("{:02x}", byte); });
}

}  // namespace opweld
