// Rewrite rules: a name, the nodes to look for, and what to do with them.
#pragma once

#include "graph/graph_data.hpp"

namespace opweld {

class Editor;

namespace pattern {

/// A value, and what must make it.
struct Term {
  struct Input;
  using Inputs = std::vector<Input>;
  enum class Need { nothing, one_reader, constant, omitted };

  std::string name;                                   ///< By which a Match gives it.
  std::function<bool(const GraphData::Node&)> takes;  ///< Empty for a value from anywhere.
  Inputs inputs;                                      ///< By the operator's names for them.
  Need need = Need::nothing;
  bool commutes = false;

  Term as(std::string new_name) const;
};

struct Term::Input {
  std::string role;
  Term term;
};

Term any(std::string name);
Term constant(std::string name);
/// An optional input that was not given.
Term omitted();
/// The result of one of these built-in operators, as in `op("layer_norm|rms_norm", {{"x", ...}})`.
Term op(std::string_view names, Term::Inputs inputs = {});
/// The result of any node that passes a test.
Term node(std::function<bool(const GraphData::Node&)> test);
/// The result of `add`, with its operands in either order.
Term sum(Term a, Term b);
/// The same for `multiply`.
Term product(Term a, Term b);
/// The same value, which nothing but the node above it may read.
Term once(Term term);

}  // namespace pattern

/// What a pattern found.
struct Match {
  Editor& editor;
  GraphData::Node& root;
  std::map<std::string, int, std::less<>> values;

  int operator[](std::string_view name) const { return values.find(name)->second; }
  /// The source of a named value.
  GraphData::Node& node(std::string_view name) const;
};

struct Outcome {
  bool has_fired = false;
  std::string reason;  ///< Why it has not.
};

inline Outcome fired() { return {true}; }
inline Outcome declined(std::string reason) { return {false, std::move(reason)}; }

struct Rule {
  std::string name;
  pattern::Term root;
  /// A rule's rewrite, which changes the graph only if the rule fires.
  std::function<Outcome(const Match&)> rewrite;

  /// Nothing if the nodes are not the pattern's. If they are, but a Need is not met, it declines.
  std::optional<Outcome> try_on(Editor& editor, GraphData::Node& node) const;
};

/// What the passes did to a graph, for `opweld inspect`.
struct Trace {
  struct Event {
    std::string rule;
    std::string node;
    Outcome outcome;
  };
  struct Pass {
    std::string name;
    std::vector<Event> events;
    std::string graph;  ///< After it.
  };

  std::vector<Pass> passes;

  /// A rule is tried on a node again when its neighbours change. Only the last refusal is kept.
  void add(const std::string& rule, const std::string& node, const Outcome& outcome);
};

}  // namespace opweld
