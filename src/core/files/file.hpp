// Reading files.
#pragma once

#include <filesystem>
#include <string_view>

#include "opweld/tensor.hpp"

namespace opweld {

using Path = std::filesystem::path;

/// A copy of the file's bytes, which may be changed.
Buffer load_file(const Path& path);

/// The file's bytes, read-only and not copied. If someone writes to the file they change, and if it
/// is cut short, reading them kills the process. So a user's file is mapped only for the length of
/// one call or command, and is never handed out.
Buffer map_file(const Path& path);

/// Either `load_file` or `map_file`.
using FileReader = Buffer (*)(const Path&);

/// The file that a buffer, or a part of one, was read from; null for any other buffer.
const Path* file_of(const Buffer& buffer);

/// Stops a part of a mapped file from counting as this process's memory, until it is read again.
/// Any other buffer is left alone.
void release_pages(const Buffer& buffer);

inline std::string_view text_of(const Buffer& buffer) {
  return {static_cast<const char*>(buffer.data), static_cast<std::size_t>(buffer.bytes)};
}

inline std::string read_file(const Path& path) { return std::string(text_of(load_file(path))); }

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
