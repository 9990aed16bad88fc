#include "onnx/import/input_axes.hpp"

#include <cmath>
#include <numeric>

#include "core/dim/dim_node.hpp"
#include "onnx/import/stored_tensors.hpp"

namespace opweld::importing {
namespace {

using Ties = std::map<std::string, Dim>;

constexpr std::int64_t guessed_samples = 16000;

Dim with_ties(const Dim& extent, const Ties& ties) {
  if (ties.empty()) return extent;
  return substitute(extent, [&](const Dim& symbol) {
    const auto found = ties.find(std::string(symbol_name(symbol)));
    return found == ties.end() ? symbol : with_ties(found->second, ties);
  });
}

// The range that an input is given, or else that of another input's axis with the same name.
std::optional<std::array<std::int64_t, 3>> range_for(const std::vector<OnnxFile::Port>& inputs,
                                                     const OnnxFile::Port& input,
                                                     std::size_t position,
                                                     const ShapeRanges& ranges) {
  const auto own_range = [&](const OnnxFile::Port& port,
                             std::size_t axis) -> std::optional<std::array<std::int64_t, 3>> {
    const auto found = ranges.find(port.name);
    if (found == ranges.end()) return std::nullopt;
    return std::array{found->second.min[axis], found->second.opt[axis], found->second.max[axis]};
  };
  const OnnxFile::Text name = input.axes.value()[position].name;
  if (ranges.contains(input.name) || ranges.empty() || name.empty())
    return own_range(input, position);
  for (const OnnxFile::Port& other : inputs) {
    for (std::size_t axis = 0; axis < other.axes.value().size(); ++axis) {
      if ((*other.axes)[axis].name == name && own_range(other, axis)) return own_range(other, axis);
    }
  }
  return std::nullopt;
}

void check_range(OnnxFile::Port& input, const ShapeRanges& ranges) {
  if (input.type == 0) fail("it is not a tensor");
  const auto given = ranges.find(input.name);
  if (given == ranges.end()) {
    if (!input.axes)
      fail(
          "the file does not say how many axes it has; give it a shape with EngineOptions::shapes");
    return;
  }
  const auto& [min, opt, max] = given->second;
  if (!input.axes) input.axes.emplace(min.size());
  if (min.size() != input.axes->size() || opt.size() != min.size() || max.size() != min.size())
    fail("it has {} axes, but its range has {}", input.axes->size(), min);
  for (std::size_t i = 0; i < min.size(); ++i) {
    const std::int64_t fixed = (*input.axes)[i].extent;
    if (min[i] < 0 || min[i] > opt[i] || opt[i] > max[i] ||
        (fixed >= 0 && (min[i] != fixed || max[i] != fixed)))
      fail("axis {} cannot be {}:{}:{}{}", i, min[i], opt[i], max[i],
           fixed >= 0 ? formatted(", since the file fixes it at {}", fixed) : "");
  }
}

// The nearest come first, and 1 last, since it passes most rules only by being broadcast.
std::vector<std::int64_t> extents_to_try(std::int64_t guess, bool is_signal) {
  std::vector<std::int64_t> extents(4095);
  std::iota(extents.begin(), extents.end(), 2);
  std::ranges::stable_sort(extents, {}, [&](std::int64_t extent) {
    return std::abs(std::log(static_cast<double>(extent) / static_cast<double>(guess)));
  });
  extents.insert(extents.begin(), is_signal ? guessed_samples : guess);
  extents.insert(extents.end(), {1, 0});
  return extents;
}

bool holds_at(const Condition& condition, const Bindings& values) try {
  return condition.evaluate(values);
} catch (const Error&) {
  return false;
}

}  // namespace

InputAxes::InputAxes(std::vector<OnnxFile::Port> inputs, const ShapeRanges& ranges, bool ties_names)
    : inputs_(std::move(inputs)) {
  for (const auto& range : ranges) {
    if (std::ranges::count(inputs_, range.first, &OnnxFile::Port::name) == 0)
      fail("there is a range for {}, but the inputs are {}", range.first,
           join(inputs_, ", ", &OnnxFile::Port::name));
  }
  for (OnnxFile::Port& input : inputs_)
    about(formatted("the input {}", input.name), [&] { check_range(input, ranges); });
  for (const OnnxFile::Port& input : inputs_) {
    Shape shape;
    while (shape.size() < input.axes.value().size())
      shape.push_back(add_axis(input, shape.size(), ranges));
    shapes_.push_back(std::move(shape));
  }
  Shape symbols;
  for (const Free& each : free_) symbols.push_back(each.symbol);
  if (ties_names) tie_names(symbols, ties_);
}

Dim InputAxes::add_axis(const OnnxFile::Port& input, std::size_t position,
                        const ShapeRanges& ranges) {
  const std::size_t rank = input.axes.value().size();
  const OnnxFile::Port::Axis& axis = (*input.axes)[position];
  if (axis.extent >= 0) return axis.extent;
  std::string stem =
      axis.name.empty() ? formatted("{}_{}", input.name, position) : std::string(axis.name);
  std::ranges::replace_if(
      stem, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  std::string name = stem;
  if (positions_.contains(name)) name = formatted("{}_{}", stem, free_.size());
  while (positions_.contains(name)) name += "_";

  const bool has_floats = input.type == 1 || input.type == 10;
  const bool is_batch = (position == 0 && rank > 1) || stem.find("batch") != std::string::npos;
  const bool is_side = has_floats && rank == 4 && position >= 2 && (*input.axes)[2].extent < 0 &&
                       (*input.axes)[3].extent < 0;
  const auto range = range_for(inputs_, input, position, ranges);
  const auto [min, opt, max] = range.value_or(std::array<std::int64_t, 3>{0,
                                                                          is_batch  ? 1
                                                                          : is_side ? 224
                                                                                    : 128,
                                                                          Dim::unbounded});
  Dim symbol = Dim::symbol(name, min, max);
  if (symbol.is_constant()) return symbol;
  Free own{std::string(axis.name), symbol, opt, !range,
           has_floats && position + 1 == rank && rank < 4};
  const auto namesake = std::ranges::find(free_, own.label, &Free::label);
  if (own.is_guessed && !own.label.empty() && namesake != free_.end())
    own.typical = namesake->typical;
  positions_[name] = free_.size();
  free_.push_back(std::move(own));
  return symbol;
}

GraphData InputAxes::declare() {
  has_changed_ = false;
  const Graph graph;
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    std::vector<Axis> axes;
    for (const Dim& given : shapes_[i]) {
      const Dim extent = tied(given);
      const Free* own = find(extent);
      axes.push_back(own != nullptr ? Axis(std::string(symbol_name(extent)), extent.min(),
                                           own->typical, extent.max())
                                    : Axis(extent));
    }
    const std::string name(inputs_[i].name);
    graph.input(name, about("the input " + name, [&] { return dtype_from_onnx(inputs_[i].type); }),
                axes);
  }
  return state_of(graph);
}

const InputAxes::Free* InputAxes::find(const Dim& symbol) const {
  const auto found = positions_.find(symbol_name(symbol));
  return found == positions_.end() ? nullptr : &free_[found->second];
}

Dim InputAxes::tied(const Dim& extent) const {
  return has_changed_ || !symbol_name(extent).empty() ? with_ties(extent, ties_) : extent;
}

Dim InputAxes::filled(const Dim& extent) const {
  return substitute(extent, [&](const Dim& symbol) {
    const bool may_be_empty = find(symbol) != nullptr && symbol.min() == 0 && symbol.max() > 1;
    return may_be_empty ? Dim::symbol(std::string(symbol_name(symbol)), 1, symbol.max()) : symbol;
  });
}

std::optional<Dim> InputAxes::exact_quotient(const Dim& whole, const Dim& part) const {
  if (identical(part, 0)) return std::nullopt;
  const auto is_exact = [&](const Dim& quotient) { return identical(quotient * part, whole); };
  // A divisor of several terms does not cancel by itself, but the quotient is often a constant.
  if (const Dim ratio = whole.divisor() / part.divisor(); is_exact(ratio)) return ratio;
  // A symbol that may be 0 does not cancel. So the division is done on symbols that start at 1, and
  // the real symbols are then put back.
  const Dim quotient = substitute(filled(whole) / max(filled(part), 1), [&](const Dim& symbol) {
    return find(symbol) != nullptr ? find(symbol)->symbol : symbol;
  });
  return is_exact(quotient) ? std::optional(quotient) : std::nullopt;
}

// Makes two extents equal. Returns whether it could: both must be axes of inputs, or one an axis
// and the other a constant in its range.
bool InputAxes::tie(const Dim& a, const Dim& b, Ties& ties) const {
  Dim leader = with_ties(a, ties);
  Dim follower = with_ties(b, ties);
  if (identical(leader, follower)) return false;
  if (follower.is_constant() ||
      (find(leader) != nullptr && find(follower) != nullptr && find(follower) < find(leader)))
    std::swap(leader, follower);
  if (find(follower) == nullptr || !(leader.is_constant() || find(leader) != nullptr)) return false;
  // If only one of the two axes was given a range, the other takes its symbol.
  if (!leader.is_constant() && find(leader)->is_guessed && !find(follower)->is_guessed)
    std::swap(leader, follower);
  if (leader.min() > follower.max() || leader.max() < follower.min()) return false;
  ties[std::string(symbol_name(follower))] = leader;
  return true;
}

// Ties the first two axes of which `extent` has the one that is not 1.
bool InputAxes::tie_broadcast(const Dim& extent, Ties& ties) const {
  const DimNode* node = DimNode::of(extent);
  if (node == nullptr) return false;
  const Shape& parts = node->operands;
  if (node->kind == DimNode::Kind::select && find(parts[1]) != nullptr &&
      identical(parts[0], (parts[2] == 1).indicator()) && tie(parts[1], parts[2], ties))
    return true;
  return std::ranges::any_of(parts, [&](const Dim& part) { return tie_broadcast(part, ties); });
}

void InputAxes::tie_names(const Shape& numbers, Ties& ties) const {
  std::map<std::string, Dim> firsts;
  const auto visit = [&](const Dim& symbol) {
    const Free* own = find(symbol);
    if (own != nullptr && !own->label.empty())
      tie(firsts.emplace(own->label, symbol).first->second, symbol, ties);
  };
  for (const Dim& number : numbers) for_each_symbol(number, visit);
}

void InputAxes::require_equal(const Dim& a, const Dim& b) {
  if (identical(tied(a), tied(b))) return;
  if (tie(a, b, ties_)) {
    has_changed_ = true;
    return;
  }
  tie_to_simplify({a, b}, [](const Shape& both) { return identical(both[0], both[1]); });
}

void InputAxes::tie_to_simplify(const Shape& numbers,
                                const std::function<bool(const Shape&)>& is_simple) {
  Ties ties = ties_;
  const auto current = [&] {
    Shape all;
    for (const Dim& number : numbers) all.push_back(with_ties(number, ties));
    return all;
  };
  const auto has_tied = [&](const Dim& number) { return tie_broadcast(number, ties); };
  for (Shape all = current(); !is_simple(all) && std::ranges::any_of(all, has_tied);)
    all = current();
  if (!is_simple(current())) tie_names(current(), ties);
  if (ties.size() == ties_.size() || !is_simple(current())) return;
  ties_ = std::move(ties);
  throw Retied();
}

void InputAxes::settle_typical(GraphData& graph) const {
  if (std::ranges::none_of(free_, &Free::is_guessed)) return;
  const std::vector<bool> is_in_block = nodes_in_blocks(graph);
  std::vector<Condition> rules;
  const auto all_hold = [&] {
    return std::all_of(rules.rbegin(), rules.rend(),
                       [&](const Condition& rule) { return holds_at(rule, graph.typical); });
  };
  // The axes of later inputs are moved first, since they tend to follow from the earlier ones.
  const auto move_an_axis = [&](const Dim& rule) {
    for (auto own = free_.rbegin(); own != free_.rend(); ++own) {
      const std::string_view name = symbol_name(own->symbol);
      if (!own->is_guessed || !mentions(rule, name)) continue;
      const std::int64_t guess = graph.typical.find(name).value_or(1);
      for (const std::int64_t extent :
           extents_to_try(std::max<std::int64_t>(guess, 1), own->is_signal)) {
        graph.typical.set(name, extent);
        if (all_hold()) return true;
      }
      graph.typical.set(name, guess);
    }
    return false;
  };
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    const GraphData::Node& node = graph.nodes[i];
    if (is_in_block[i]) continue;
    for (const Constraint& rule : node.definition->signature(graph.request_of(node)).constraints) {
      if (!graph.holders_of_sizes({rule.holds.indicator()}).empty()) continue;
      rules.push_back(rule.holds);
      if (!holds_at(rule.holds, graph.typical) && !move_an_axis(rule.holds.indicator()))
        fail(
            "no shapes to tune for were found that {} takes ({}); give the inputs' shapes with "
            "EngineOptions::shapes",
            node.name, rule.violation(nullptr));
    }
  }
}

}  // namespace opweld::importing
