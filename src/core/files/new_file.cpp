#include "core/files/new_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/digest.hpp"
#include "core/files/file_lock.hpp"
#include "core/files/input_files.hpp"
#include "core/interruption.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

constexpr std::string_view prefix = ".opweld-";
constexpr std::string_view suffix = ".tmp";
constexpr std::size_t max_write = 64 << 20;
// The disk starts on each such piece while the next is made, which leaves `commit` less to wait
// for.
constexpr std::int64_t flushed_bytes = 16 << 20;

Path folder_of(const Path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

}  // namespace

NewFile::NewFile(Path path, Inputs inputs) : path_(std::move(path)) {
  if (inputs == Inputs::protect) InputFiles::refuse_as_output(path_);
  std::error_code ignored;
  // Renaming over a link or a device would replace it rather than write to it.
  if (std::filesystem::exists(path_, ignored)) {
    if (!std::filesystem::is_regular_file(path_, ignored)) {
      fail("cannot write {}: it is not a regular file", path_);
    }
    if (Path real = std::filesystem::canonical(path_, ignored); !real.empty()) path_ = real;
  }
  // The new file gets the old one's permissions before anything is written, so a private file is
  // never exposed.
  struct stat replaced {};
  const mode_t mode = ::stat(path_.c_str(), &replaced) == 0 ? replaced.st_mode & 0666U : 0666;
  remove_if_abandoned(temporary_name(0));
  if (::access("/proc/self/fd", X_OK) == 0) {
    file_ = Descriptor(::open(folder_of(path_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
  }
  if (file_) {
    ::flock(file_.get(), LOCK_EX);
    return;
  }
  // Some network file systems have no nameless files.
  take_temporary_name([&](const Path& name) {
    file_ = Descriptor(::open(name.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
    if (!file_) return false;
    ::flock(file_.get(), LOCK_EX);
    // Before the lock was taken the file looked abandoned, so another process may have removed it.
    const bool is_ours = is_named(file_, name);
    errno = EEXIST;
    return is_ours;
  });
}

NewFile::~NewFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

bool NewFile::is_temporary(std::string_view name) {
  return name.starts_with(prefix) && name.ends_with(suffix) &&
         is_digest(name.substr(prefix.size(), digest_length));
}

Path NewFile::temporary_name(int number) const {
  return folder_of(path_) /
         formatted("{}{}-{}{}", prefix, digest_of(path_.filename().native()), number, suffix);
}

// Writers of one path at one time take the next numbers.
void NewFile::take_temporary_name(const std::function<bool(const Path&)>& create) {
  for (int number = 0; temporary_.empty(); ++number) {
    const Path name = temporary_name(number);
    remove_if_abandoned(name);
    if (create(name)) {
      temporary_ = name;
    } else if (errno != EEXIST) {
      fail_on_file("write", path_);
    }
  }
}

bool NewFile::link_as(const Path& name) const {
  const std::string self = formatted("/proc/self/fd/{}", file_.get());
  return ::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

void NewFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    check_interruption();
    const ssize_t written = ::write(file_.get(), bytes.data(), std::min(bytes.size(), max_write));
    if (written < 0 && errno != EINTR) fail_on_file("write", path_);
    if (written <= 0) continue;
    bytes.remove_prefix(written);
    unflushed_bytes_ += written;
    if (unflushed_bytes_ < flushed_bytes) continue;
    ::sync_file_range(file_.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
    unflushed_bytes_ = 0;
  }
}

void NewFile::commit() {
  if (struct stat replaced{}; ::stat(path_.c_str(), &replaced) == 0) {
    ::fchmod(file_.get(), replaced.st_mode & ACCESSPERMS);
  }
  if (::fsync(file_.get()) != 0) fail_on_file("write", path_);
  if (!temporary_.empty() || !link_as(path_)) {
    take_temporary_name([&](const Path& name) { return link_as(name); });
    if (::rename(temporary_.c_str(), path_.c_str()) != 0) fail_on_file("write", path_);
    temporary_.clear();
  }
  const Descriptor folder(::open(folder_of(path_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder) ::fsync(folder.get());
}

void write_file(const Path& path, std::string_view bytes, NewFile::Inputs inputs) {
  NewFile file(path, inputs);
  file.write(bytes);
  file.commit();
}

}  // namespace opweld
