// What an operator is asked, and the plain data that it resolves to.
#pragma once

#include <deque>

#include "bundle/kernel.hpp"
#include "device/target.hpp"
#include "operator/formula.hpp"
#include "operator/schema.hpp"

namespace opweld {

/// A symbolic tensor.
struct Operand {
  std::string name;  ///< The declared input or output.
  bool present = true;
  DType dtype = f32;
  Shape shape;
  Shape strides;
  Layout layout = Layout::linear;
  double scale = 1;
  Dim address;  ///< Equal to the first element's address, modulo 256.
  bool is_constant = false;
  bool has_values = false;  ///< Whether it is an integer vector whose numbers are `values`.
  Shape values;

  static auto fields(auto& o) {
    return std::tie(o.name, o.present, o.dtype, o.shape, o.strides, o.layout, o.scale, o.address,
                    o.is_constant, o.has_values, o.values);
  }
};

Operand dense_operand(DType dtype, Shape shape);
Operand shape_operand(Shape values);
inline Operand absent_operand() { return {.present = false}; }

/// As `f16[batch,384]`.
std::string to_string(const Operand& operand);

/// Whether both have every element in the same place.
bool same_arrangement(const Operand& a, const Operand& b);

/// Whether a body that expects `wanted` can read `given` with no copy.
bool reads_in_place(const Operand& given, const Operand& wanted);

/// Whether another arrangement of it is a constant too, and not a copy that each run makes.
bool is_rearranged_at_build(const Operand& given);

/// Sets the address and constness that a body finds for an input: those given, or those of a copy.
void follow_input(Operand& wanted, const Operand& given);

/// Bytes in it, if it has no gaps.
Dim stored_bytes(const Operand& operand);

/// A data-dependent extent.
struct Size {
  Dim symbol;
  Dim upper;
  Dim typical;
  int output = 0;  ///< The scalar that holds it.

  static auto fields(auto& s) { return std::tie(s.symbol, s.upper, s.typical, s.output); }
};

/// The most that `dim` can be, whatever these extents turn out to be.
Dim at_upper_bounds(const Dim& dim, const std::vector<Size>& sizes);

/// The value of a symbol that tactics are tuned for.
struct Typical {
  std::string symbol;
  std::int64_t value = 0;

  static auto fields(auto& t) { return std::tie(t.symbol, t.value); }
};

struct Request {
  std::vector<Operand> inputs;  ///< At least one for each declared input.
  std::vector<NamedAttribute> attributes;
  std::string scope;                  ///< Makes the names of its data-dependent extents unique.
  std::vector<Size> sizes;            ///< The data-dependent extents of the inputs.
  Target target;                      ///< This and what follows are for tactics only.
  std::vector<Operand> destinations;  ///< Present for each output whose memory is given.

  bool binds_scalars = false;    ///< Run-time scalars are the values of their `scalar_symbol`s.
  std::vector<Typical> typical;  ///< Those that are known.

  bool is_for_any_shape = false;  ///< Only the tactics whose kernels a pack can carry are wanted.

  std::optional<EpilogueData> epilogue;
  bool refuses_overflow = false;  ///< See overflow.hpp.

  /// How many of the inputs are the operator's, and not the epilogue's.
  std::size_t own_inputs() const { return inputs.size() - (epilogue ? epilogue->operands : 0); }
  /// Takes the values of the symbols that the inputs have.
  void set_typical(const Bindings& bindings);

  static auto fields(auto& r) {
    return std::tie(r.inputs, r.attributes, r.scope, r.sizes, r.target, r.destinations,
                    r.binds_scalars, r.typical, r.is_for_any_shape, r.epilogue, r.refuses_overflow);
  }
};

/// The symbol whose value is the 64 bits of the attribute at a position.
inline std::string scalar_symbol(std::size_t attribute) { return "$" + std::to_string(attribute); }

/// Checks the inputs and attributes against the schema, and fills in what was omitted.
Request make_request(const Schema& schema, std::vector<Operand> inputs,
                     const Attributes& attributes, std::optional<EpilogueData> epilogue = {});

struct Constraint {
  Condition holds = true;
  std::string message;
  std::vector<Operand> shown;  ///< The inputs that the error describes.

