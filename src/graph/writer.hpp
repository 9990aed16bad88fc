// Where the nodes of expressions go: at a graph's end, or before a node that a rule replaces.
#pragma once

#include <unordered_map>

#include "graph/editor.hpp"
#include "graph/expr.hpp"

namespace opweld {

/// A small result that follows from constants becomes a constant at once.
class Writer {
 public:
  explicit Writer(GraphData& graph) : graph_(graph) {}
  /// The nodes belong to the layer of `place`.
  Writer(Editor& editor, const GraphData::Node& place)
      : layer(place.layer), graph_(editor.graph()), editor_(&editor), place_(&place) {}
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  virtual ~Writer() = default;

  std::string layer;

  GraphData& graph() const { return graph_; }
  Expr operator[](int id) { return {*this, id}; }

  std::vector<Expr> call_all(const DefinitionPointer& definition, const std::vector<Expr>& inputs,
                             const Attributes& attributes = {});
  std::vector<Expr> call_all(std::string_view builtin, const std::vector<Expr>& inputs,
                             const Attributes& attributes = {});
  Expr call(std::string_view builtin, const std::vector<Expr>& inputs,
            const Attributes& attributes = {}) {
    return call_all(builtin, inputs, attributes)[0];
  }

  /// It shares the tensor's memory.
  Expr constant(const Tensor& tensor, const std::string& name = "a constant");
  /// For a shape input, or as a vector of i64.
  Expr shape(const Shape& numbers);
  /// A scalar.
  Expr number(const Dim& value, DType dtype = i64);
  Expr zeros(const Shape& extents, DType dtype) { return number(0, dtype).broadcast(extents); }
  /// 0 up to `count - 1`, as i64.
  Expr arange(const Dim& count) { return call("arange", {shape({0, count})}); }

  /// The extent to which two broadcast. It is one of them wherever that can be told, so that
  /// shapes stay simple; `broadcast` then checks that the other fits.
  Dim broadcast_extent(const Dim& a, const Dim& b);
  /// Each with the common extent on every axis but those where it has the constant 1. The last
  /// `kept` axes take no part.
  std::vector<Expr> aligned(std::vector<Expr> values, int kept = 0);

  /// For a rule: has all that reads the place's output read `result`, and says that it fired.
  Outcome replace_with(const Expr& result);

 protected:
  /// The value through which a new node reads one.
  virtual int reachable(int value) { return value; }

 private:
  std::optional<std::vector<Tensor>> folded(const GraphData::Node& node) const;

  GraphData& graph_;
  Editor* editor_ = nullptr;
  const GraphData::Node* place_ = nullptr;
  std::unordered_map<Dim, Dim> broadcast_extents_;
};

}  // namespace opweld
