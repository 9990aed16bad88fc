#include "schedule/launch.hpp"

#include <algorithm>

#include "core/convert.hpp"
#include "core/dim/dim_node.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

using ArgumentKind = ArgumentData::Kind;

constexpr std::int64_t max_threads = 1024;
constexpr std::array<std::int64_t, 3> max_grid{0x7fffffff, 65535, 65535};
constexpr std::array<std::int64_t, 3> max_block{1024, 1024, 64};

bool is_pointer(const ArgumentData& argument) {
  return argument.kind >= ArgumentKind::tensor && argument.kind < ArgumentKind::tensor_map;
}

// A kernel may move elements as unsigned words or bytes, but not read one sort of number as
// another.
bool may_point_to(DType pointee, DType element) {
  const bool raw = pointee >= u8 && pointee <= u64;
  return pointee == element || raw || (pointee == i8 && size_of(element) == 1);
}

Parameter type_of(const ArgumentData::Field& field) {
  if (field.is_pointer) return {sizeof(void*), Parameter::Kind::pointer, field.dtype};
  return {static_cast<int>(size_of(field.dtype.value_or(i64))), Parameter::Kind::number,
          field.dtype};
}

std::string subject_of(const ArgumentData::Field& field) {
  return field.name.empty() ? formatted("the field at byte {}", field.offset)
                            : "the field " + field.name;
}

// Calls `visit(member, its type, its offset)`, and names the field in any error.
template <class Visit>
void for_each_member(const ArgumentData& record, const Visit& visit) {
  for (const ArgumentData& member : record.members) {
    const ArgumentData::Field& field = member.field.value();
    try {
      visit(member, type_of(field), field.offset);
    } catch (const Error& error) {
      fail("{}: {}", subject_of(field), error.what());
    }
  }
}

void check_argument(const ArgumentData& argument, const Parameter& parameter,
                    const std::vector<Operand>& operands, const std::vector<PlacedSize>& sizes) {
  const bool opaque = parameter.kind == Parameter::Kind::opaque;
  if (argument.kind == ArgumentKind::integers) {
    if (opaque && std::cmp_greater_equal(parameter.size, argument.numbers.size() * 8)) return;
    fail("it is a list of {} 64-bit integers, but the parameter is {}", argument.numbers.size(),
         parameter);
  }
  if (argument.kind == ArgumentKind::record) {
    if (!opaque || std::cmp_not_equal(argument.text.size(), parameter.size)) {
      fail("it is a struct of {} bytes, but the parameter is {}", argument.text.size(), parameter);
    }
    return for_each_member(argument, [&](const ArgumentData& member, const Parameter& type, int) {
      check_argument(member, type, operands, sizes);
    });
  }
  if (argument.kind == ArgumentKind::tensor_map) {
    if (opaque && std::cmp_equal(parameter.size, TensorMapShape::bytes)) return;
    fail("it is a tensor map, but the parameter is {}", parameter);
  }
  if (!is_pointer(argument)) {
    if (parameter.kind != Parameter::Kind::number) {
      fail("it is a number, but the parameter is {}", parameter);
    }
    return;
  }
  if (parameter.kind != Parameter::Kind::pointer) {
    fail("it is a pointer, but the parameter is {}", parameter);
  }
  if (!parameter.dtype) return;
  if (argument.kind == ArgumentKind::tensor) {
    const Operand& operand = operands.at(argument.position);
    if (!operand.present || may_point_to(*parameter.dtype, operand.dtype)) return;
    fail("{} is {}, but the parameter is {}", operand.name, operand, parameter);
  }
  for (const PlacedSize& size : sizes) {
    if (argument.text != symbol_name(size.size.symbol) || size.dtype == parameter.dtype) continue;
    fail("the size {} is {}, but the parameter is {}", argument.text, size.dtype, parameter);
  }
}

template <class T, class Number>
bool fits(Number value, T stored) {
  if constexpr (std::is_integral_v<T> && std::is_integral_v<Number>) {
    return static_cast<Number>(stored) == value && (value >= 0 || std::is_signed_v<T>);
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<Number>(stored) == value;
  } else if constexpr (sizeof(T) == 1) {
    return !(std::abs(static_cast<double>(value)) > static_cast<float>(T(HUGE_VALF)));
  } else {
    return std::isfinite(convert_element<double>(stored)) ||
           !std::isfinite(static_cast<double>(value));
  }
}

template <class Number>
void store_number(Number value, const Parameter& parameter, void* slot) {
  with_type(parameter.dtype.value_or(i64), [&]<class T>(T) {
    const T stored = convert_element<T>(value);
    if (!fits(value, stored)) fail("{} does not fit the parameter's type {}", value, parameter);
    std::memcpy(slot, &stored, sizeof stored);
  });
}

}  // namespace

