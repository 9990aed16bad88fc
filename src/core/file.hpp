// Reading files through memory maps, and writing them whole or not at all.
#pragma once

#include <filesystem>
#include <string_view>

#include "opweld/tensor.hpp"

namespace opweld {

using Path = std::filesystem::path;

/// The file's bytes, read-only, for as long as the buffer lives.
Buffer map_file(const Path& path);

inline std::string_view text_of(const Buffer& buffer) {
  return {static_cast<const char*>(buffer.data), static_cast<std::size_t>(buffer.bytes)};
}

inline std::string read_file(const Path& path) { return std::string(text_of(map_file(path))); }

/// The part of a buffer from `offset`, which the caller has checked.
Buffer part_of(Buffer buffer, std::int64_t offset, std::int64_t bytes);

/// A file that appears at its path, complete, only on `commit`. Until then it has no name, so a
/// killed process leaves nothing behind.
class NewFile {
 public:
  explicit NewFile(Path path);
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;
  ~NewFile();

  void write(std::string_view bytes);
  /// `durable` waits for the disk; a checksummed cache entry can do without.
  void commit(bool durable = true);

 private:
  Path path_;
  Path temporary_;
  bool named_ = false;  ///< Whether `temporary_` exists.
  int descriptor_ = -1;
};

void write_file(const Path& path, std::string_view bytes);

}  // namespace opweld
