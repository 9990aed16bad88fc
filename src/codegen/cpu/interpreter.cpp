#include "codegen/cpu/interpreter.hpp"

#include <algorithm>
#include <array>

#include "codegen/scalar_node.hpp"
#include "core/interruption.hpp"

namespace opweld {
namespace {

// A few registers of this many elements stay in the first-level cache.
constexpr std::int64_t block = 512;
constexpr std::int64_t check_interval = 64 * block;

struct alignas(64) Register {
  std::array<std::byte, block * sizeof(double)> bytes;
};

void convert(const Run& to, const Run& from, std::int64_t count) {
  const Loop loop =
      to.stride == 1 && from.stride == 1 ? find_cast_loop(to.dtype, from.dtype) : nullptr;
  const void* operand = from.data;
  loop != nullptr ? loop(to.data, &operand, count) : convert_run(to, from, count);
}

Run from(const Run& run, std::int64_t start) {
  return {static_cast<std::byte*>(run.data) + start * run.stride * size_of(run.dtype), run.dtype,
          run.stride};
}

}  // namespace

Interpreter::Interpreter(Formula formula) : formula_(std::move(formula)) {
  const std::vector<Instruction>& instructions = formula_.instructions;
  std::vector<std::size_t> last_use(instructions.size());
  for (std::size_t i = 0; i < instructions.size(); ++i) {
    for (const int operand : instructions[i].operands) last_use.at(operand) = i;
  }
  for (const int result : formula_.results) last_use.at(result) = instructions.size();

  std::vector<int> unused;
  for (std::size_t i = 0; i < instructions.size(); ++i) {
    const Instruction& instruction = instructions[i];
    const bool is_primitive = !instruction.operands.empty() && instruction.name != "cast";
    loops_.push_back(is_primitive
                         ? find_loop(instruction.name,
                                     compute_type(instructions[instruction.operands.back()].dtype))
                         : nullptr);
    // A number, or a cast of one, is written once, so its register is its own.
    is_fixed_.push_back(instruction.name == "cast"
                            ? is_fixed_[instruction.operands.at(0)]
                            : instruction.name == "constant" || instruction.name == "scalar");
    if (unused.empty() || is_fixed_[i]) unused.push_back(register_count_++);
    registers_.push_back(unused.back());
    unused.pop_back();
    for (const int operand : instruction.operands) {
      if (is_fixed_[operand] || last_use[operand] != i) continue;
      unused.push_back(registers_[operand]);
      last_use[operand] = 0;
    }
  }
}

void Interpreter::run(std::span<const Run> inputs, std::span<const Run> outputs, std::int64_t count,
                      const std::int64_t* scalars) const {
  const std::vector<Instruction>& instructions = formula_.instructions;
  thread_local std::vector<Register> registers;
  thread_local std::vector<Run> values;
  if (std::ssize(registers) < register_count_) registers.resize(register_count_);
  values.resize(instructions.size());

  for (std::int64_t start = 0; start < count; start += block) {
    if ((start + block) % check_interval == 0) check_interruption();
    const std::int64_t size = std::min(block, count - start);
    const Run* input = inputs.data();
    for (std::size_t i = 0; i < instructions.size(); ++i) {
      const Instruction& instruction = instructions[i];
      Run& value = values[i];
      value = {&registers[registers_[i]], compute_type(instruction.dtype)};
      if (loops_[i] != nullptr) {
        std::array<const void*, 3> operands{};
        for (std::size_t j = 0; j < instruction.operands.size(); ++j) {
          operands.at(j) = values[instruction.operands[j]].data;
        }
        // The last result goes straight to its output, once every input has been read.
        const bool is_last = i + 1 == instructions.size() && outputs.size() == 1;
        if (is_last && outputs[0].stride == 1 && outputs[0].dtype == value.dtype) {
          value = from(outputs[0], start);
        }
        loops_[i](value.data, operands.data(), size);
      } else if (!instruction.operands.empty()) {
        const Run rounded{value.dtype == instruction.dtype ? value.data : registers.data(),
                          instruction.dtype};
        if (start > 0 && is_fixed_[i]) continue;
        const Run& operand = values[instruction.operands[0]];
        convert(rounded, is_fixed_[i] ? Run{operand.data, operand.dtype, 0} : operand, size);
        if (rounded.data != value.data) convert(value, rounded, size);
      } else if (instruction.name == "input") {
        const Run given = from(*input++, start);
        // With several outputs, one might overwrite an input that another still needs.
        const bool is_usable =
            given.stride == 1 && given.dtype == value.dtype && value.dtype != boolean;
        is_usable&& outputs.size() == 1 ? void(value = given) : convert(value, given, size);
      } else if (start == 0) {
        std::int64_t bits = instruction.name == "scalar" ? *scalars++ : constant_bits(instruction);
        convert_run(value, {&bits, is_float(value.dtype) ? f64 : i64, 0}, size);
      }
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Run target = from(outputs[i], start);
      const Run& result = values[formula_.results[i]];
      if (target.data != result.data) convert(target, result, size);
    }
  }
}

}  // namespace opweld
