// Reading 64-bit little-endian ELF files (cubins and packs) as data, with every offset checked.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

namespace opweld {

/// `bytes.substr(offset, size)`. Throws if any of it is outside.
std::string_view checked_part(std::string_view bytes, std::uint64_t offset, std::uint64_t size);

template <class T>
T read_at(std::string_view bytes, std::uint64_t offset) {
  T value;
  std::memcpy(&value, checked_part(bytes, offset, sizeof value).data(), sizeof value);
  return value;
}

/// Points into the bytes that it was read from.
struct Elf {
  struct Section {
    std::string_view name;
    std::string_view bytes;  ///< Empty for a section that only reserves `size`.
    std::uint64_t size = 0;
  };

  struct Symbol {
    std::string_view name;
    std::size_t section = 0;
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
    unsigned other = 0;
  };

  static bool is_elf(std::string_view bytes) { return bytes.starts_with("\177ELF"); }
  explicit Elf(std::string_view bytes);

  /// Null if there is none.
  const Section* section(std::string_view name) const;

  int machine = 0;
  int abi_version = 0;
  std::uint32_t flags = 0;
  std::vector<Section> sections;
  std::vector<Symbol> symbols;
  std::vector<std::string_view> exports;  ///< What a shared library defines for others.
};

}  // namespace opweld
