#include "core/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

#include "core/text.hpp"

namespace opweld {

Buffer map_file(const Path& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status {};
  if (!file || ::fstat(file.get(), &status) != 0) fail_on_file("read", path);
  if (!S_ISREG(status.st_mode)) fail("cannot read {}: it is not a regular file", path);
  if (status.st_size == 0) return {.writable = false};
  void* data = ::mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (data == MAP_FAILED) fail_on_file("map", path);
  std::error_code ignored;
  const MappedFile mapped{absolute(path, ignored), static_cast<std::byte*>(data), status.st_size,
                          status.st_dev, status.st_ino};
  return {data, status.st_size, Device::cpu(), std::shared_ptr<void>(data, mapped), false};
}

const MappedFile* MappedFile::of(const Buffer& buffer) {
  return std::get_deleter<MappedFile>(buffer.owner);
}

void MappedFile::operator()(void* memory) const { ::munmap(memory, bytes); }

void release_pages(const Buffer& buffer) {
  if (MappedFile::of(buffer) == nullptr) return;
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
