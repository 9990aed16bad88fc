// Declaring operators. This is the one header that a pack's source needs.
#pragma once

#include "opweld/error.hpp"
#include "opweld/struct.hpp"
#include "opweld/tactic.hpp"

namespace opweld {

class Indices;
struct DeclarationState;
struct PackBuilderState;

/// One input of an example. Its elements are drawn from `low..high`.
struct ExampleInput {
  std::string name;
  Shape shape;  ///< Symbols are tried at several values. For a shape input, its numbers.
  double low = -2;
  double high = 2;
};

/// What an engine may assume of an operator. The numbers are stored in packs.
enum class Trait : std::int32_t {
  /// Each row of a result, along the last axis, follows from the same row of the inputs.
  rowwise,
  /// It is fastest on images whose channels are innermost, so a formula before it writes them so.
  channels_last,
  /// Its tactics can apply a formula to its first output before they store it. See `Epilogue`.
  absorbs_epilogue,
  /// Each run may give another result, so an engine neither folds it nor shares it.
  random = 6,
  /// Its results cannot outgrow the range of its inputs' type, so an engine with a lower precision
  /// need not scan them for an overflow.
  bounded,
  /// It sums many elements, so a lower precision leaves it in f32.
  accumulates,
};

/// Describes one operator. It is checked when its pack is loaded.
class Declaration {
 public:
  /// Sets the operator's version, which is otherwise 1. A pack may hold several versions of a name.
  Declaration version(int number) const;
  /// A sentence for `opweld inspect` and Python's `help`.
  Declaration doc(std::string text) const;

  /// Promises something about the operator, which lets an engine optimise it.
  Declaration trait(Trait promised) const;

  /// An input that takes these element types; with none listed, it takes all.
  Declaration input(std::string name, std::vector<DType> types = {}) const;
  /// An input that a caller may omit.
  Declaration optional_input(std::string name, std::vector<DType> types = {}) const;
  /// An input of one or more tensors. It must be the last input.
  Declaration variadic_input(std::string name, std::vector<DType> types = {}) const;
  /// An input of up to 8 integers that are known on the host, and so can size an output.
  Declaration shape_input(std::string name) const;

  /// An attribute that the caller must give: a number, `std::string`, `Bytes` or `std::vector`.
  template <class T>
  Declaration attr(const std::string& name) const {
    return add_attribute(name, T(), true);
  }
  /// An attribute with a default.
  template <class T>
  Declaration attr(const std::string& name, const std::type_identity_t<T>& default_value) const {
    return add_attribute(name, default_value, false);
  }

  /// An output that the `shapes` function describes.
  Declaration output(std::string name) const;
  /// An output with the type and shape of an input, unless `shapes` says otherwise.
  Declaration output_like(std::string name, std::string input) const;
  /// An output in the memory of an input. `shapes` may give it another shape of the same volume.
  Declaration output_in_place(std::string name, std::string input) const;
  /// States the rules for the inputs, and describes the outputs.
  Declaration shapes(std::function<void(Signature&)> describe) const;

  /// The plain CPU body, against which `opweld check` compares every tactic.
  Declaration cpu(std::function<void(const Call&)> body) const;
  /// A tactic for the CPU.
  Declaration cpu(std::string name, std::function<void(Tactic&)> describe) const;
  /// A tactic for CUDA.
  Declaration cuda(std::string name, std::function<void(Tactic&)> describe) const;
  /// Adds CPU and CUDA tactics that are generated from a formula with indices: see `Indices`. Call
  /// it after `shapes`, and after adding any other tactics, which are then preferred.
  Declaration formula(std::function<void(Indices&)> describe) const;

  /// A tactic for every device, whose function calls `Tactic::view`.
  Declaration view(std::function<void(Tactic&)> describe) const;
  /// The types and layouts that the last tactic takes, one position for each input and output, as
  /// in `"FP32|FP16, FP32|FP16"` and `"LINEAR*HWC"`. Empty `types` means all that the inputs take.
  Declaration formats(std::string types, std::string layouts = "LINEAR") const;

  /// Names the operator of this pack that computes the gradients, for PyTorch and JAX. Each input
  /// of the gradient operator is named after a forward input or output, or is `grad_<output>`. Each
  /// output is `grad_<input>`. It gets the forward attributes that it declares too.
  Declaration gradient(const std::string& name, int version = 1) const;

  /// Inputs and attributes that `opweld check` runs, and for which a pack's kernels are built.
  Declaration example(std::vector<ExampleInput> inputs, const Attributes& attributes = {}) const;

 private:
  friend struct Internals;
  explicit Declaration(DeclarationState& state) : state_(state) {}

  Declaration add_attribute(std::string name, const Attribute& value, bool required) const;

  DeclarationState& state_;
};

/// Collects the operators of one namespace.
class PackBuilder {
 public:
  /// Starts an operator.
  Declaration op(std::string name);

 private:
  friend struct Internals;
  explicit PackBuilder(PackBuilderState& state) : state_(state) {}

  PackBuilderState& state_;
};

/// What OPWELD_PACK defines, for the pack's entry point to call.
struct PackSource {
  const char* name;
  void (*declare)(PackBuilder&);
};
extern const PackSource pack_source;

}  // namespace opweld

/// Starts the function that declares a pack's operators:
///
///     OPWELD_PACK(demo, pack) { pack.op("scale").input("x")...; }
#define OPWELD_PACK(name, builder)                                            \
  static void opweld_declare_pack(::opweld::PackBuilder&);                    \
  const ::opweld::PackSource opweld::pack_source{#name, opweld_declare_pack}; \
  static void opweld_declare_pack(::opweld::PackBuilder&(builder))
