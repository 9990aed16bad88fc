#include "bundle/elf.hpp"

#include <elf.h>

#include "core/text.hpp"

namespace opweld {
namespace {

std::string_view string_at(std::string_view table, std::uint64_t offset) {
  const std::size_t end = table.find('\0', offset);
  if (end == std::string_view::npos) fail("it is corrupt: a name lies outside its string table");
  return table.substr(offset, end - offset);
}

}  // namespace

std::string_view checked_part(std::string_view bytes, std::uint64_t offset, std::uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) {
    fail("it is corrupt or cut short: {} bytes at {} lie outside its {} bytes", size, offset,
         bytes.size());
  }
  return bytes.substr(offset, size);
}

Elf::Elf(std::string_view bytes) {
  if (!is_elf(bytes)) fail("it is not an ELF file");
  const auto header = read_at<Elf64_Ehdr>(bytes, 0);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB) {
    fail("it is not a 64-bit little-endian ELF file");
  }
  machine = header.e_machine;
  abi_version = header.e_ident[EI_ABIVERSION];
  flags = header.e_flags;
  checked_part(bytes, header.e_phoff, std::uint64_t{header.e_phnum} * header.e_phentsize);

  const auto table = checked_part(bytes, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  const auto entry = [&](std::size_t i) {
    return read_at<Elf64_Shdr>(table, i * sizeof(Elf64_Shdr));
  };
  const auto content = [&](const Elf64_Shdr& section) {
    // A cubin's section types from this number up either only reserve memory, or are not read by
    // opweld.
    const bool stored = section.sh_type != SHT_NOBITS && section.sh_type < SHT_LOPROC + 7;
    return stored ? checked_part(bytes, section.sh_offset, section.sh_size) : std::string_view();
  };
  for (std::size_t i = 0; i < header.e_shnum; ++i) {
    const Elf64_Shdr section = entry(i);
    const std::string_view data = content(section);
    sections.push_back(
        {string_at(content(entry(header.e_shstrndx)), section.sh_name), data, section.sh_size});
    const bool is_dynamic = section.sh_type == SHT_DYNSYM;
    if (!is_dynamic && (section.sh_type != SHT_SYMTAB || !symbols.empty())) continue;
    const std::string_view names = content(entry(section.sh_link));
    for (std::size_t at = 0; at < data.size(); at += sizeof(Elf64_Sym)) {
      const auto symbol = read_at<Elf64_Sym>(data, at);
      const std::string_view name = string_at(names, symbol.st_name);
      if (!is_dynamic) {
        symbols.push_back(
            {name, symbol.st_shndx, symbol.st_value, symbol.st_size, symbol.st_other});
      }
      if (is_dynamic && symbol.st_shndx != SHN_UNDEF) exports.push_back(name);
    }
  }
}

const Elf::Section* Elf::section(std::string_view name) const {
  for (const Section& candidate : sections) {
    if (candidate.name == name) return &candidate;
  }
  return nullptr;
}

}  // namespace opweld
