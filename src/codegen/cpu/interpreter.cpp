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
  const Loop loop = count == 1 || (to.stride == 1 && from.stride == 1)
                        ? find_cast_loop(to.dtype, from.dtype)
                        : nullptr;
  if (loop == nullptr) return convert_run(to, from, count);
  const void* operand = from.data;
  loop(to.data, &operand, count);
}

void spread(Held& value, std::int64_t count) {
  if (!value.is_uniform || std::exchange(value.is_spread, true)) return;
  fill_with_first(value.data, value.dtype, count);
}

// The bytes of a constant or a scalar, from those of an f64 or an i64.
std::int64_t in_compute_type(const Instruction& step, std::int64_t bits) {
  std::int64_t word = 0;
  convert_run({&word, compute_type(step.dtype)}, {&bits, is_float(step.dtype) ? f64 : i64}, 1);
  return word;
}

Run from(const Run& run, std::int64_t start) {
  return {static_cast<std::byte*>(run.data) + start * run.stride * size_of(run.dtype), run.dtype,
          run.stride};
}

}  // namespace

// With several outputs, one might overwrite an input that another still needs.
Interpreter::Interpreter(Formula formula, Outputs outputs)
    : formula_(std::move(formula)),
      destinations_(formula_.instructions.size(), -1),
      reads_in_place_(outputs == Outputs::apart || formula_.results.size() == 1) {
  const std::vector<Instruction>& instructions = formula_.instructions;
  for (int i = 0; i < std::ssize(formula_.results) && reads_in_place_; ++i) {
    const int result = formula_.results[i];
    if (outputs == Outputs::apart || result + 1 == std::ssize(instructions))
      destinations_[result] = i;
  }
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
    constants_.push_back(
        step.opcode == Opcode::constant ? in_compute_type(step, constant_bits(step)) : 0);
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
  thread_local std::pair<std::vector<Block>, std::vector<Held>> memory;
  if (std::ssize(memory.first) < register_count_) memory.first.resize(register_count_);
  if (memory.second.size() < instructions.size()) memory.second.resize(instructions.size());
  const std::span<Block> registers = memory.first;
  const std::span<Held> values = memory.second;

  for (std::int64_t start = 0; start < count; start += Block::elements) {
    if ((start + Block::elements) % check_interval == 0) check_interruption();
    const std::int64_t size = std::min(Block::elements, count - start);
    const Run* input = inputs.data();
    for (std::size_t i = 0; i < instructions.size(); ++i) {
      if (start > 0 && is_fixed_[i]) continue;
      const Instruction& step = instructions[i];
      Held& value = values[i];
      bool is_uniform = true;
      for (const int operand : step.operands) is_uniform &= values[operand].is_uniform;
      value = {&registers[registers_[i]], compute_type(step.dtype), is_uniform};
      const std::int64_t distinct = value.is_uniform ? 1 : size;
      if (loops_[i] != nullptr) {
        std::array<const void*, 3> operands;
        for (std::size_t j = 0; j < step.operands.size(); ++j) {
          if (!value.is_uniform) spread(values[step.operands[j]], size);
          operands.at(j) = values[step.operands[j]].data;
        }
        if (const int to = destinations_[i]; to >= 0 && !value.is_uniform &&
                                             outputs[to].stride == 1 &&
                                             outputs[to].dtype == value.dtype)
          value.data = from(outputs[to], start).data;
        loops_[i](value.data, operands.data(), distinct);
      } else if (step.opcode == Opcode::cast) {
        const Run rounded{value.dtype == step.dtype ? value.data : registers.data(), step.dtype};
        convert_block(rounded, values[step.operands[0]].run(), distinct);
        if (rounded.data != value.data) convert_block({value.data, value.dtype}, rounded, distinct);
      } else if (is_fixed_[i]) {
        const std::int64_t word =
            step.opcode == Opcode::scalar ? in_compute_type(step, *scalars++) : constants_[i];
        std::memcpy(value.data, &word, sizeof word);
      } else {
        const Run given = from(*input++, start);
        value.is_uniform = given.stride == 0;
        if (reads_in_place_ && given.stride == 1 && given.dtype == value.dtype &&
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
