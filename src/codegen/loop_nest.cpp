#include "codegen/loop_nest.hpp"

#include <numeric>

#include "codegen/indices.hpp"
#include "codegen/iteration.hpp"
#include "core/dim/dim_node.hpp"
#include "core/layout.hpp"

namespace opweld {
namespace {

using Distances = std::vector<double>;

// A row of several loops and at most this many elements is a window, which one thread walks.
constexpr std::int64_t max_window = 64;
// If a row's runs in memory are longer than one vector, neighbouring threads should share a run.
constexpr std::int64_t max_short_run = 8;

// How far apart in memory two neighbours along each loop are; 0 where the index does not move.
Distances distances_in(const Operand& tensor, const Shape& index, std::size_t loops,
                       const TypicalValue& typical) {
  const Dim offset = offset_at(index, tensor.strides);
  const auto magnitude = [&](const Dim& stride) {
    return std::abs(static_cast<double>(typical(stride)));
  };
  Distances distances(loops);
  for (std::size_t loop = 0; loop < loops; ++loop) {
    if (const std::optional<Dim> stride = stride_along(offset, loop)) {
      distances[loop] = magnitude(*stride);
      continue;
    }
    for (std::size_t axis = 0; axis < index.size(); ++axis) {
      const double distance = uses_axis(index[axis], loop) ? magnitude(tensor.strides[axis]) : 0;
      if (distance > 0 && (distances[loop] == 0 || distance < distances[loop]))
        distances[loop] = distance;
    }
  }
  return distances;
}

// The distances in the largest input, since reading that one out of order costs the most.
Distances lead_distances(const Formula& formula, const FormulaOperands& tensors,
                         const TypicalValue& typical) {
  const Instruction* lead = nullptr;
  double largest = -1;
  for (const Instruction& step : formula.instructions) {
    if (step.opcode != Opcode::load) continue;
    double size = 1;
    for (const Dim& extent : tensors.inputs[step.integer].shape)
      size *= static_cast<double>(typical(extent));
    if (size > largest) lead = &step;
    largest = std::max(largest, size);
  }
  const std::size_t loops = formula.loops->extents.size();
  return lead == nullptr ? Distances(loops)
                         : distances_in(tensors.inputs[lead->integer], lead->index, loops, typical);
}

std::vector<int> longest_first(const Distances& distances) {
  std::vector<int> order(distances.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int a, int b) { return distances[a] > distances[b]; });
  return order;
}

// The order of an output's axes that follows the lead input; row-major if that lacks one of them.
std::vector<int> following_order(const Destination& to, const Distances& lead) {
  Distances distances(to.index.size(), HUGE_VAL);
  for (std::size_t axis = 0; axis < to.index.size(); ++axis) {
    for (std::size_t loop = 0; loop < lead.size(); ++loop) {
      if (uses_axis(to.index[axis], loop)) distances[axis] = std::min(distances[axis], lead[loop]);
    }
  }
  if (std::ranges::count(distances, 0) > 0) std::ranges::fill(distances, 0);
  // An axis of one element stays beside the next, so that a row-major tensor has the usual strides.
  for (std::size_t axis = distances.size(); axis-- > 0;) {
    if (distances[axis] == HUGE_VAL)
      distances[axis] = axis + 1 < distances.size() ? distances[axis + 1] : 0;
  }
  return longest_first(distances);
}

// Such a formula gets a kernel that transposes tiles, so any order of its outputs is fast.
bool has_fixed_strides(const Formula& formula, const FormulaOperands& tensors) {
  return affine_iteration(with_offsets(formula, tensors), tensors).has_value();
}

bool has_same_innermost(const Shape& shape, const Shape& a, const Shape& b) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis].max() > 1 && identical(a[axis], 1)) return identical(b[axis], 1);
  }
  return true;
}

