#include "operator/formats.hpp"

#include <algorithm>

#include "core/layout.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

constexpr std::size_t max_format_combinations = 4096;

DType parse_tensorrt_type(std::string_view name) {
  constexpr std::pair<std::string_view, DType> names[] = {
      {"FP32", f32},  {"FLOAT", f32},  {"FP16", f16},    {"HALF", f16},
      {"BF16", bf16}, {"FP8", f8e4m3}, {"INT8", i8},     {"INT32", i32},
      {"INT64", i64}, {"UINT8", u8},   {"BOOL", boolean}};
  for (const auto& [known, dtype] : names) {
    if (name == known) return dtype;
  }
  return parse_dtype(name);
}

template <class T>
std::vector<std::vector<T>> expand(std::string_view text, std::size_t count,
                                   T (*parse)(std::string_view)) {
  if (text.empty()) return {};
  const std::vector<std::string> positions = split(text, ',');
  if (positions.size() != count && positions.size() != 1) {
    fail("'{}' has {} positions, but there are {} inputs and outputs", text, positions.size(),
         count);
  }
  std::size_t steps = 1;
  for (const std::string& position : positions) {
    steps = std::max(steps, split(position, '|').size());
  }

  // Combination i takes choice i % steps at each `|` position.
  std::vector<std::vector<T>> combinations(steps);
  for (const std::string& position : positions) {
    const std::vector<std::string> stepped = split(position, '|');
    if (stepped.size() > 1 && position.find('*') != std::string::npos) {
      fail("'{}' mixes | and * in one position", position);
    }
    if (stepped.size() > 1 && stepped.size() != steps) {
      fail("in '{}', '{}' has {} choices where another position has {}", text, position,
           stepped.size(), steps);
    }
    std::vector<std::vector<T>> longer;
    for (const std::string& name : split(position, '*')) {
      for (std::size_t i = 0; i < combinations.size(); ++i) {
        longer.push_back(combinations[i]);
        longer.back().push_back(parse(stepped.size() > 1 ? stepped[i % steps] : name));
      }
    }
    if (longer.size() > max_format_combinations) {
      fail("'{}' has over {} combinations", text, max_format_combinations);
    }
    combinations = std::move(longer);
  }
  std::vector<std::vector<T>> distinct;
  for (std::vector<T>& combination : combinations) {
    combination.resize(count, T(combination[0]));
    if (std::count(distinct.begin(), distinct.end(), combination) == 0) {
      distinct.push_back(combination);
    }
  }
  return distinct;
}

}  // namespace

std::vector<std::vector<DType>> expand_types(std::string_view text, std::size_t positions) {
  return expand(text, positions, parse_tensorrt_type);
}

std::vector<std::vector<Layout>> expand_layouts(std::string_view text, std::size_t positions) {
  return expand(text, positions, parse_layout);
}

}  // namespace opweld
