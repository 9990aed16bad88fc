// Files that are locked while their maker lives. The system drops a killed process's locks, so
// such a file that nobody has locked is litter.
#pragma once

#include <functional>

#include "core/files/file.hpp"

namespace opweld {

/// Keeps threads and processes out of each other's way. Its file exists only while it is held.
/// Where the file cannot be made or locked, nobody waits.
class FileLock {
 public:
  /// Waits for the lock, calling `before_waiting` if someone has it.
  FileLock(Path path, const std::function<void()>& before_waiting);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  Path path_;
  Descriptor file_;
};

/// Whether `path` is a name of an open file.
bool is_named(const Descriptor& file, const Path& path);

/// Removes such a file unless its maker lives. Returns whether it is gone.
bool remove_if_abandoned(const Path& path);

}  // namespace opweld
