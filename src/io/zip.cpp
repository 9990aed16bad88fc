#include "io/zip.hpp"

#include <minizip/unzip.h>

#include <array>

#include "core/text.hpp"
#include "io/contents.hpp"

namespace opweld {
namespace {

constexpr std::uint64_t max_member_bytes = std::uint64_t{4} << 30U;

}  // namespace

Zip::Zip(const Path& path) {
  void* archive = unzOpen64(path.c_str());
  if (archive == nullptr) fail("it is corrupt or cut short: it has no zip directory");
  handle_.reset(archive, unzClose);
  std::string name(UINT16_MAX, '\0');
  for (int status = unzGoToFirstFile(archive); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(archive)) {
    unz_file_info64 info{};
    if (status != UNZ_OK || unzGetCurrentFileInfo64(archive, &info, name.data(), name.size(),
                                                    nullptr, 0, nullptr, 0) != UNZ_OK) {
      fail("it is corrupt: its zip directory cannot be read");
    }
    if (members_.size() == max_tensors) fail("it has over {} members", max_tensors);
    members_.push_back(
        {name.substr(0, info.size_filename), info.uncompressed_size, unzGetOffset64(archive)});
  }
}

std::string Zip::read(const Member& member) const {
  if (member.bytes > max_member_bytes) {
    fail("{} has {} bytes; the limit is {}", member.name, member.bytes, max_member_bytes);
  }
  void* archive = handle_.get();
  std::string bytes;
  int status = unzSetOffset64(archive, member.position);
  if (status == UNZ_OK) status = unzOpenCurrentFile(archive);
  if (status == UNZ_OK) {
    // It grows as bytes arrive, so a false length in the directory takes no memory.
    std::array<char, 1U << 16U> piece{};
    while ((status = unzReadCurrentFile(archive, piece.data(), piece.size())) > 0) {
      bytes.append(piece.data(), status);
    }
    if (unzCloseCurrentFile(archive) != UNZ_OK) status = UNZ_CRCERROR;
  }
  if (status != UNZ_OK || bytes.size() != member.bytes) fail("its compressed bytes are damaged");
  return bytes;
}

}  // namespace opweld
