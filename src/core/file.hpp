// Reading files through memory maps.
#pragma once

#include <filesystem>
#include <string_view>

#include "opweld/tensor.hpp"

namespace opweld {

using Path = std::filesystem::path;

/// The file's bytes, read-only, for as long as the buffer lives.
Buffer map_file(const Path& path);

/// What owns the memory that `map_file` gives.
struct MappedFile {
  Path path;
  const std::byte* start;
  std::int64_t bytes;
  std::uint64_t device;
  std::uint64_t inode;

  /// The file that a buffer is a part of, if any.
  static const MappedFile* of(const Buffer& buffer);
  void operator()(void* memory) const;
};

/// Stops a part of a mapped file from counting as this process's memory, until it is read again.
/// Any other buffer is left alone.
void release_pages(const Buffer& buffer);

inline std::string_view text_of(const Buffer& buffer) {
  return {static_cast<const char*>(buffer.data), static_cast<std::size_t>(buffer.bytes)};
}

inline std::string read_file(const Path& path) { return std::string(text_of(map_file(path))); }

/// The part of a buffer from `offset`, which the caller has checked.
Buffer part_of(Buffer buffer, std::int64_t offset, std::int64_t bytes);

/// An open file, or -1.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept { std::swap(number_, other.number_); }
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }

 private:
  int number_ = -1;
};

/// Throws `cannot ACTION PATH`, with the reason that `errno` gives.
[[noreturn]] void fail_on_file(std::string_view action, const Path& path);

}  // namespace opweld
