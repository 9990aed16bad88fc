// Evaluating a formula's index on the CPU, for a run of elements.
#pragma once

#include "codegen/cpu/interpreter.hpp"
#include "core/dim/dim_lowering.hpp"

namespace opweld {

/// Integers, one for each element of a run or, with a `step` of 0, one for them all.
struct Integers {
  const std::int64_t* data = nullptr;
  std::int64_t step = 0;

  std::int64_t operator[](std::int64_t i) const { return data[i * step]; }
};

class IndexProgram : private DimLowering {
 public:
  /// `slot_of` gives the place among `run`'s variables of each symbol, and of each part that holds
  /// no index.
  IndexProgram(const Shape& dims, const std::function<int(const Dim&)>& slot_of);

  /// The values of the Dims for `count` elements, at most a Block. They are valid until this
  /// thread runs another program.
  std::span<const Integers> run(const Integers* variables, std::int64_t count) const;

 private:
  struct Step {
    enum class Kind { constant, variable, operation };

    Kind kind;
    std::int64_t number = 0;
    Operation operation = Operation::add;
    int a = 0;
    int b = 0;
  };

  int constant(std::int64_t value) override;
  int symbol(std::string_view name) override;
  int apply(Operation operation, int a, int b) override;
  int add_step(const Step& step);

  std::vector<Step> steps_;
  std::vector<int> results_;
};

}  // namespace opweld
