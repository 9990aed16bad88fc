// Only a pack links this file.
#include <dlfcn.h>

#include "core/digest.hpp"
#include "core/files/file.hpp"
#include "hosts/hosted.hpp"
#include "operator/abi.hpp"

namespace opweld {
namespace {

Pack own_pack() {
  Dl_info self{};
  const Path file = ::dladdr(&own_pack_api(), &self) != 0 ? self.dli_fname : "";
  std::string digest;
  try {
    digest = digest_of(text_of(map_file(file)));
  } catch (const Error&) {
    // A host may load it from a file that it then removes. Its timings are then not cached.
  }
  return import_pack(own_pack_api(), file, digest);
}

}  // namespace

const std::vector<HostedOperator>& hosted_operators() {
  // Never destroyed: it may hold GPU code, and the driver may be gone by then.
  static const auto& hosted = *new std::vector([] {
    const Pack pack = own_pack();
    return std::vector<HostedOperator>(pack.operators().begin(), pack.operators().end());
  }());
  return hosted;
}

}  // namespace opweld