// A loop, and a constant that both divides its extent and divides its index somewhere in `dim`.
std::optional<std::pair<std::size_t, std::int64_t>> find_division(const Dim& dim,
                                                                  const Shape& extents) {
  const DimNode* node = DimNode::of(dim);
  if (node == nullptr) return std::nullopt;
  if (node->kind == DimNode::Kind::floor_div && node->operands[1].is_constant()) {
    const Expansion dividend(node->operands[0]);
    const std::int64_t divisor = node->operands[1].value();
    for (std::size_t i = 0; i < dividend.parts.size(); ++i) {
      const std::optional<std::size_t> loop = axis_number(dividend.parts[i]);
      if (!loop || !dividend.factors[i].is_constant()) continue;
      const std::int64_t period = divisor / std::gcd(divisor, dividend.factors[i].value());
      if (period > 1 && extents[*loop].max() > period && identical(extents[*loop] % period, 0)) {
        return std::pair(*loop, period);
      }
    }
  }
  for (const Dim& part : node->operands) {
    if (const auto found = find_division(part, extents)) return found;
  }
  return std::nullopt;
}

// The inner part of a split loop goes last.
void split_divided_loops(Formula& formula) {
  while (formula.loops->extents.size() < max_rank) {
    std::optional<std::pair<std::size_t, std::int64_t>> found;
    for_each_index(formula, [&](const Dim& dim) {
      if (!found) found = find_division(dim, formula.loops->extents);
    });
    if (!found) break;
    const auto [loop, period] = *found;
    Loops loops = *formula.loops;
    if (loops.reduces(loop)) loops.reduced.push_back(static_cast<int>(loops.extents.size()));
    loops.extents[loop] = loops.extents[loop] / period;
    loops.extents.emplace_back(period);
    Shape index = axis_symbols(loops.extents);
    index[loop] = index[loop] * period + index.back();
    formula = on_loops(formula, loops.extents, loops.reduced, index);
  }
}

// Whether every index depends on two loops only through `outer * extent of inner + inner`.
bool act_as_one(const Formula& formula, std::size_t outer, std::size_t inner) {
  const Shape& extents = formula.loops->extents;
  Shape index = axis_symbols(extents);
  index[inner] = index[outer] * extents[inner] + index[inner];
  index[outer] = 0;
  bool is_same = true;
  for_each_index(
      formula, [&](const Dim& dim) { is_same = is_same && identical(at_index(dim, index), dim); });
  return is_same;
}

}  // namespace

FormulaOperands FormulaOperands::of(const Tactic& tactic) {
  const std::span<const Operand> all = state_of(tactic).result.operands;
  const std::size_t inputs = state_of(tactic).request.inputs.size();
  return {all.first(inputs), all.subspan(inputs)};
}

TypicalValue typical_values(const Tactic& tactic) {
  return [&tactic](const Dim& dim) {
    return tactic.typical(
        substitute(dim, [](const Dim& symbol) { return varies(symbol) ? 0 : symbol; }));
  };
}

void arrange_operands(Tactic& tactic, const Formula& given) {
  TacticState& state = state_of(tactic);
  const std::size_t inputs = state.request.inputs.size();
  const bool is_in_place = std::ranges::any_of(state.schema.outputs, &OutputSchema::in_place);
  if (is_in_place) fail("a formula cannot change an input in place");
  for (std::size_t i = 0; i < state.result.operands.size(); ++i)
    accept_strides(state, i, Strides::any);
  const std::vector<Operand>& destinations = state.request.destinations;
  // A pack carries kernels for any strides, but only for formulas that have no loops.
  if (!given.loops && !destinations.empty() && std::ranges::all_of(destinations, &Operand::present))
    return;

  const Formula formula = with_loops(given, shapes_of(state.request.inputs));
  const FormulaOperands tensors = FormulaOperands::of(tactic);
  const Distances lead = lead_distances(formula, tensors, typical_values(tactic));
  for (std::size_t i = 0; i < tensors.outputs.size(); ++i) {
    Operand& output = state.result.operands[inputs + i];
    const Destination& to = formula.loops->destinations[i];
    const Shape following = ordered_strides(output.shape, following_order(to, lead));
    const bool is_given = i < destinations.size() && destinations[i].present;
    const bool is_small = formula.reduces() && !uses_any_axis(to.index, formula.loops->reduced);
    if (is_given && (is_small || has_same_innermost(output.shape, following, output.strides) ||
                     has_fixed_strides(formula, tensors))) {
      continue;
    }
    if (!same_strides(output.shape, output.strides, following)) output.address = 0;
    output.strides = following;
  }
}

