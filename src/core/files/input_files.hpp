// Keeping a command or a call from writing over a file that it has read.
#pragma once

#include <set>

#include "core/files/file.hpp"

namespace opweld {

/// While it lives, it collects the files that this thread reads, and a NewFile refuses to replace
/// any of them. One that lives inside another leaves the collecting to that.
class InputFiles {
 public:
  InputFiles();
  InputFiles(const InputFiles&) = delete;
  InputFiles& operator=(const InputFiles&) = delete;
  ~InputFiles();

  /// All that have been collected so far on this thread.
  static std::set<Path> all();

  /// Counts a file that was read earlier. An empty path stands for none.
  static void add(const Path& path);
  /// The same for the files, if any, that tensors were read from.
  static void add(const Tensors& tensors);

  /// Throws if `output` is one of the files, under whatever name or link.
  static void refuse_as_output(const Path& output);

 private:
  std::set<Path> paths_;
};

}  // namespace opweld
