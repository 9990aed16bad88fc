#include "codegen/cpu/interpreter.hpp"

#include <array>
#include <cstring>

#include "codegen/scalar_node.hpp"
#include "core/interruption.hpp"

namespace opweld {
namespace {

constexpr std::int64_t check_interval = 64 * Block::elements;

// An instruction's result. One that is the same for all elements is computed for the first only.
struct Held {
  void* data = nullptr;
  DType dtype = f32;
  bool is_uniform = false;
  bool is_spread = false;  ///< Whether the other elements have been filled in.

  Run run() const { return {data, dtype, is_uniform ? 0 : 1}; }
};

void convert_block(const Run& to, const Run& from, std::int64_t count) {
  const Loop loop =
      to.stride == 1 && from.stride == 1 ? find_cast_loop(to.dtype, from.dtype) : nullptr;
  if (loop == nullptr) return convert_run(to, from, count);
  const void* operand = from.data;
  loop(to.data, &operand, count);
}

void spread(Held& value, std::int64_t count) {
  if (!value.is_uniform || std::exchange(value.is_spread, true)) return;
  with_type(value.dtype, [&]<class T>(T) {
    const T first = *static_cast<T*>(value.data);
    std::fill_n(static_cast<T*>(value.data), count, first);
  });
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
    const Instruction& step = instructions[i];
    const bool has_loop = !step.operands.empty() && step.opcode != Opcode::cast;
    loops_.push_back(
        has_loop ? find_loop(step.opcode, compute_type(instructions[step.operands.back()].dtype))
                 : nullptr);
    // What depends on no input is written once, so its register is its own.
    is_fixed_.push_back(
        step.opcode != Opcode::input && step.opcode != Opcode::load &&
        std::ranges::all_of(step.operands, [&](int operand) { return is_fixed_[operand]; }));
    if (unused.empty() || is_fixed_[i]) unused.push_back(register_count_++);
    registers_.push_back(unused.back());
    unused.pop_back();
    for (const int operand : step.operands) {
      if (is_fixed_[operand] || last_use[operand] != i) continue;
      unused.push_back(registers_[operand]);
      last_use[operand] = 0;
    }
  }
}

void Interpreter::run(std::span<const Run> inputs, std::span<const Run> outputs, std::int64_t count,
                      const std::int64_t* scalars) const {
  const std::vector<Instruction>& instructions = formula_.instructions;
  thread_local std::vector<Block> registers;
  thread_local std::vector<Held> values;
  if (std::ssize(registers) < register_count_) registers.resize(register_count_);
  values.resize(instructions.size());
  // With several outputs, one might overwrite an input that another still needs.
  const bool works_in_place = outputs.size() == 1;

  for (std::int64_t start = 0; start < count; start += Block::elements) {
    if ((start + Block::elements) % check_interval == 0) check_interruption();
    const std::int64_t size = std::min(Block::elements, count - start);
    const Run* input = inputs.data();
    for (std::size_t i = 0; i < instructions.size(); ++i) {
      if (start > 0 && is_fixed_[i]) continue;
      const Instruction& step = instructions[i];
      Held& value = values[i];
      value = {&registers[registers_[i]], compute_type(step.dtype), true};
      for (const int operand : step.operands) value.is_uniform &= values[operand].is_uniform;
      const std::int64_t distinct = value.is_uniform ? 1 : size;
      if (loops_[i] != nullptr) {
        std::array<const void*, 3> operands{};
        for (std::size_t j = 0; j < step.operands.size(); ++j) {
          if (!value.is_uniform) spread(values[step.operands[j]], size);
          operands.at(j) = values[step.operands[j]].data;
        }
        // The last result goes straight to its output, once every input has been read.
        const bool is_last = i + 1 == instructions.size() && works_in_place && !value.is_uniform;
        if (is_last && outputs[0].stride == 1 && outputs[0].dtype == value.dtype)
          value.data = from(outputs[0], start).data;
        loops_[i](value.data, operands.data(), distinct);
      } else if (step.opcode == Opcode::cast) {
        const Run rounded{value.dtype == step.dtype ? value.data : registers.data(), step.dtype};
        convert_block(rounded, values[step.operands[0]].run(), distinct);
        if (rounded.data != value.data) convert_block({value.data, value.dtype}, rounded, distinct);
      } else if (is_fixed_[i]) {
        std::int64_t bits = step.opcode == Opcode::scalar ? *scalars++ : constant_bits(step);
        convert_run({value.data, value.dtype}, {&bits, is_float(value.dtype) ? f64 : i64}, 1);
      } else {
        const Run given = from(*input++, start);
        value.is_uniform = given.stride == 0;
        if (works_in_place && given.stride == 1 && given.dtype == value.dtype &&
            value.dtype != boolean) {
          value.data = given.data;
        } else {
          convert_block({value.data, value.dtype}, given, value.is_uniform ? 1 : size);
        }
      }
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Run target = from(outputs[i], start);
      const Held& result = values[formula_.results[i]];
      if (target.data != result.data) convert_block(target, result.run(), size);
    }
  }
}

}  // namespace opweld
