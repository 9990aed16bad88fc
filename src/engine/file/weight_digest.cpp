#include "engine/file/weight_digest.hpp"

#include "core/digest.hpp"
#include "core/files/page_releaser.hpp"
#include "core/interruption.hpp"
#include "core/text.hpp"
#include "device/cpu.hpp"
#include "graph/graph_data.hpp"
#include "opweld/device.hpp"

namespace opweld {
namespace {

// Digests pieces of memory side by side, a round of them at a time.
class PieceHasher {
 public:
  void add(const Tensor& host) {
    all_.add(to_string(host));
    const Buffer bytes = materialize(constant_of(host, host.dtype()));
    for (std::int64_t at = 0; at < bytes.bytes; at += piece_bytes) {
      waiting_bytes_ +=
          waiting_.emplace_back(part_of(bytes, at, std::min(piece_bytes, bytes.bytes - at))).bytes;
      if (waiting_bytes_ >= round_bytes) digest_waiting();
    }
  }

  std::string finish() {
    digest_waiting();
    return all_.digest();
  }

 private:
  static constexpr std::int64_t piece_bytes = 1 << 20;
  static constexpr std::int64_t round_bytes = 16 << 20;

  void digest_waiting() {
    check_interruption();
    std::vector<std::string> digests(waiting_.size());
    for_each_in_parallel(std::ssize(waiting_),
                         [&](std::int64_t i) { digests[i] = digest_of(text_of(waiting_[i])); });
    for (const std::string& digest : digests) all_.append(digest);
    PageReleaser read;
    for (const Buffer& piece : std::exchange(waiting_, {})) read.add(piece);
    waiting_bytes_ = 0;
  }

  Hasher all_;
  std::vector<Buffer> waiting_;
  std::int64_t waiting_bytes_ = 0;
};

}  // namespace

std::string digest_of_weights(const std::vector<Tensor>& weights) {
  PieceHasher hasher;
  for (const Tensor& tensor : weights)
    hasher.add(tensor.device().is_cuda() ? copy_to(tensor, Device::cpu()) : tensor);
  return hasher.finish();
}

void require_unchanged(const std::string& before, const std::string& after) {
  if (before != after) fail("the weights changed while the engine was being built; try again");
}

}  // namespace opweld
