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
  static constexpr std::int64_t elements = 512;

  std::array<std::byte, elements * sizeof(double)> bytes;

  std::int64_t* integers() { return reinterpret_cast<std::int64_t*>(bytes.data()); }
};

/// It takes a `load` as an `input`, and knows nothing of indices or reductions.
class Interpreter {
 public:
  /// Throws for a primitive that it does not know.
  explicit Interpreter(Formula formula);

  /// Computes `count` elements. `inputs` follow the order of the formula's input instructions, and
  /// the bits in `scalars` that of its scalars. An output may be an input. Safe from several
  /// threads; allocates once in each.
  void run(std::span<const Run> inputs, std::span<const Run> outputs, std::int64_t count,
           const std::int64_t* scalars = nullptr) const;

 private:
  Formula formula_;
  std::vector<Loop> loops_;     ///< For each instruction; null unless it is a primitive.
  std::vector<int> registers_;  ///< For each instruction.
  std::vector<bool> is_fixed_;  ///< For each instruction: the same for every element.
  int register_count_ = 1;      ///< Register 0 is for rounding.
};

}  // namespace opweld
