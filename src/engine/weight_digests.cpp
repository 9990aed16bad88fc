#include "engine/weight_digests.hpp"

#include <sys/stat.h>

#include <ctime>
#include <fstream>

#include "core/digest.hpp"
#include "core/text.hpp"
#include "graph/graph_data.hpp"

namespace opweld {
namespace {

// A file's times are coarse, so a second edit soon after the first may leave them as they were.
constexpr std::time_t settling_seconds = 2;

// Device and inode numbers mean something on one machine only, and until it restarts.
const std::string& boot_id() {
  static const std::string id = [] {
    std::string line;
    std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), line);
    return line;
  }();
  return id;
}

std::optional<struct stat> status_of(const MappedFile& file) {
  struct stat status {};
  if (::stat(file.path.c_str(), &status) != 0 || status.st_dev != file.device ||
      status.st_ino != file.inode) {
    return std::nullopt;
  }
  return status;
}

std::string identity_of(const struct stat& status) {
  Hasher hasher;
  hasher.add(boot_id()).add(bytes_of(status.st_dev)).add(bytes_of(status.st_ino));
  hasher.add(status.st_size).add(bytes_of(status.st_mtim)).add(bytes_of(status.st_ctim));
  return hasher.digest();
}

std::string hash(const Tensor& tensor) {
  const Buffer bytes = materialize(constant_of(tensor, tensor.dtype()));
  std::string digest = Hasher().add(to_string(tensor)).add(text_of(bytes)).digest();
  release_pages(bytes);
  return digest;
}

}  // namespace

WeightDigests::File& WeightDigests::file_of(const Buffer& buffer) {
  const MappedFile& mapped = *MappedFile::of(buffer);
  const auto [entry, is_new] = files_.try_emplace(&mapped, File{buffer});
  File& file = entry->second;
  const std::optional<struct stat> status = is_new ? status_of(mapped) : std::nullopt;
  if (!status) return file;
  if (status->st_size != mapped.bytes) fail("{} has changed since it was read", mapped.path);
  file.identity = identity_of(*status);
  file.is_settled = !boot_id().empty() && std::time(nullptr) - status->st_ctime > settling_seconds;
  if (const auto known = store_.find(Store::Kind::digests, file.identity)) {
    for (Property& digest : wire::decode<wire::List<Property>>(text_of(*known)).items) {
      file.digests.emplace(std::move(digest.name), std::move(digest.value));
    }
  }
  return file;
}

std::string WeightDigests::of(const Tensor& tensor) {
  const MappedFile* mapped = MappedFile::of(tensor.buffer());
  if (mapped == nullptr) return hash(tensor);
  File& file = file_of(tensor.buffer());
  const auto offset = static_cast<const std::byte*>(tensor.data()) - mapped->start;
  std::string& digest = file.digests[formatted("{} {} {}", offset, tensor, tensor.strides())];
  file.has_news |= digest.empty();
  if (digest.empty()) digest = hash(tensor);
  return digest;
}

void WeightDigests::remember() const {
  check_unchanged();
  for (const auto& [mapped, file] : files_) {
    if (!file.has_news || !file.is_settled) continue;
    wire::List<Property> list;
    for (const auto& [place, digest] : file.digests) list.items.push_back({place, digest});
    store_.put(Store::Kind::digests, file.identity,
               [&](const Sink& sink) { sink(wire::encode(list)); });
  }
}

void WeightDigests::check_unchanged() const {
  for (const auto& [mapped, file] : files_) {
    const std::optional<struct stat> status = status_of(*mapped);
    if (!status || file.identity.empty() || identity_of(*status) == file.identity) continue;
    fail("{} changed while it was being read; try again", mapped->path);
  }
}

}  // namespace opweld
