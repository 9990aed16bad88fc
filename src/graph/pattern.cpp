#include "graph/pattern.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "graph/editor.hpp"

namespace opweld {
namespace {

using pattern::Term;

// One way in which a pattern's nodes lie in the graph.
struct Binding {
  std::map<std::string, int, std::less<>> values;
  std::string unmet;
};

std::string unmet_need(const Editor& editor, const Term& term, int value, const std::string& role) {
  if (term.need == Term::Need::one_reader && editor.of(value).size() > 1) {
    return formatted("{} is read elsewhere too", editor.value(value).name);
  }
  if (term.need == Term::Need::constant && !editor.value(value).is_constant())
    return formatted("{} is not a constant", role);
  return term.need == Term::Need::omitted && value >= 0 ? formatted("there is a {} already", role)
                                                        : "";
}

Term commuting(std::string_view builtin, Term a, Term b) {
  Term term = pattern::op(builtin, {{"a", std::move(a)}, {"b", std::move(b)}});
  term.commutes = true;
  return term;
}

std::vector<Binding> bind_inputs(const Editor& editor, const Term& term,
                                 const GraphData::Node& node, const Binding& start);

std::vector<Binding> bind_value(const Editor& editor, const Term& term, int value,
                                const std::string& role, Binding binding) {
  const GraphData::Node* source = editor.source(value);
  if (term.takes && (source == nullptr || !term.takes(*source))) return {};
  if (value < 0 && term.need != Term::Need::omitted) return {};
  if (!term.name.empty()) binding.values[term.name] = value;
  if (binding.unmet.empty()) binding.unmet = unmet_need(editor, term, value, role);
  return term.takes ? bind_inputs(editor, term, *source, binding) : std::vector{binding};
}

std::vector<Binding> bind_inputs(const Editor& editor, const Term& term,
                                 const GraphData::Node& node, const Binding& start) {
  std::vector<Binding> all;
  for (std::size_t turn = 0; turn < (term.commutes ? 2 : 1); ++turn) {
    std::vector<Binding> bindings{start};
    for (std::size_t i = 0; i < term.inputs.size(); ++i) {
      const std::string& role = term.inputs[i ^ turn].role;
      for (const Binding& earlier : std::exchange(bindings, {})) {
        std::ranges::move(bind_value(editor, term.inputs[i].term, node.input(role), role, earlier),
                          std::back_inserter(bindings));
      }
    }
    std::ranges::move(bindings, std::back_inserter(all));
  }
  return all;
}

}  // namespace

namespace pattern {

Term Term::as(std::string new_name) const {
  Term named = *this;
  named.name = std::move(new_name);
  return named;
}

Term any(std::string name) { return {std::move(name)}; }

Term constant(std::string name) { return {.name = std::move(name), .need = Term::Need::constant}; }

Term omitted() { return {.need = Term::Need::omitted}; }

Term op(std::string_view names, Term::Inputs inputs) {
  const auto is_listed = [listed = split(names, '|')](const GraphData::Node& node) {
    return std::ranges::any_of(listed, [&](const std::string& name) { return node.is(name); });
  };
  return {.takes = is_listed, .inputs = std::move(inputs)};
}

Term node(std::function<bool(const GraphData::Node&)> test) { return {.takes = std::move(test)}; }

Term sum(Term a, Term b) { return commuting("add", std::move(a), std::move(b)); }
Term product(Term a, Term b) { return commuting("multiply", std::move(a), std::move(b)); }

Term once(Term term) {
  term.need = Term::Need::one_reader;
  return term;
}

}  // namespace pattern

GraphData::Node& Match::node(std::string_view name) const { return *editor.source((*this)[name]); }

std::optional<Outcome> Rule::try_on(Editor& editor, GraphData::Node& node) const {
  if (!root.takes(node)) return std::nullopt;
  std::optional<Outcome> outcome;
  for (Binding& binding : bind_inputs(editor, root, node, {})) {
    Outcome own = binding.unmet.empty() ? rewrite({editor, node, std::move(binding.values)})
                                        : declined(binding.unmet);
    if (own.has_fired) return own;
    if (!own.reason.empty()) outcome = std::move(own);
  }
  return outcome;
}

void Trace::add(const std::string& rule, const std::string& node, const Outcome& outcome) {
  std::vector<Event>& events = passes.back().events;
  std::erase_if(events, [&](const Event& event) {
    return !event.outcome.has_fired && event.rule == rule && event.node == node;
  });
  events.push_back({rule, node, outcome});
}

}  // namespace opweld
