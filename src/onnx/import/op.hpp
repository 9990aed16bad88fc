// One ONNX node, as the function that translates it sees it.
#pragma once

#include "core/integer.hpp"
#include "onnx/import/block_writer.hpp"
#include "onnx/import/input_axes.hpp"
#include "onnx/import/stored_tensors.hpp"

namespace opweld::importing {

/// What a name of an ONNX graph stands for: a tensor, a sequence, or neither if it is absent.
struct Item {
  Item() = default;
  Item(const Expr& value, int packed_bits = 0) : tensor(value), bits(packed_bits) {}

  static Item of_sequence(Exprs elements) {
    Item item;
    item.sequence = std::move(elements);
    return item;
  }

  Expr tensor;
  int bits = 0;  ///< If the file gives the tensor integers of under 8 bits.
  std::optional<Exprs> sequence;
  bool is_refused = false;  ///< The node that gives it could not be imported.
};

/// A node's outputs. Those that it does not want may be left absent.
struct Results : std::vector<Item> {
  using vector::vector;
  Results(const Expr& only) : vector(1, only) {}
  Results(const Item& only) : vector(1, only) {}
  Results(const Exprs& all) : vector(all.begin(), all.end()) {}
};

using AttributeMap = std::map<OnnxFile::Text, const OnnxFile::Attribute*>;

/// Whatever is missing or malformed throws.
class Op {
 public:
  BlockWriter& writer;
  InputAxes& axes;
  StoredTensors& stored;
  const OnnxFile::Node& node;
  std::int64_t opset;
  Results inputs;
  AttributeMap attributes;
  /// Imports one of the node's own graphs.
  std::function<Results(const OnnxFile::Graph&, const Results& arguments)> run;

  Expr operator[](std::size_t input) const;
  /// An omitted Expr if it is not given.
  Expr optional(std::size_t input) const {
    return input < inputs.size() ? inputs[input].tensor : Expr();
  }
  Exprs tensors() const;
  const Exprs& sequence(std::size_t input) const;
  bool wants(std::size_t output) const {
    return output < node.outputs.size() && !node.outputs[output].empty();
  }

  /// The integers of an input, which are read when the engine runs if need be.
  Shape numbers(std::size_t input) const { return writer.read((*this)[input]); }
  Dim number(std::size_t input) const { return writer.read_one((*this)[input]); }
  /// The same for those that cannot be negative.
  Shape extents(std::size_t input) const { return writer.read((*this)[input], 0); }
  Dim extent(std::size_t input) const { return writer.read_one((*this)[input], 0); }
  /// The same for those that must be constants.
  Axes constants(std::size_t input) const;
  std::int64_t constant(std::size_t input) const;
  /// For what was an attribute until an opset made it an input. Empty if neither is given.
  Axes constants_or(std::size_t input, std::string_view attribute) const;

  bool has(std::string_view name) const { return attributes.contains(name); }
  const OnnxFile::Attribute& attribute(std::string_view name) const;
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  /// One from 1 to 2^31.
  std::int64_t count(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const {
    return integer(name, otherwise) != 0;
  }
  double real(std::string_view name, double otherwise) const;
  /// One of `choices`, of which the first is the default.
  std::string_view choice(std::string_view name,
                          std::initializer_list<std::string_view> choices) const;
  /// Empty if it is not given.
  Axes integers(std::string_view name) const {
    return has(name) ? attribute(name).integers : Axes();
  }
  /// Exactly `size` of them, from `least` to 2^31. That is also their default.
  Axes sizes(std::string_view name, std::size_t size, std::int64_t least) const;
  DType type(std::string_view name, DType otherwise) const;
  const OnnxFile::Graph& graph(std::string_view name) const;

  /// Says that two extents must be equal, which may tie the inputs' axes, and returns the simpler.
  Dim equal_extent(const Dim& a, const Dim& b) const;
  /// `x`, which must have this extent along an axis.
  Expr fitted(const Expr& x, std::int64_t axis, const Dim& extent) const;
  /// A reshape to a shape that may hold one -1.
  Expr reshaped(const Expr& x, Shape shape) const;
};

using Translate = std::function<Results(const Op&)>;

class Translations {
 public:
  struct Entry {
    Translate translate;
    std::string_view limit;  ///< What of the operator is refused, or differs, for the docs.
  };

  /// An operator outside the standard domain is named as `com.microsoft::Gelu`.
  void add(std::string name, Translate translate, std::string_view limit = "") {
    entries[std::move(name)] = {std::move(translate), limit};
  }

  std::map<std::string, Entry, std::less<>> entries;
};

}  // namespace opweld::importing
