// A node as a formula on graph values: the form in which passes join nodes.
#pragma once

#include "builtins/fused.hpp"
#include "graph/editor.hpp"

namespace opweld {

struct FormulaNode {
  FusedFormula fused;  ///< It has loops.
  std::vector<int> inputs;
  std::vector<int> outputs;

  /// Nothing unless the node is a formula that has no faster body of its own on the target.
  static std::optional<FormulaNode> of(const Editor& editor, const GraphData::Node& node);

  const Formula& formula() const { return fused.formula; }
  const Loops& loops() const { return *fused.formula.loops; }
  bool is_map() const { return loops().reduced.empty() && !formula().reduces(); }
  /// Whether it is a map whose loops are those of each of its results.
  bool can_be_substituted() const;
  /// The same formula for any shapes, if it only maps elements of broadcast inputs.
  std::optional<Formula> as_pointwise(const GraphData& graph) const;
  /// Its loads of a value.
  std::vector<const Instruction*> loads_of(int value) const;

  /// An `opweld::fused` with the name, layer and operators of `model`.
  GraphData::Node to_node(const GraphData::Node& model) const;
};

/// The operators that a formula node stands for, as `opweld::silu+opweld::multiply`.
std::string operators_in(const GraphData::Node& node);

/// Why one kernel cannot hold it; empty if one can.
std::string excess_of(const FormulaNode& node);

/// The elements of a shape at the extents that are tuned for, and at least 1.
double typical_volume(const GraphData& graph, const Shape& shape);

/// The consumer, with the producer's formula in place of each load of its results.
FormulaNode substituted(const GraphData& graph, const FormulaNode& producer,
                        const FormulaNode& consumer);

/// One formula that runs both on the same loops, and stores the producer's outputs in `kept` too.
/// Nothing unless the consumer then reads each element where the producer makes it, or in the same
/// row.
std::optional<FormulaNode> merged(const GraphData& graph, const FormulaNode& producer,
                                  const FormulaNode& consumer, const std::vector<int>& kept);

/// A node of an operator that suits any shapes as an `opweld::fused`, which needs no pack. Its
/// attributes become constants.
FusedFormula fused_form(const GraphData& graph, const GraphData::Node& node);

/// Whether `fused_form` takes a node.
bool is_fusible(const Schema& schema);

}  // namespace opweld
