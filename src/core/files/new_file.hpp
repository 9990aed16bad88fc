// Writing files whole or not at all.
#pragma once

#include <functional>

#include "core/files/file.hpp"

namespace opweld {

/// A file that appears at its path, complete and on the disk, only on `commit`. Until then it has
/// no name if the file system allows. If a killed process does leave a temporary file, the next
/// writer of that path removes it.
class NewFile {
 public:
  /// Whether it may replace one of the `InputFiles`.
  enum class Inputs { protect, replace };

  explicit NewFile(Path path, Inputs inputs = Inputs::protect);
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;
  ~NewFile();

  void write(std::string_view bytes);
  void commit();

  /// Whether a file's name is one of those that this class uses on the way.
  static bool is_temporary(std::string_view name);

 private:
  Path temporary_name(int number) const;
  void take_temporary_name(const std::function<bool(const Path&)>& create);
  bool link_as(const Path& name) const;

  Path path_;
  Path temporary_;  ///< Empty unless it exists.
  std::int64_t unflushed_bytes_ = 0;
  Descriptor file_;
};

void write_file(const Path& path, std::string_view bytes,
                NewFile::Inputs inputs = NewFile::Inputs::protect);

}  // namespace opweld