  /// The error's text, with the shapes at these values if they are known.
  std::string violation(const Bindings* bindings) const;
  static auto fields(auto& c) { return std::tie(c.holds, c.message, c.shown); }
};

struct ResolvedSignature {
  std::vector<Operand> outputs;
  std::vector<Constraint> constraints;  ///< Only those that depend on the symbols.
  std::vector<Size> sizes;
  std::optional<Formula> formula;  ///< For an operator that is one.
  DType own_dtype = f32;           ///< That of the first output, before any epilogue.

  static auto fields(auto& s) { return std::tie(s.outputs, s.constraints, s.sizes, s.formula); }
};

/// The inside of an Argument.
struct ArgumentData {
  using Kind = Argument::Kind;
  using Field = Argument::Field;

  Kind kind = Kind::integer;
  Shape numbers;  ///< The integers, a workspace offset, or those of a TensorMap.
  double real = 0;
  int position = 0;  ///< Of a tensor, among the inputs and outputs.
  /// The symbol of a size, which is empty for a null pointer; or all the bytes of a record.
  std::string text;
  std::vector<ArgumentData> members;  ///< What each launch writes over a record's bytes.
  std::optional<Field> field;         ///< Where a member lies.

  static ArgumentData of(const Argument& argument);
  Argument to_argument() const;
  static auto fields(auto& a) {
    return std::tie(a.kind, a.numbers, a.real, a.position, a.text, a.members, a.field);
  }
};

constexpr ArgumentData::Kind last_enumerator(ArgumentData::Kind) {
  return ArgumentData::Kind::record;
}

/// A kernel launch or, with no entry, a memset of (pointer, bytes, value).
struct Launch {
  std::string entry;
  std::string source;
  Shape grid;
  Shape block;
  Dim shared_bytes;
  int cluster = 1;
  bool overlaps_previous = false;
  std::vector<ArgumentData> arguments;
  // Known once it is compiled, when `source` is dropped.
  std::string image;  ///< The digest of its cubin.
  KernelFacts kernel;

  /// What another compiler made, in place of `source`. Then `entry` tells it from any other.
  std::optional<Image> binary;

  bool is_memset() const { return entry.empty(); }
  static auto fields(auto& l) {
    return std::tie(l.entry, l.source, l.grid, l.block, l.shared_bytes, l.cluster,
                    l.overlaps_previous, l.arguments, l.image, l.kernel, l.binary);
  }
};

struct ResolvedTactic {
  enum class Body : std::int32_t { launches, callback, view };

  std::string name;
  std::vector<Operand> operands;  ///< Inputs, then outputs, as the body expects them.
  Condition guard = true;
  bool last_resort = false;
  Dim workspace;
  Body body = Body::launches;
  std::deque<Launch> launches;  ///< A callback's come after it.
  std::string fault;            ///< The message, if a kernel can raise one.
  bool capturable = false;      ///< For a callback.
  std::string choice;           ///< A callback's fastest candidate.
  Dim view_offset;
  Shape numbers;                          ///< Evaluated for a callback at each run.
  std::vector<std::string> later_faults;  ///< Those that a kernel raises by their numbers, from 1.
  bool checks_overflow = false;           ///< See overflow.hpp.

  bool can_fault() const { return !fault.empty() || !later_faults.empty(); }

  static auto fields(auto& t) {
    return std::tie(t.name, t.operands, t.guard, t.last_resort, t.workspace, t.body, t.launches,
                    t.fault, t.capturable, t.choice, t.view_offset, t.numbers, t.later_faults,
                    t.checks_overflow);
  }
};

constexpr ResolvedTactic::Body last_enumerator(ResolvedTactic::Body) {
  return ResolvedTactic::Body::view;
}

/// The number by which a kernel raises the fault with this message.
int add_fault(ResolvedTactic& tactic, const std::string& message);

/// The text of a fault, with the value that was seen in place of `{}`.
std::string fault_message(std::string pattern, std::int64_t seen);

}  // namespace opweld
