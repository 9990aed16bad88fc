// What one instruction of a formula does.
#pragma once

#include <cstdint>
#include <string_view>

namespace opweld {

/// A row for each primitive: its name, its number of operands, the types that it takes, its ONNX
/// node if one means the same, and its rough cost in additions. primitives.cuh has the function
/// of that name, for both devices.
#define OPWELD_PRIMITIVES(ROW)                   \
  ROW(add, 2, all, "Add", 1)                     \
  ROW(subtract, 2, numbers, "Sub", 1)            \
  ROW(negate, 1, numbers, "Neg", 1)              \
  ROW(multiply, 2, all, "Mul", 1)                \
  ROW(divide, 2, floats, "Div", 8)               \
  ROW(floor_remainder, 2, numbers, "", 30)       \
  ROW(floor_quotient, 2, numbers, "", 30)        \
  ROW(truncated_remainder, 2, numbers, "", 30)   \
  ROW(truncated_quotient, 2, integers, "", 30)   \
  ROW(power, 2, numbers, "Pow", 40)              \
  ROW(absolute, 1, numbers, "Abs", 1)            \
  ROW(equal, 2, all, "Equal", 1)                 \
  ROW(not_equal, 2, all, "", 1)                  \
  ROW(less, 2, all, "Less", 1)                   \
  ROW(less_equal, 2, all, "LessOrEqual", 1)      \
  ROW(minimum, 2, all, "Min", 1)                 \
  ROW(maximum, 2, all, "Max", 1)                 \
  ROW(where, 3, all, "Where", 1)                 \
  ROW(bit_and, 2, bits, "BitwiseAnd", 1)         \
  ROW(bit_or, 2, bits, "BitwiseOr", 1)           \
  ROW(bit_xor, 2, bits, "BitwiseXor", 1)         \
  ROW(shift_left, 2, integers, "", 2)            \
  ROW(shift_right, 2, integers, "", 2)           \
  ROW(round_down, 1, floats, "Floor", 1)         \
  ROW(round_up, 1, floats, "Ceil", 1)            \
  ROW(round_to_even, 1, floats, "Round", 1)      \
  ROW(exponential, 1, floats, "Exp", 8)          \
  ROW(logarithm, 1, floats, "Log", 20)           \
  ROW(hyperbolic_tangent, 1, floats, "Tanh", 16) \
  ROW(error_function, 1, floats, "Erf", 20)      \
  ROW(square_root, 1, floats, "Sqrt", 8)         \
  ROW(sine, 1, floats, "Sin", 30)                \
  ROW(cosine, 1, floats, "Cos", 30)              \
  ROW(tangent, 1, floats, "Tan", 30)             \
  ROW(arc_sine, 1, floats, "Asin", 30)           \
  ROW(arc_cosine, 1, floats, "Acos", 30)         \
  ROW(arc_tangent, 1, floats, "Atan", 30)        \
  ROW(hyperbolic_sine, 1, floats, "Sinh", 30)    \
  ROW(hyperbolic_cosine, 1, floats, "Cosh", 30)  \
  ROW(area_sine, 1, floats, "Asinh", 30)         \
  ROW(area_cosine, 1, floats, "Acosh", 30)       \
  ROW(area_tangent, 1, floats, "Atanh", 30)      \
  ROW(logarithm_of_next, 1, floats, "", 30)      \
  ROW(exponential_less_one, 1, floats, "", 30)   \
  ROW(sigmoid, 1, floats, "Sigmoid", 16)         \
  ROW(gelu, 1, floats, "", 24)                   \
  ROW(gelu_tanh, 1, floats, "", 22)              \
  ROW(ordered_bits, 1, floats, "", 4)

/// The same for the instructions that are more than a function of their operands. -1 stands for
/// any number of operands. formula.hpp describes them.
#define OPWELD_SPECIAL_OPCODES(ROW)            \
  ROW(input, 0, all, "", 1)                    \
  ROW(scalar, 0, all, "", 0)                   \
  ROW(constant, 0, all, "", 0)                 \
  ROW(cast, 1, all, "", 1)                     \
  ROW(refuse_nan, 1, floats, "", 2)            \
  ROW(refuse_overflow, 2, floats, "", 2)       \
  ROW(load, -1, all, "", 2)                    \
  ROW(index, 0, all, "", 2)                    \
  ROW(checked, 1, integers, "", 2)             \
  ROW(row_length, 0, all, "", 0)               \
  ROW(row_position, 0, all, "", 1)             \
  ROW(reduce_sum, 1, all, "ReduceSum", 1)      \
  ROW(reduce_product, 1, all, "ReduceProd", 1) \
  ROW(reduce_max, 1, all, "ReduceMax", 1)      \
  ROW(reduce_min, 1, all, "ReduceMin", 1)

/// It is stored by its name.
enum class Opcode : std::uint8_t {
#define OPWELD_ROW(name, ...) name,
  OPWELD_PRIMITIVES(OPWELD_ROW) OPWELD_SPECIAL_OPCODES(OPWELD_ROW)
#undef OPWELD_ROW
};

struct OpcodeFacts {
  std::string_view name;
  int arity;
  std::string_view onnx;
  int cost;
};

const OpcodeFacts& facts_of(Opcode opcode);
bool is_primitive(Opcode opcode);
bool is_reduction(Opcode opcode);
/// The primitive with which a reduction joins two values.
Opcode combiner_of(Opcode reduction);

std::string_view stored_name(Opcode opcode);
/// Throws for an unknown name.
void read_stored_name(std::string_view name, Opcode& opcode);

}  // namespace opweld
