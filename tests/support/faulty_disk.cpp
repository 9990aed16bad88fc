// Preloaded into the command, it makes the file system misbehave as the environment says:
//   KILL_AT=N       the Nth call that opens or changes a file is where the process gets SIGKILL
//   NO_TMPFILE=1    there are no nameless files, as on NFS
//   READ_ONLY=1     no file can be made
//   FULL_AT=N       the disk is full after N bytes
#include <dlfcn.h>
#include <linux/fcntl.h>
#include <sys/types.h>

#include <cerrno>
#include <cstdarg>
#include <cstdlib>

extern "C" int raise(int);

namespace {

long setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::atol(value) : 0;
}

long calls = 0;

template <class Result, class... Arguments>
Result pass_on(const char* name, Arguments... arguments) {
  if (++calls == setting("KILL_AT")) raise(9);
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

int refuse(int error) {
  errno = error;
  return -1;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const bool is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
  const bool makes = is_nameless || (flags & O_CREAT) != 0;
  const mode_t mode = makes ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  if (makes && setting("READ_ONLY") != 0) return refuse(EROFS);
  if (is_nameless && setting("NO_TMPFILE") != 0) return refuse(EOPNOTSUPP);
  return pass_on<int>("open", path, flags, mode);
}

ssize_t write(int file, const void* bytes, size_t count) {
  static long written = 0;
  written += static_cast<long>(count);
  if (setting("FULL_AT") != 0 && written > setting("FULL_AT")) return refuse(ENOSPC);
  return pass_on<ssize_t>("write", file, bytes, count);
}

int linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) {
  return pass_on<int>("linkat", from_folder, from, to_folder, to, flags);
}
int fsync(int file) { return pass_on<int>("fsync", file); }
int rename(const char* from, const char* to) { return pass_on<int>("rename", from, to); }
int unlink(const char* path) { return pass_on<int>("unlink", path); }
}
#pragma GCC visibility pop
