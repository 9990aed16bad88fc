// Evaluating a formula on the CPU, a block of elements at a time, with no compiler.
#pragma once

#include <span>

#include <array>
#include "codegen/cpu/loops.hpp"
#include "core/convert.hpp"
#include "operator/formula.hpp"

namespace opweld {

/// Room for one value's elements. A few of them stay in the first-level cache.
struct alignas(64) Block {
  static constexpr std::int64_t elements = 1024;
  /// The padding keeps blocks from mapping to the same cache sets.
  std::array<std::byte, elements * sizeof(double) + 11 * 64> bytes;

  std::int64_t* integers() { return reinterpret_cast<std::int64_t*>(bytes.data()); }
};

/// It takes a `load` as an `input`, and knows nothing of indices or reductions.
class Interpreter {
 public:
  enum class Outputs { may_be_inputs, apart };

  /// Throws for a primitive that it does not know.
  explicit Interpreter(Formula formula, Outputs outputs = Outputs::may_be_inputs);

  /// Computes `count` elements. `inputs` follow the order of the formula's input instructions, and
  /// the bits in `scalars` that of its scalars. Safe from several
  /// threads; allocates once in each.
  void run(std::span<const Run> inputs, std::span<const Run> outputs, std::int64_t count,
           const std::int64_t* scalars = nullptr) const;

 private:
  Formula formula_;
  std::vector<Loop> loops_;              ///< For each instruction; null unless it is a primitive.
  std::vector<std::int64_t> constants_;  ///< For each instruction: a constant's bytes.
  /// For each instruction, the output to which it may be written at once, or -1.
  std::vector<int> destinations_;
  bool reads_in_place_;
  std::vector<int> registers_;  ///< For each instruction.
  std::vector<bool> is_fixed_;  ///< For each instruction: the same for every element.
  int register_count_ = 1;      ///< Register 0 is for rounding.
};

}  // namespace opweld
