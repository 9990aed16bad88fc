#include "ops/hopper.hpp"

#include "core/text.hpp"
#include "embedded/hopper.cuh.hpp"
#include "ops/walks.hpp"

namespace opweld {
namespace {

std::string definition_of(const GroupProduct& product) {
  const Order sums = row_major(product.columns / 2);
  const auto places = [](const Order& numbers, std::size_t first) {
    return join(numbers, ",", [&](int i) { return formatted("%{}", first + i); });
  };
  const auto bind = [](const char* constraint, const char* array, const Order& numbers) {
    return join(numbers, ", ",
                [&](int i) { return formatted(R"("{}"({}[{}]))", constraint, array, i); });
  };
  const bool is_integer = product.dtype == i8;
  const bool is_half = size_of(product.dtype) == 2;
  const std::string types = is_half      ? formatted("k16.f32.{0}.{0}", product.dtype)
                            : is_integer ? "k32.s32.s8.s8"
                                         : "k32.f32.e4m3.e4m3";
  const Order a = row_major(product.a_is_in_registers ? 4 : 1);
  // It adds to the sums; then come the signs of a and b, and whether each is transposed.
  std::string flags = is_integer ? "1" : "1, 1, 1";
  if (is_half)
    flags +=
        formatted("{}, {}", product.a_is_in_registers ? "" : ", 0", int{product.b_is_transposed});
  return formatted(
      R"(void {}({}* sums, {} a, u64 b) {{
  asm volatile("wgmma.mma_async.sync.aligned.m64n{}{} {{{}}}, {}, %{}, {};" : {} : {}, "l"(b));
}}
)",
      product.name, is_integer ? "int" : "float", product.a_is_in_registers ? "const u32*" : "u64",
      product.columns, types, places(sums, 0),
      product.a_is_in_registers ? "{" + places(a, sums.size()) + "}" : places(a, sums.size()),
      sums.size() + a.size(), flags, bind(is_integer ? "+r" : "+f", "sums", sums),
      product.a_is_in_registers ? bind("r", "a", a) : R"("l"(a))");
}

}  // namespace

std::string with_hopper_parts(const std::vector<GroupProduct>& products, std::string_view source) {
  return with_device_parts(
      formatted("{}{}{}", embedded::hopper_cuh, join(products, "", definition_of), source));
}

}  // namespace opweld
