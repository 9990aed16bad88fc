// A graph as its author made it, as plain data.
#pragma once

#include "graph/graph_data.hpp"

namespace opweld {

struct SavedGraph {
  /// Where a constant's elements are kept, densely.
  struct Home {
    DType dtype = f32;
    std::int64_t offset = 0;
    static auto fields(auto& h) { return std::tie(h.dtype, h.offset); }
  };

  /// One that nothing uses is left empty.
  struct Value {
    std::string name;
    Operand operand;
    std::optional<Home> home;
    static auto fields(auto& v) { return std::tie(v.name, v.operand, v.home); }
  };

  struct Node {
    std::string name;
    OperatorId op;
    std::vector<int> inputs;
    std::vector<NamedAttribute> attributes;
    std::vector<int> outputs;
    static auto fields(auto& n) {
      return std::tie(n.name, n.op, n.inputs, n.attributes, n.outputs);
    }
  };

  struct Port : GraphData::Port {
    static auto fields(auto& p) {
      return std::tie(p.name, p.value, p.options.also, p.options.fill);
    }
  };

  struct Symbol {
    std::string name;
    std::int64_t typical = 0;
    static auto fields(auto& s) { return std::tie(s.name, s.typical); }
  };

  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Symbol> symbols;
  WeightTable weight_table;

  static auto fields(auto& g) {
    return std::tie(g.values, g.nodes, g.inputs, g.outputs, g.symbols, g.weight_table);
  }
};

/// The values that are weights or other constants, if a node or an output reads them.
std::vector<int> constants_read(const GraphData& graph);

/// The bytes of a SavedGraph. `homes` has one for each constant that is read.
std::string save_graph(const GraphData& graph, const std::map<int, SavedGraph::Home>& homes);

/// Of all that a graph computes with, but its constants' elements.
std::string digest_of_graph(const GraphData& graph);

/// Resolves each node again. `operators` must hold those that are not opweld's own, and `weights`
/// is what the homes are in. Throws if the graph is damaged.
GraphData restore_graph(const SavedGraph& saved, const std::vector<DefinitionPointer>& operators,
                        const Buffer& weights);

}  // namespace opweld
