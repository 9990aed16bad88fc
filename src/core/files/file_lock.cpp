#include "core/files/file_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <ctime>
#include <thread>

#include "core/interruption.hpp"

namespace opweld {
namespace {

// Where there are no locks, only its age tells that a file's maker is gone.
constexpr std::time_t abandoned_after_seconds = 24 * 3600;

// NFS locks only what is open for writing, and another user's file may open only for reading.
Descriptor open_to_lock(const Path& path, int flags) {
  flags |= O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
  Descriptor file(::open(path.c_str(), O_RDWR | flags, 0666));
  if (file || errno != EACCES) return file;
  return Descriptor(::open(path.c_str(), O_RDONLY | (flags & ~O_CREAT)));
}

// A signal need not end a blocking `flock`, so this one keeps trying.
int wait_for_lock(const Descriptor& file) {
  while (true) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    check_interruption();
    const int status = ::flock(file.get(), LOCK_EX | LOCK_NB);
    if (status == 0 || errno != EWOULDBLOCK) return status;
  }
}

}  // namespace

FileLock::FileLock(Path path, const std::function<void()>& before_waiting)
    : path_(std::move(path)) {
  // The holder removes the file, so one that was opened before then locks nothing.
  while (Descriptor file = open_to_lock(path_, O_CREAT)) {
    int status = ::flock(file.get(), LOCK_EX | LOCK_NB);
    if (status != 0 && errno == EWOULDBLOCK) {
      before_waiting();
      status = wait_for_lock(file);
    }
    if (status != 0 || is_named(file, path_)) {
      file_ = std::move(file);
      return;
    }
  }
}

FileLock::~FileLock() {
  if (!file_) return;
  ::unlink(path_.c_str());
  // Closing would not do: a forked child may have the file open too.
  ::flock(file_.get(), LOCK_UN);
}

bool is_named(const Descriptor& file, const Path& path) {
  struct stat opened {};
  struct stat named {};
  return ::fstat(file.get(), &opened) == 0 && ::lstat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

bool remove_if_abandoned(const Path& path) {
  const Descriptor file = open_to_lock(path, 0);
  if (!file) return errno == ENOENT;
  if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0) {
    struct stat status {};
    if (errno == EWOULDBLOCK || ::fstat(file.get(), &status) != 0 ||
        std::time(nullptr) - status.st_mtime < abandoned_after_seconds) {
      return false;
    }
  }
  return is_named(file, path) && ::unlink(path.c_str()) == 0;
}

}  // namespace opweld
