// The second stage of a declaration: one way to compute the outputs on a device.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "opweld/call.hpp"
#include "opweld/signature.hpp"

namespace opweld {

/// A struct that a kernel takes byte for byte.
template <class T>
concept PlainStruct = std::is_trivially_copyable_v<T> &&(std::is_class_v<T> || std::is_union_v<T>);

/// One argument of a kernel. It is converted to the type of the kernel's parameter, and it is an
/// error if it does not fit.
class Argument {
 public:
  Argument() = default;
  /// A pointer to the tensor's first element.
  Argument(const TensorDesc& tensor);
  /// A number. A Dim or a Condition is evaluated at each launch.
  Argument(const Dim& value) : numbers_{value} {}
  Argument(const Condition& value) : Argument(value.indicator()) {}
  template <std::integral T>
  Argument(T value) : Argument(Dim(value)) {}
  template <std::floating_point T>
  Argument(T value) : kind_(Kind::real), real_(value) {}
  /// For a struct of 64-bit integers, such as `opweld::Extents`; the rest of it is zero.
  Argument(Shape values) : kind_(Kind::integers), numbers_(std::move(values)) {}
  /// A scalar attribute, or an integer array as a Shape.
  Argument(const Attribute& attribute);
  /// A struct of plain values. `Struct` makes one that holds tensors and `Dim`s too.
  template <PlainStruct T>
  Argument(const T& value) : Argument(record({}).with_bytes_of(value)) {}
  /// For a struct in generated source, with a member for each of these: a pointer, an `i64` or an
  /// `alignas(8) float`.
  static Argument record(const std::vector<Argument>& members);

 private:
  friend struct ArgumentData;
  template <class T>
  requires std::is_trivially_copyable_v<T>
  friend class Struct;

  /// The numbers are stored.
  enum class Kind : std::int32_t {
    integer,
    real,
    integers,
    tensor,
    workspace,
    size,
    fault,
    tensor_map,
    record
  };

  /// A pointer or a number inside a struct.
  struct Field {
    int offset = 0;
    bool is_pointer = false;
    std::optional<DType> dtype;  ///< Of the number, or of what the pointer points to.
    std::string name;            ///< For messages, if it is known.

    static auto fields(auto& f) { return std::tie(f.offset, f.is_pointer, f.dtype, f.name); }
  };

  // These three are for a record.
  void set_field(const Field& field, Argument value);
  void set_elements(Field first, std::size_t count, const Argument& values);
  template <class T>
  Argument with_bytes_of(T value) const {
    // What lies in the padding would otherwise be saved with an engine.
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(std::addressof(value));
#endif
    Argument filled = *this;
    filled.text_.assign(reinterpret_cast<const char*>(std::addressof(value)), sizeof value);
    return filled;
  }

  Kind kind_ = Kind::integer;
  Shape numbers_;
  double real_ = 0;
  int position_ = 0;
  std::string text_;
  std::vector<Argument> members_;
  std::optional<Field> field_;
};

/// A template argument of a kernel: an element type, an integer or a bool.
struct TemplateArgument {
  /// It converts from any of those.
  TemplateArgument(DType dtype) : text(dtype == boolean ? "bool" : to_string(dtype)) {}
  template <std::integral T>
  TemplateArgument(T value)
      : text(std::is_same_v<T, bool> ? (value ? "true" : "false") : std::to_string(value)) {}

  std::string text;
};

struct Launch;
struct TacticState;

/// Sets up one launch. A launch whose grid is empty is skipped.
class Kernel {
 public:
  /// The number of blocks, and of threads in a block.
  Kernel grid(const Dim& x, const Dim& y = 1, const Dim& z = 1) const;
  Kernel block(const Dim& x, const Dim& y = 1, const Dim& z = 1) const;
  /// Dynamic shared memory, up to all that the GPU has.
  Kernel shared_bytes(const Dim& bytes) const;
  /// Blocks in a cluster, along x (sm_90 and later).
  Kernel cluster(int blocks) const;
  /// Lets it start while the previous kernel runs, where the GPU can. The kernel must call
  /// `opweld::wait_for_previous_kernel()` before it touches anything but constants.
  Kernel overlap_previous() const;
  /// CUDA C++ that defines the kernel, in place of the pack's kernel files.
  Kernel source(std::string_view text) const;

