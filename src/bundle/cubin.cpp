#include "bundle/cubin.hpp"

#include <elf.h>

#include <map>

#include "core/text.hpp"

namespace opweld {
namespace {

// The `.nv.info` sections are lists of records: a format, an attribute, and 16 bits that hold
// either the value or, in the sized format, the length of what follows.
constexpr unsigned sized_format = 4;
constexpr unsigned max_threads_attribute = 0x05;
constexpr unsigned parameter_attribute = 0x17;
constexpr unsigned registers_attribute = 0x2f;
constexpr unsigned large_parameter_attribute = 0x45;
constexpr unsigned entry_flag = 0x10;
constexpr int max_parameters = 4096;

template <class Visit>
void for_each_record(const Elf::Section* section, const Visit& visit) {
  for (std::size_t at = 0; section != nullptr && at < section->bytes.size();) {
    const bool sized = read_at<std::uint8_t>(section->bytes, at) == sized_format;
    const std::size_t length = sized ? read_at<std::uint16_t>(section->bytes, at + 2) : 0;
    visit(read_at<std::uint8_t>(section->bytes, at + 1),
          checked_part(section->bytes, at + 4, length));
    at += 4 + length;
  }
}

KernelFacts read_kernel(const Elf& cubin, const std::string& symbol) {
  KernelFacts kernel{.entry = symbol, .symbol = symbol};
  if (const Elf::Section* shared = cubin.section(".nv.shared." + symbol)) {
    kernel.shared_bytes = static_cast<int>(shared->size);
  }
  for_each_record(cubin.section(".nv.info." + symbol), [&](unsigned attribute,
                                                           std::string_view data) {
    const auto word = [&](int i) {
      return read_at<std::uint32_t>(data, i * sizeof(std::uint32_t));
    };
    if (attribute == max_threads_attribute) {
      kernel.max_threads = static_cast<int>(word(0) * word(1) * word(2));
    } else if (attribute == parameter_attribute || attribute == large_parameter_attribute) {
      const std::size_t ordinal = word(1) & 0xffffU;
      if (ordinal >= max_parameters) fail("it is corrupt: {} has a parameter {}", symbol, ordinal);
      kernel.parameters.resize(std::max(kernel.parameters.size(), ordinal + 1));
      kernel.parameters[ordinal].size =
          static_cast<int>(attribute == parameter_attribute ? word(2) >> 18U : word(2) & 0xffffU);
    }
  });
  return kernel;
}

}  // namespace

bool is_cubin(const Elf& elf) { return elf.machine == EM_CUDA; }

int cubin_architecture(const Elf& cubin) {
  if (!is_cubin(cubin)) fail("it is not a cubin: its ELF machine is {}", cubin.machine);
  if (cubin.abi_version == 7) return static_cast<int>(cubin.flags & 0xffU);
  if (cubin.abi_version == 8) return static_cast<int>(cubin.flags >> 8U & 0xffU);
  fail("its cubin ELF ABI version is {}; this opweld reads 7 and 8", cubin.abi_version);
}

std::vector<KernelFacts> cubin_kernels(const Elf& cubin) {
  std::map<std::size_t, int> registers;
  for_each_record(cubin.section(".nv.info"), [&](unsigned attribute, std::string_view data) {
    if (attribute != registers_attribute) return;
    registers[read_at<std::uint32_t>(data, 0)] = read_at<std::int32_t>(data, 4);
  });
  std::vector<KernelFacts> kernels;
  for (std::size_t i = 0; i < cubin.symbols.size(); ++i) {
    if ((cubin.symbols[i].other & entry_flag) == 0 || !registers.contains(i)) continue;
    kernels.push_back(read_kernel(cubin, std::string(cubin.symbols[i].name)));
    kernels.back().registers = registers[i];
  }
  return kernels;
}

std::string_view cubin_variable(const Elf& cubin, std::string_view name) {
  for (const Elf::Symbol& symbol : cubin.symbols) {
    if (symbol.name != name || symbol.section >= cubin.sections.size()) continue;
    return checked_part(cubin.sections[symbol.section].bytes, symbol.offset, symbol.size);
  }
  fail("the cubin has no variable {}", name);
}

}  // namespace opweld
