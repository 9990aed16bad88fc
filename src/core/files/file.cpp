#include "core/files/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "core/files/input_files.hpp"
#include "core/interruption.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

// Owns the pages that hold a file's bytes.
struct FilePages {
  Path path;
  std::int64_t bytes;
  bool is_mapped;

  void operator()(void* memory) const { ::munmap(memory, bytes); }
};

struct OpenFile {
  explicit OpenFile(const Path& path)
      : descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    struct stat status {};
    if (!descriptor || ::fstat(descriptor.get(), &status) != 0) fail_on_file("read", path);
    if (!S_ISREG(status.st_mode)) fail("cannot read {}: it is not a regular file", path);
    bytes = status.st_size;
    InputFiles::add(path);
  }

  Descriptor descriptor;
  std::int64_t bytes = 0;
};

Buffer own_pages(void* data, FilePages pages) {
  if (data == MAP_FAILED) fail_on_file("read", pages.path);
  std::error_code ignored;
  pages.path = absolute(pages.path, ignored);
  return {data, pages.bytes, Device::cpu(), std::shared_ptr<void>(data, pages), !pages.is_mapped};
}

}  // namespace

Buffer load_file(const Path& path) {
  constexpr std::int64_t piece = 64 << 20;
  const OpenFile file(path);
  if (file.bytes == 0) return {};
  Buffer buffer = own_pages(
      ::mmap(nullptr, file.bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
      {.path = path, .bytes = file.bytes, .is_mapped = false});
  ::madvise(buffer.data, buffer.bytes, MADV_HUGEPAGE);
  for (std::int64_t done = 0; done < file.bytes;) {
    check_interruption();
    const ssize_t count = ::read(file.descriptor.get(), static_cast<char*>(buffer.data) + done,
                                 std::min(piece, file.bytes - done));
    if (count == 0) fail("{} changed while it was being read; try again", path);
    if (count < 0 && errno != EINTR) fail_on_file("read", path);
    if (count > 0) done += count;
  }
  return buffer;
}

Buffer map_file(const Path& path) {
  const OpenFile file(path);
  if (file.bytes == 0) return {.writable = false};
  return own_pages(::mmap(nullptr, file.bytes, PROT_READ, MAP_PRIVATE, file.descriptor.get(), 0),
                   {.path = path, .bytes = file.bytes, .is_mapped = true});
}

const Path* file_of(const Buffer& buffer) {
  const auto* pages = std::get_deleter<FilePages>(buffer.owner);
  return pages != nullptr ? &pages->path : nullptr;
}

void release_pages(const Buffer& buffer) {
  const auto* pages = std::get_deleter<FilePages>(buffer.owner);
  if (pages == nullptr || !pages->is_mapped) return;
  const auto address = reinterpret_cast<std::uintptr_t>(buffer.data);
  const std::uintptr_t lead = address % ::sysconf(_SC_PAGESIZE);
  ::madvise(reinterpret_cast<void*>(address - lead), lead + buffer.bytes, MADV_DONTNEED);
}

Buffer part_of(Buffer buffer, std::int64_t offset, std::int64_t bytes) {
  ensure(offset >= 0 && bytes >= 0 && bytes <= buffer.bytes - offset,
         "a part is inside its buffer");
  buffer.data = static_cast<std::byte*>(buffer.data) + offset;
  buffer.bytes = bytes;
  return buffer;
}

Descriptor::~Descriptor() {
  const int earlier = errno;
  if (number_ >= 0) ::close(number_);
  errno = earlier;
}

void fail_on_file(std::string_view action, const Path& path) {
  fail("cannot {} {}: {}", action, path, std::generic_category().message(errno));
}

}  // namespace opweld
