// The inside of an Epilogue, and what only built-in operators ask of one.
#pragma once

#include "codegen/cpu/interpreter.hpp"
#include "operator/builders.hpp"
#include "opweld/epilogue.hpp"

namespace opweld {

struct EpilogueState {
  /// A tensor that the formula reads at `(row / divisor % period) * row_stride + column`, or
  /// without the column if it has one number for a row.
  struct Operand {
    int position = 0;
    DType dtype = f32;
    bool has_rows = false;
    bool has_columns = false;
    /// The runs of the output's axes, among those of its rows, along which it varies.
    int first_axis = 0;
    int end_axis = 0;
    Dim divisor = 1;
    Dim period = 0;  ///< 0 if it never starts again.
    Dim row_stride;
  };

  /// Its inputs are numbered as those of an EpilogueData are.
  Formula formula;
  bool is_paired = false;
  std::vector<Operand> operands;
  std::vector<int> order;  ///< Of the output's axes, with the columns last.
  int output_position = 0;
  DType dtype = f32;
  DType own_dtype = f32;  ///< That the output would have with no formula.
  Dim columns;
  Interpreter interpreter;
  Argument fault;  ///< For an overflow, or a NaN that is quantised; else null.
};

/// What vendors' libraries can do after a GEMM or convolution.
enum class LibraryEpilogue { none, relu, gelu };

/// Nothing if the epilogue is none of those, or changes the type.
std::optional<LibraryEpilogue> library_epilogue(const Epilogue& epilogue);

/// A formula with loops and one result, followed by an epilogue that is not paired.
Formula with_epilogue(Tactic& tactic, const Formula& formula, const Epilogue& epilogue);

}  // namespace opweld
