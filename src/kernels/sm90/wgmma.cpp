#include "kernels/sm90/wgmma.hpp"

#include <numeric>

#include "core/text.hpp"
#include "embedded/instructions.cuh.hpp"
#include "embedded/pipeline.cuh.hpp"
#include "kernels/source.hpp"

namespace opweld {
namespace {

using Registers = std::vector<int>;

Registers first_registers(std::int64_t count) {
  Registers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

// The end of the instruction's name.
std::string depth_and_types(DType dtype) {
  if (size_of(dtype) == 2) return formatted("k16.f32.{0}.{0}", dtype);
  if (dtype == f32) return "k8.f32.tf32.tf32";
  return dtype == i8 ? "k32.s32.s8.s8" : "k32.f32.e4m3.e4m3";
}

std::string source_of_wgmma(const Wgmma& wgmma) {
  const Registers sums = first_registers(wgmma.columns / 2);
  const auto places = [](const Registers& numbers, std::size_t first) {
    return join(numbers, ",", [&](int i) { return formatted("%{}", first + i); });
  };
  const auto bind = [](const char* constraint, const char* array, const Registers& numbers) {
    return join(numbers, ", ",
                [&](int i) { return formatted(R"("{}"({}[{}]))", constraint, array, i); });
  };
  const bool is_integer = wgmma.dtype == i8;
  const bool is_half = size_of(wgmma.dtype) == 2;
  const std::string types = depth_and_types(wgmma.dtype);
  const Registers a = first_registers(wgmma.a_is_in_registers ? 4 : 1);
  // Whether it adds to the sums; then the signs of a and b, and whether each is transposed.
  std::string flags = formatted("%{}{}", sums.size() + a.size() + 1, is_integer ? "" : ", 1, 1");
  if (is_half)
    flags += formatted("{}, {}", wgmma.a_is_in_registers ? "" : ", 0", int{wgmma.b_is_transposed});
  return formatted(
      R"(template <bool Adds = true>
void {}({}* sums, {} a, u64 b) {{
  asm volatile("wgmma.mma_async.sync.aligned.m64n{}{} {{{}}}, {}, %{}, {};" : {} : {}, "l"(b), "n"(int(Adds)));
}}
)",
      wgmma.name, is_integer ? "int" : "float", wgmma.a_is_in_registers ? "const u32*" : "u64",
      wgmma.columns, types, places(sums, 0),
      wgmma.a_is_in_registers ? "{" + places(a, sums.size()) + "}" : places(a, sums.size()),
      sums.size() + a.size(), flags, bind(is_integer ? "+r" : "+f", "sums", sums),
      wgmma.a_is_in_registers ? bind("r", "a", a) : R"("l"(a))");
}

}  // namespace

std::string with_hopper_parts(const std::vector<Wgmma>& instructions, std::string_view source) {
  return with_device_parts(formatted("{}{}{}{}", embedded::instructions_cuh, embedded::pipeline_cuh,
                                     join(instructions, "", source_of_wgmma), source));
}

}  // namespace opweld