  /// The kernel's arguments, in order.
  Kernel arg_list(const std::vector<Argument>& arguments) const;
  template <class... T>
  Kernel args(const T&... arguments) const {
    return arg_list({Argument(arguments)...});
  }

 private:
  friend struct Internals;
  explicit Kernel(Launch& launch) : launch_(launch) {}

  Launch& launch_;
};

/// The strides that a tactic can take without a copy.
enum class Strides {
  rows,  ///< Neighbours on the last axis are adjacent.
  any,   ///< Any strides at all.
};

/// What a declaration's tactic functions fill in. A tactic gets dense tensors unless it calls
/// `accept` or `arrange`. opweld copies any tensor that is stored otherwise; for a constant, it
/// does so once.
class Tactic : public Arguments {
 public:
  /// An output. A data-dependent extent is at its upper bound.
  TensorDesc output(std::string_view name) const;
  /// The GPU's architecture, as 90 for sm_90; 0 on a CPU.
  int architecture() const;
  /// The GPU's number of multiprocessors.
  int multiprocessors() const;

  /// The value of `dim` at the shapes that are tuned for, or at large shapes if there are none.
  std::int64_t typical(const Dim& dim) const;

  /// Declares that the tactic can use a tensor with such strides as it is, with no copy. It applies
  /// to an input, or to an output whose memory the caller gave.
  TensorDesc accept(std::string_view name, Strides strides, std::size_t index = 0);
  /// Asks for an input or output to be stored with its axes in this order, outermost first.
  TensorDesc arrange(std::string_view name, const std::vector<int>& order);

  /// The tactic runs only where this holds; elsewhere the next best one does.
  void guard(const Condition& condition);
  /// The tactic is never timed, and runs only where no other can.
  void last_resort();

  /// Reserves scratch memory, aligned to 256 bytes, and returns a pointer to it.
  Argument workspace(const Dim& bytes);
  /// A pointer to an `opweld::Fault`. If a kernel raises it, the next synchronisation throws
  /// `message`, with the value that it saw in place of `{}`.
  Argument fault(std::string message);
  /// The largest that a data-dependent extent can be; other extents are unchanged.
  Dim upper_bound(const Dim& extent) const;
  /// A pointer to a data-dependent extent on the device, or a null pointer if it is not one. A
  /// tactic that uses such an extent only through this and `upper_bound` needs no synchronisation.
  Argument on_device(const Dim& extent) const;

  /// Appends a launch of `name<arguments...>`.
  template <class... T>
  Kernel kernel(std::string_view name, const T&... arguments) {
    return add_kernel(name, {TemplateArgument(arguments)...});
  }
  /// Appends setting `bytes` bytes of an output or of workspace to `value`.
  void memset(const Argument& pointer, const Dim& bytes, std::uint8_t value = 0);

  /// Makes the body a function.
  void callback(std::function<void(const Call&)> body);
  /// Makes the body a Callback, of which `make` gives one to each execution.
  void stateful_callback(std::function<std::unique_ptr<Callback>()> make);
  /// Promises that the callback only enqueues work on its stream, so that it can be captured.
  void capturable();

  /// Makes the only output a view of the first input, `offset` elements from its start.
  void view(Shape strides, const Dim& offset = 0);

 private:
  friend struct Internals;
  explicit Tactic(TacticState& state);

  Kernel add_kernel(std::string_view name, const std::vector<TemplateArgument>& arguments);

  TacticState& state_;
};

}  // namespace opweld
