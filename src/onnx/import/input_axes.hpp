// The axes of a model's inputs: their ranges, and which of them are equal.
//
// A name in the file makes no two axes equal. Each gets a symbol of its own, until the importer
// finds that the graph ties it to another. The model is then imported again with one symbol for
// both.
#pragma once

#include "graph/graph_data.hpp"
#include "onnx/file.hpp"

namespace opweld::importing {

/// Thrown when a new tie makes it useless to go on.
struct Retied : std::exception {};

class InputAxes {
 public:
  /// With `ties_names`, axes that have one name are equal from the start.
  InputAxes(std::vector<OnnxFile::Port> inputs, const ShapeRanges& ranges, bool ties_names);

  /// A graph that has only the inputs, with the ties found so far.
  GraphData declare();
  /// Whether a tie was found since then.
  bool has_changed() const { return has_changed_; }

  /// With each symbol replaced by what it is tied to.
  Dim tied(const Dim& extent) const;
  /// With each input's extent taken to be at least 1.
  Dim filled(const Dim& extent) const;
  /// `whole / part`, if that leaves no remainder at any of the inputs' extents.
  std::optional<Dim> exact_quotient(const Dim& whole, const Dim& part) const;

  /// For extents that must be equal for the graph to run.
  void require_equal(const Dim& a, const Dim& b);

  /// For numbers that a reshape relies on, but that do not simplify: the axes in them that were
  /// broadcast together, or else that have one name, are tied if that makes `is_simple` hold.
  void tie_to_simplify(const Shape& numbers, const std::function<bool(const Shape&)>& is_simple);

  /// Moves the extents that were guessed for tuning to ones that the graph takes.
  void settle_typical(GraphData& graph) const;

 private:
  struct Free {
    std::string label;  ///< Its name in the file.
    Dim symbol;         ///< A constant if its range is one.
    std::int64_t typical = 1;
    bool is_guessed = true;
    bool is_signal = false;  ///< The last axis of floats that may be audio.
  };

  Dim add_axis(const OnnxFile::Port& input, std::size_t position, const ShapeRanges& ranges);
  const Free* find(const Dim& symbol) const;
  bool tie(const Dim& a, const Dim& b, std::map<std::string, Dim>& ties) const;
  bool tie_broadcast(const Dim& extent, std::map<std::string, Dim>& ties) const;
  void tie_names(const Shape& numbers, std::map<std::string, Dim>& ties) const;

  std::vector<OnnxFile::Port> inputs_;
  std::vector<Shape> shapes_;
  std::vector<Free> free_;
  std::map<std::string, std::size_t, std::less<>>
      positions_;                    ///< In `free_`, by the symbol's name.
  std::map<std::string, Dim> ties_;  ///< To an earlier symbol, or a constant.
  bool has_changed_ = false;
};

}  // namespace opweld::importing
