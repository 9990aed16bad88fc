// Rewriting a graph in place.
#pragma once

#include <list>

#include "graph/pattern.hpp"
#include "graph/uses.hpp"

namespace opweld {

/// It holds a graph's nodes while it lives, and then gives them back. A node never moves in memory,
/// the nodes stay in an order in which they can run, and one that nothing reads is dropped at once.
class Editor : public Uses {
 public:
  using Node = GraphData::Node;

  explicit Editor(GraphData& graph, Target target = {});
  Editor(const Editor&) = delete;
  Editor& operator=(const Editor&) = delete;
  ~Editor();

  GraphData& graph() const { return graph_; }
  const Target& target() const { return target_; }
  const GraphData::Value& value(int id) const { return graph_.values.at(id); }
  const Operand& operand(int id) const { return value(id).operand; }

  /// Whether `first` is sure to run before `second`. A null `first` is the graph's start, and a
  /// null `second` its end.
  bool precedes(const Node* first, const Node* second) const;

  /// Adds a node just before `place`. If it has outputs already, it takes them from their source.
  Node& insert(const Node& place, Node node);
  /// Adds a built-in operator just before `place`, in that node's layer, and returns its first
  /// output.
  int add(const Node& place, std::string_view builtin, std::vector<int> inputs,
          const Attributes& attributes = {});
  /// Puts `fresh` where `old` is, with `old`'s outputs.
  Node& replace(Node& old, Node fresh);
  /// Has everything that reads `old` read `fresh` instead.
  void replace_value(int old, int fresh);

  /// Merges equal constants, and equal nodes (common subexpression elimination).
  void share_equal_values();

  /// Tries each rule on each node, earliest first, until none fires.
  void apply(std::span<const Rule> rules);

 private:
  struct Held : Node {
    std::int64_t rank = 0;  ///< A new node shares that of its place.
    std::int64_t serial = 0;
    bool is_dead = false;
    std::list<Held>::iterator place;
  };
  struct Earlier {
    bool operator()(const Held* a, const Held* b) const {
      return std::tie(a->rank, a->serial) < std::tie(b->rank, b->serial);
    }
  };

  Held& hold(std::list<Held>::iterator place, Node node, std::int64_t rank);
  void drop_if_unread(std::vector<int> values);
  void revisit(Node* node);
  bool try_rule(const Rule& rule, Node& node);

  Target target_;
  std::list<Held> nodes_;
  std::int64_t next_serial_ = 0;
  std::set<Held*, Earlier> waiting_;
};

/// Removes the nodes that no output depends on.
void prune(GraphData& graph);

/// Throws an InternalError unless each value is made once, before it is read, with the type and
/// shape that its node gives.
void verify_graph(const GraphData& graph);

}  // namespace opweld
