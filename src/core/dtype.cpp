#include "opweld/dtype.hpp"

#include <array>

#include "core/dtype_names.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

struct Names {
  std::string_view ours;
  std::string_view numpy;
};

constexpr std::array<Names, std::tuple_size_v<ElementTypes>> names{{
    {"bool", "bool"},
    {"i8", "int8"},
    {"i16", "int16"},
    {"i32", "int32"},
    {"i64", "int64"},
    {"u8", "uint8"},
    {"u16", "uint16"},
    {"u32", "uint32"},
    {"u64", "uint64"},
    {"f16", "float16"},
    {"bf16", "bfloat16"},
    {"f32", "float32"},
    {"f64", "float64"},
    {"f8e4m3", "float8_e4m3fn"},
    {"f8e5m2", "float8_e5m2"},
}};

}  // namespace

std::int64_t size_of(DType dtype) {
  static constexpr auto sizes = std::apply(
      [](auto... zero) { return std::array{std::int64_t{sizeof(zero)}...}; }, ElementTypes());
  return sizes[static_cast<std::size_t>(dtype)];
}

bool is_float(DType dtype) { return dtype >= f16; }

bool is_integer(DType dtype) { return dtype >= i8 && dtype <= u64; }

std::string to_string(DType dtype) {
  return std::string(names.at(static_cast<std::size_t>(dtype)).ours);
}

std::string_view long_name(DType dtype) { return names.at(static_cast<std::size_t>(dtype)).numpy; }

DType parse_dtype(std::string_view name) {
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (name == names[i].ours || name == names[i].numpy) return static_cast<DType>(i);
  }
  fail("{} is not a supported element type; these are: {}", name, join(names, ", ", &Names::ours));
}

}  // namespace opweld