void check_arguments(const Launch& launch, const std::vector<Operand>& operands,
                     const std::vector<PlacedSize>& sizes) {
  const std::vector<Parameter>& parameters = launch.kernel.parameters;
  if (parameters.size() != launch.arguments.size()) {
    fail("{} takes {} arguments ({}), but the launch gives {}", launch.entry, parameters.size(),
         join(parameters), launch.arguments.size());
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    about(formatted("argument {} of {}", i + 1, launch.entry),
          [&] { check_argument(launch.arguments[i], parameters[i], operands, sizes); });
  }
}

LaunchShape evaluate_launch(const Launch& launch, const Bindings& bindings, int max_shared_bytes) {
  std::array<std::int64_t, 3> grid{};
  std::array<std::int64_t, 3> block{};
  for (std::size_t i = 0; i < grid.size(); ++i) grid[i] = launch.grid.at(i).evaluate(bindings);
  if (grid[0] == 0 || grid[1] == 0 || grid[2] == 0) return {.grid = {0, 0, 0}};

  LaunchShape shape{.cluster = static_cast<unsigned>(launch.cluster),
                    .overlaps_previous = launch.overlaps_previous};
  bool grid_fits = true;
  bool block_fits = true;
  for (std::size_t i = 0; i < grid.size(); ++i) {
    block[i] = launch.block.at(i).evaluate(bindings);
    grid_fits &= grid[i] > 0 && grid[i] <= max_grid[i];
    block_fits &= block[i] > 0 && block[i] <= max_block[i];
    shape.grid[i] = static_cast<unsigned>(grid[i]);
    shape.block[i] = static_cast<unsigned>(block[i]);
  }
  const std::int64_t limit =
      launch.kernel.max_threads > 0 ? launch.kernel.max_threads : max_threads;
  if (!block_fits || block[0] * block[1] * block[2] > limit) {
    fail("{} has the block {}, but a block of it holds 1 to {} threads, and 64 along z",
         launch.entry, join(block, "x"), limit);
  }
  if (!grid_fits) {
    fail("{} has the grid {}; the limit is {}", launch.entry, join(grid, "x"), join(max_grid, "x"));
  }
  if (launch.cluster < 1 || launch.cluster > 8 || grid[0] % launch.cluster != 0) {
    fail("{} has clusters of {} in a grid of {}; a cluster has 1 to 8 blocks and divides the grid",
         launch.entry, launch.cluster, grid[0]);
  }
  const std::int64_t shared = launch.shared_bytes.evaluate(bindings);
  if (shared < 0 || shared > max_shared_bytes - launch.kernel.shared_bytes) {
    fail("{} needs {} + {} bytes of shared memory, but this GPU has {} for a block", launch.entry,
         shared, launch.kernel.shared_bytes, max_shared_bytes);
  }
  shape.shared_bytes = static_cast<unsigned>(shared);
  return shape;
}

void check_numbers(const Launch& launch, const Bindings& bindings) {
  for (std::size_t i = 0; i < launch.arguments.size(); ++i) {
    const ArgumentKind kind = launch.arguments[i].kind;
    if (kind > ArgumentKind::real && kind != ArgumentKind::record) continue;
    const Parameter& parameter = launch.kernel.parameters[i];
    std::string slot(parameter.size, '\0');
    about(formatted("argument {} of {}", i + 1, launch.entry), [&] {
      pack_argument(
          launch.arguments[i], parameter, bindings, [](const ArgumentData&) { return nullptr; },
          slot.data());
    });
  }
}

bool stays_within(const ArgumentData& argument, const Parameter& parameter) {
  const auto is_inside = [&](const ArgumentData& member) {
    return member.field && member.field->offset >= 0 &&
           (member.kind <= ArgumentKind::real ||
            (is_pointer(member) && member.field->is_pointer)) &&
           member.field->offset <= parameter.size - type_of(*member.field).size;
  };
  return argument.kind != ArgumentKind::record ||
         (std::cmp_equal(argument.text.size(), parameter.size) &&
          std::ranges::all_of(argument.members, is_inside));
}

void pack_argument(const ArgumentData& argument, const Parameter& parameter,
                   const Bindings& bindings, const Locate& locate, void* slot) {
  auto* bytes = static_cast<std::byte*>(slot);
  if (is_pointer(argument)) {
    void* address = locate(argument);
    std::memcpy(slot, &address, sizeof address);
  } else if (argument.kind == ArgumentKind::real) {
    store_number(argument.real, parameter, slot);
  } else if (argument.kind == ArgumentKind::integer) {
    store_number(argument.numbers.at(0).evaluate(bindings), parameter, slot);
  } else if (argument.kind == ArgumentKind::record) {
    std::memcpy(slot, argument.text.data(), argument.text.size());
    for_each_member(argument, [&](const ArgumentData& member, const Parameter& type, int offset) {
      pack_argument(member, type, bindings, locate, bytes + offset);
    });
  } else {
    for (const Dim& number : argument.numbers) {
      const std::int64_t value = number.evaluate(bindings);
      std::memcpy(std::exchange(bytes, bytes + sizeof value), &value, sizeof value);
    }
  }
}

}  // namespace opweld
