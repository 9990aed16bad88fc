// Assembling one generated kernel: its parameters, their arguments, and the text of its values.
#pragma once

#include <unordered_map>

#include "core/text.hpp"
#include "operator/builders.hpp"

namespace opweld {

std::string type_text(DType dtype);

/// `for (int index = 0; index < count; ++index)`, unrolled.
template <class Count>
std::string unrolled(std::string_view index, const Count& count, const std::string& body) {
  return formatted("#pragma unroll\n  for (int {0} = 0; {0} < {1}; ++{0}) {{\n{2}  }}\n", index,
                   count, body);
}

/// The value of a constant, a cast or a primitive, whose operands are `v<number>`. `space` is the
/// namespace of the primitives.
std::string arithmetic_text(const Instruction& step, std::string_view space = "primitive");

/// By instruction: whether quick.cuh or epilogue.cuh has a form of it whose error would vanish in a
/// later rounding to 16 bits or fewer. `stored` has the types of the results.
std::vector<bool> can_be_approximated(const Formula& formula, const std::vector<DType>& stored);

/// `const auto v<number> = <value>;`, in the type that the instruction's result is held in.
std::string definition_text(const Instruction& step, std::size_t number, const std::string& value);

/// What generated code needs before it.
std::string formula_headers();

/// In the text, `Index` is the type of offsets, `i<axis>` is a loop's index, and `g<operand>` is a
/// load's operand.
class KernelSource {
 public:
  KernelSource(Tactic& tactic, const Formula& formula);

  /// Makes `Index` 64 bits wide, unless a number up to `largest` is sure to fit in 32.
  void allow_for(double largest);
  /// Passes `stand_in`'s value wherever a Dim has its symbol, so that no shape shows in the text.
  void pass_for(const Dim& stand_in, const Dim& value) { stand_ins_[stand_in] = value; }
  Dim real(const Dim& dim) const;

  /// The name of a new parameter.
  std::string parameter(std::string_view type, Argument value);
  /// The same for a pointer to the operand at a position.
  std::string pointer(int position, std::string name);

  /// The text of any Dim. What the host knows of it becomes parameters, and a data-dependent extent
  /// is read on the device.
  std::string number(const Dim& dim);

  /// Statements that take `i<axis>` for each of `axes`, outermost first, out of the variable
  /// `rest`.
  std::string split_index(const std::vector<std::size_t>& axes, const Shape& extents);

  /// The statements for an instruction that reads neither memory nor an index. `is_live` is the
  /// condition under which it may raise a fault.
  std::string statement(std::size_t instruction, std::string_view is_live);

  /// A statement that raises a fault with this message, for the value `seen`.
  std::string raise(const std::string& message, std::string_view seen);

  struct Grid {
    Dim blocks;
    std::int64_t threads;
    int cluster = 1;
  };

  /// Adds the launch of a kernel with this body.
  void launch(const std::string& body, const Grid& grid);

  /// For code that is a struct in another's kernel, once all of it is written: what must come
  /// before the struct, its members, and the argument that fills those.
  std::string headers() const;
  std::string members() const;
  Argument record() const { return Argument::record(arguments_); }
  /// The statements that read the data-dependent extents that the text has used so far.
  const std::string& sizes() const { return sizes_; }

 private:
  std::string fault_pointer();
  bool is_on_host(const Dim& dim) const;
  std::string sum_text(const Dim& dim);
  std::string atom_text(const Dim& dim);
  std::string size_text(const Size& size);

  Tactic& tactic_;
  const Formula& formula_;
  std::vector<bool> is_approximate_;
  bool is_wide_ = false;
  std::vector<std::string> parameters_;
  std::vector<Argument> arguments_;
  std::unordered_map<Dim, std::string> numbers_;
  std::unordered_map<Dim, Dim> stand_ins_;
  std::unordered_map<std::size_t, std::string> scalars_;
  std::string fault_;
  std::string sizes_;
};

}  // namespace opweld
