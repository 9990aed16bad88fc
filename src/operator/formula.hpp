// A computation on elements, as data. `codegen` makes kernels and loops of it.
//
// A formula without `loops` suits any shapes: each `input` is one element of a broadcast input,
// and reductions run along the last axis. A formula with `loops` names its axes, and says with a
// `load` which element it reads.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "operator/opcode.hpp"
#include "opweld/dim.hpp"
#include "opweld/dtype.hpp"

namespace opweld {

/// Besides the primitives and `cast`, there are:
/// - `constant`: `integer` or `real`.
/// - `scalar`: the attribute at the position `integer`.
/// - `input`: the current element of the input at the position `integer`.
/// - `row_length`, `row_position`: the extent of the last axis, and the index along it.
/// - `load`: the element at `index` of the input at the position `integer`, or 0 unless `when`.
///   `index` may use the values of its operands, which are `checked`.
/// - `index`: the value of `index[0]`.
/// - `checked`: its operand, which must be at least 0 and below `index[0]`, or the run ends in
///   the error `text`.
/// - `refuse_nan`: its operand, which must not be NaN.
/// - `refuse_overflow`: its first operand, which must be infinite or smaller in magnitude than the
///   second. Only a tactic adds it, so no pass meets it.
/// - `reduce_sum`, `reduce_product`, `reduce_max`, `reduce_min`: of its operand, over the reduced
/// axes.
struct Instruction {
  Opcode opcode = Opcode::constant;
  DType dtype = f32;          ///< Of the result. The small floats are held as f32.
  std::vector<int> operands;  ///< Earlier instructions.
  std::int64_t integer = 0;
  double real = 0;
  Shape index;
  Condition when = true;
  std::string text;

  static auto fields(auto& i) {
    return std::tie(i.opcode, i.dtype, i.operands, i.integer, i.real, i.index, i.when, i.text);
  }
};

/// Where one result goes. If `index` has no reduced axis, it is stored once for each row.
struct Destination {
  Shape shape;
  Shape index;

  static auto fields(auto& d) { return std::tie(d.shape, d.index); }
};

struct Loops {
  Shape extents;
  std::vector<int> reduced;  ///< In rising order. Each index of the other axes is one row.
  std::vector<Destination> destinations;

  bool reduces(std::size_t axis) const { return std::ranges::count(reduced, axis) > 0; }

  static auto fields(auto& l) { return std::tie(l.extents, l.reduced, l.destinations); }
};

struct Formula {
  std::vector<Instruction> instructions;
  std::vector<int> results;  ///< The instruction that gives each output.
  std::optional<Loops> loops;

  bool has(Opcode opcode) const {
    return std::ranges::count(instructions, opcode, &Instruction::opcode) > 0;
  }
  bool reduces() const {
    return std::ranges::any_of(instructions, is_reduction, &Instruction::opcode);
  }

  static auto fields(auto& f) { return std::tie(f.instructions, f.results, f.loops); }
};

/// A formula without loops that an engine has put after an operator's first output. Its input 0 is
/// that output, and its input 1 the paired half. The rest follow the operator's own inputs.
struct EpilogueData {
  static constexpr int first_operand = 2;

  Formula formula;
  DType dtype = f32;
  bool is_paired = false;
  int operands = 0;

  static auto fields(auto& e) { return std::tie(e.formula, e.dtype, e.is_paired, e.operands); }
};

}  // namespace opweld
