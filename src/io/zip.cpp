#include "io/zip.hpp"

#include <minizip/unzip.h>

#include <array>

#include "core/text.hpp"
#include "io/contents.hpp"

namespace opweld {
namespace {

constexpr std::uint64_t max_member_bytes = std::uint64_t{4} << 30U;

}  // namespace

// What minizip reads through, in place of a file.
struct Zip::Reader {
  Buffer file;
  std::uint64_t position = 0;

  static Reader& of(void* stream) { return *static_cast<Reader*>(stream); }

  static uLong read(void*, void* stream, void* to, uLong bytes) {
    Reader& reader = of(stream);
    bytes = text_of(reader.file).copy(static_cast<char*>(to), bytes, reader.position);
    reader.position += bytes;
    return bytes;
  }

  static long seek(void*, void* stream, ZPOS64_T offset, int origin) {
    Reader& reader = of(stream);
    if (origin == ZLIB_FILEFUNC_SEEK_CUR) offset += reader.position;
    if (origin == ZLIB_FILEFUNC_SEEK_END) offset += reader.file.bytes;
    if (offset > text_of(reader.file).size()) return -1;
    reader.position = offset;
    return 0;
  }
};

Zip::Zip(Buffer file) : reader_(std::make_shared<Reader>(Reader{std::move(file)})) {
  zlib_filefunc64_def functions{
      .zopen64_file = [](void* reader, const void*, int) { return reader; },
      .zread_file = Reader::read,
      .ztell64_file = [](void*, void* stream) -> ZPOS64_T { return Reader::of(stream).position; },
      .zseek64_file = Reader::seek,
      .zclose_file = [](void*, void*) { return 0; },
      // minizip calls this only after a short read.
      .zerror_file = [](void*, void*) { return 1; },
      .opaque = reader_.get()};
  // minizip would overlook a cut in the record that ends a zip64 archive.
  constexpr std::size_t end_record_bytes = 22;
  const std::string_view bytes = text_of(reader_->file);
  const std::string_view tail =
      bytes.substr(bytes.size() - std::min<std::size_t>(bytes.size(), 1 << 17));
  const std::size_t end = std::min(tail.rfind("PK\5\6"), tail.size());
  void* archive = tail.size() - end < end_record_bytes ? nullptr : unzOpen2_64("", &functions);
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
    members_.push_back({name.substr(0, info.size_filename), info.uncompressed_size,
                        unzGetOffset64(archive), info.compression_method != 0});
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

Buffer Zip::view(const Member& member) const {
  if (member.is_compressed) {
    const auto bytes = std::make_shared<std::string>(read(member));
    return {bytes->data(), std::ssize(*bytes), Device::cpu(), bytes};
  }
  void* archive = handle_.get();
  if (unzSetOffset64(archive, member.position) != UNZ_OK || unzOpenCurrentFile(archive) != UNZ_OK) {
    fail("it is corrupt: the header of {} cannot be read", member.name);
  }
  const std::uint64_t start = unzGetCurrentFileZStreamPos64(archive);
  unzCloseCurrentFile(archive);
  const std::uint64_t bytes = text_of(reader_->file).size();
  if (start > bytes || member.bytes > bytes - start) {
    fail("it is cut short: {} ends outside it", member.name);
  }
  return part_of(reader_->file, static_cast<std::int64_t>(start),
                 static_cast<std::int64_t>(member.bytes));
}

}  // namespace opweld
