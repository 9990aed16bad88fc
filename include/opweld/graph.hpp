// Describing a computation: inputs, weights and operators. Shapes are checked as it grows.
#pragma once

#include "opweld/builtins.hpp"
#include "opweld/dim.hpp"
#include "opweld/error.hpp"
#include "opweld/weights.hpp"

namespace opweld {

struct GraphData;
class Graph;

/// The smallest shape that an input takes, the one to tune for, and the largest.
struct ShapeRange {
  Extents min;
  Extents opt;
  Extents max;
};

/// Ranges by input name.
using ShapeRanges = std::map<std::string, ShapeRange, std::less<>>;

/// Reads `1x1:8x128:64x512`, or `8x128` for one fixed shape.
ShapeRange parse_shape_range(std::string_view text);

/// One axis of an input: a number, an extent of an earlier input, or a new named range.
struct Axis {
  /// A number, or an extent of an earlier input.
  template <std::convertible_to<Dim> T>
  Axis(const T& known) : extent(known) {}
  /// A new range: the smallest extent, the one to tune for, and the largest.
  Axis(std::string name, std::int64_t min, std::int64_t opt, std::int64_t max)
      : name(std::move(name)), min(min), opt(opt), max(max) {}

  Dim extent;
  std::string name;
  std::int64_t min = 0;
  std::int64_t opt = 0;
  std::int64_t max = 0;
};

/// Settings for `Graph::input`.
struct InputOptions {
  /// Other types that a caller may pass, which the engine converts.
  std::vector<DType> also;
  /// Makes the input optional: without it, every element has this value.
  std::optional<double> fill;
  /// The quantisation scale: an int8 element stands for itself times this. Operators can read it.
  double scale = 1;
};

/// Settings for `Graph::output`.
struct OutputOptions {
  /// Whether `enqueue` may be given no buffer for it.
  bool optional = false;
};

/// A tensor in a graph. A default-constructed Value stands for an omitted input.
class Value {
 public:
  Value() = default;

  /// False for an omitted input.
  explicit operator bool() const { return state_ != nullptr; }
  /// The graph that it belongs to, its element type, and its shape.
  Graph graph() const;
  DType dtype() const;
  Shape shape() const;
  /// The extent of an axis; negative axes count from the end.
  Dim dim(int axis) const;

  /// Views, which copy nothing where the strides allow. One extent of a new shape may be -1.
  Value reshape(const Shape& shape) const;
  Value transpose(const std::vector<std::int64_t>& order) const;
  Value slice(int axis, const Dim& start, const Dim& stop, int step = 1) const;
  /// Cuts an axis into parts of these sizes, of which one may be -1.
  std::vector<Value> split(int axis, const std::vector<std::int64_t>& sizes) const;

 private:
  friend class Graph;
  Value(std::shared_ptr<GraphData> data, int id) : state_(std::move(data)), id_(id) {}

  std::shared_ptr<GraphData> state_;
  int id_ = -1;
};

/// Elementwise, with broadcasting.
Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);

/// A handle to a graph under construction; copies share it. A call that throws adds nothing.
class Graph {
 public:
  /// An empty graph. A range in `shapes` overrides the one that `input` is given for that name.
  explicit Graph(Weights weights = {}, ShapeRanges shapes = {});

  /// Declares an input: `graph.input("x", f32, {{"batch", 1, 8, 64}, 384})`.
  Value input(const std::string& name, DType dtype, const std::vector<Axis>& axes,
              const InputOptions& options = {}) const;
  /// Declares an input of host integers, for operators' shape inputs. Each Axis is one number.
  Value shape_input(const std::string& name, const std::vector<Axis>& numbers) const;
  /// An input that was declared earlier.
  Value operator[](std::string_view input) const;

  /// Whether there is a weight of this name in the current scope.
  bool has_weight(std::string_view name) const;
  /// A weight in the current scope, which must have this shape. A float weight is converted to
  /// `dtype`.
  Value weight(std::string_view name, const Extents& shape, DType dtype = f32) const;
  /// A weight with the shape and type that it has.
  Value weight(std::string_view name) const;
  /// A constant that holds a copy of a tensor.
  Value constant(const Tensor& tensor) const;
  /// Numbers for an operator's shape input.
  Value shape(const Shape& numbers) const;

  /// Adds an operator that has one output.
  Value call(const Operator& op, const std::vector<Value>& inputs,
             const Attributes& attributes = {}) const;
  /// The same for a built-in operator, by name.
  Value call(std::string_view builtin, const std::vector<Value>& inputs,
             const Attributes& attributes = {}) const;
  /// Adds an operator with any number of outputs.
  std::vector<Value> call_all(const Operator& op, const std::vector<Value>& inputs,
                              const Attributes& attributes = {}) const;

  /// Makes a value an output of the engine.
  void output(const std::string& name, const Value& value, const OutputOptions& options = {}) const;

  /// While it lives, `name.` goes before the names of weights, and new nodes belong to that layer.
  class [[nodiscard]] Scope {
   public:
    /// Enters the scope `name`, inside the current one.
    Scope(const Graph& graph, std::string_view name);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    std::shared_ptr<GraphData> state_;
    std::string outer_;
  };
  /// Enters a scope, which lasts as long as the result does.
  Scope scope(std::string_view name) const { return {*this, name}; }

 private:
  friend class Value;
  friend struct Internals;
  struct Shared {};
  Graph(Shared, std::shared_ptr<GraphData> data) : state_(std::move(data)) {}
  int id_of(const Value& value) const;

  std::shared_ptr<GraphData> state_;
};

/// As `f32[batch,384]`.
std::string to_string(const Value& value);
/// A line for each input, node and output.
std::string to_string(const Graph& graph);

}  // namespace opweld
