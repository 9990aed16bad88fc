// A scalar expression, as data. `pointwise` gives the primitives their meaning.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "opweld/dtype.hpp"

namespace opweld {

struct Instruction {
  /// "input" (the tensor at position `integer`), "scalar" (the attribute at position `integer`),
  /// "constant", "cast", or the name of a primitive.
  std::string name;
  DType dtype = f32;          ///< Of the result. The small floats are held as f32.
  std::vector<int> operands;  ///< Earlier instructions.
  std::int64_t integer = 0;
  double real = 0;

  static auto fields(auto& i) { return std::tie(i.name, i.dtype, i.operands, i.integer, i.real); }
  bool operator==(const Instruction&) const = default;
};

struct Formula {
  std::vector<Instruction> instructions;
  std::vector<int> results;  ///< The instruction that gives each output.

  static auto fields(auto& f) { return std::tie(f.instructions, f.results); }
};

}  // namespace opweld