Formula with_offsets(Formula formula, const FormulaOperands& tensors) {
  for (Instruction& step : formula.instructions) {
    if (step.opcode == Opcode::load)
      step.index = {offset_at(step.index, tensors.inputs[step.integer].strides)};
  }
  for (std::size_t i = 0; i < formula.results.size(); ++i) {
    Shape& index = formula.loops->destinations[i].index;
    index = {offset_at(index, tensors.outputs[i].strides)};
  }
  split_divided_loops(formula);
  return formula;
}

LoopNest::LoopNest(const Formula& source, const FormulaOperands& tensors,
                   const TypicalValue& typical)
    : formula(with_offsets(source, tensors)) {
  const Loops loops = *formula.loops;
  // The offsets are now the indices of tensors of one axis.
  std::vector<Operand> flat;
  for (const Operand& input : tensors.inputs)
    flat.push_back({.shape = input.shape, .strides = {1}});
  Distances lead = lead_distances(formula, {flat, {}}, typical);
  if (loops.extents.size() == source.loops->extents.size())
    lead = lead_distances(source, tensors, typical);
  Distances distances =
      distances_in({.strides = {1}}, {offset_of_result(0)}, loops.extents.size(), typical);
  // A map follows its output. A reduction follows its input, on the loops that the input has.
  bool lead_has_all = true;
  for (std::size_t loop = 0; loop < lead.size(); ++loop)
    lead_has_all &= lead[loop] > 0 || identical(loops.extents[loop], 1);
  if (lead_has_all && !loops.reduced.empty()) distances = lead;
  for (const int loop : loops.reduced) distances[loop] = lead[loop] > 0 ? lead[loop] : HUGE_VAL;
  std::vector<int> order = longest_first(distances);
  std::erase_if(order, [&](int loop) { return identical(loops.extents[loop], 1); });
  std::stable_partition(order.begin(), order.end(), [&](int loop) { return !loops.reduces(loop); });

  // Each run of loops that act as one is known by its last, whose index takes the whole range.
  Shape extents;
  std::vector<int> lasts;
  for (const int loop : order) {
    const bool continues = !lasts.empty() && loops.reduces(loop) == loops.reduces(lasts.back()) &&
                           act_as_one(formula, lasts.back(), loop);
    if (!continues) {
      extents.emplace_back(1);
      lasts.emplace_back();
      kept += loops.reduces(loop) ? 0 : 1;
    }
    extents.back() = extents.back() * loops.extents[loop];
    lasts.back() = loop;
  }
  Shape index(loops.extents.size());
  for (std::size_t i = 0; i < lasts.size(); ++i) index[lasts[i]] = axis_symbol(i, extents[i]);
  std::vector<int> reduced(extents.size() - kept);
  std::iota(reduced.begin(), reduced.end(), kept);
  formula = on_loops(formula, extents, reduced, index);

  if (reduced.empty()) return;
  const double between_rows =
      kept > 0 && lead[lasts[kept - 1]] > 0 ? lead[lasts[kept - 1]] : HUGE_VAL;
  const bool is_window = kept > 0 && reduced.size() > 1 && row_size().max() <= max_window;
  runs_across_rows = is_window || between_rows < distances[lasts.back()];
  const bool has_short_runs = reduced.size() > 1 && extents.back().max() <= max_short_run;
  has_interleaved_rows =
      runs_across_rows || (has_short_runs && between_rows < distances[lasts.end()[-2]]);
}

Dim LoopNest::rows() const { return volume(Shape(extents().begin(), extents().begin() + kept)); }

Dim LoopNest::row_size() const { return volume(Shape(extents().begin() + kept, extents().end())); }

bool LoopNest::is_stored_per_row(std::size_t result) const {
  return !uses_any_axis({offset_of_result(result)}, formula.loops->reduced);
}

std::vector<std::vector<int>> LoopNest::passes() const {
  std::vector<std::vector<int>> groups;
  std::vector<std::size_t> passes_before;
  for (const Instruction& step : formula.instructions) {
    std::size_t count = 0;
    for (const int operand : step.operands) count = std::max(count, passes_before[operand]);
    if (is_reduction(step.opcode)) {
      groups.resize(std::max(groups.size(), count + 1));
      groups[count++].push_back(static_cast<int>(passes_before.size()));
    }
    passes_before.push_back(count);
  }
  return groups;
}

}  // namespace opweld
