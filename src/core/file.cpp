#include "core/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <random>
#include <system_error>

#include "core/text.hpp"

namespace opweld {
namespace {

[[noreturn]] void refuse(std::string_view action, const Path& path) {
  fail("cannot {} {}: {}", action, path, std::generic_category().message(errno));
}

struct Descriptor {
  int number;
  ~Descriptor() {
    if (number >= 0) ::close(number);
  }
};

Path folder_of(const Path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

}  // namespace

Buffer map_file(const Path& path) {
  const Descriptor file{::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  struct stat status {};
  if (file.number < 0 || ::fstat(file.number, &status) != 0) refuse("read", path);
  if (!S_ISREG(status.st_mode)) fail("cannot read {}: it is not a regular file", path);
  if (status.st_size == 0) return {.writable = false};
  const auto bytes = static_cast<std::size_t>(status.st_size);
  void* data = ::mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file.number, 0);
  if (data == MAP_FAILED) refuse("map", path);
  const std::shared_ptr<void> owner(data, [bytes](void* start) { ::munmap(start, bytes); });
  return {data, status.st_size, Device::cpu(), owner, false};
}

Buffer part_of(Buffer buffer, std::int64_t offset, std::int64_t bytes) {
  ensure(offset >= 0 && bytes >= 0 && bytes <= buffer.bytes - offset,
         "a part is inside its buffer");
  buffer.data = static_cast<std::byte*>(buffer.data) + offset;
  buffer.bytes = bytes;
  return buffer;
}

NewFile::NewFile(Path path) : path_(std::move(path)) {
  std::error_code ignored;
  // Renaming over a link or a device would replace it rather than write to it.
  if (std::filesystem::exists(path_, ignored)) {
    if (!std::filesystem::is_regular_file(path_, ignored)) {
      fail("cannot write {}: it is not a regular file", path_);
    }
    if (Path real = std::filesystem::canonical(path_, ignored); !real.empty()) path_ = real;
  }
  std::random_device random;
  temporary_ = folder_of(path_) / formatted(".opweld-{:08x}{:08x}.tmp", random(), random());
  if (::access("/proc/self/fd", X_OK) == 0) {
    descriptor_ = ::open(folder_of(path_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  }
  if (descriptor_ >= 0) return;
  // Some network file systems have no nameless files.
  descriptor_ = ::open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor_ < 0) refuse("write", path_);
  named_ = true;
}

NewFile::~NewFile() {
  ::close(descriptor_);
  if (named_) ::unlink(temporary_.c_str());
}

void NewFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) refuse("write", path_);
    if (written > 0) bytes.remove_prefix(written);
  }
}

void NewFile::commit(bool durable) {
  if (durable && ::fsync(descriptor_) != 0) refuse("write", path_);
  if (!named_) {
    const std::string self = formatted("/proc/self/fd/{}", descriptor_);
    if (::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      refuse("write", path_);
    }
    named_ = true;
  }
  if (::rename(temporary_.c_str(), path_.c_str()) != 0) refuse("write", path_);
  named_ = false;
  if (!durable) return;
  const Descriptor folder{::open(folder_of(path_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
  if (folder.number >= 0) ::fsync(folder.number);
}

void write_file(const Path& path, std::string_view bytes) {
  NewFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace opweld
