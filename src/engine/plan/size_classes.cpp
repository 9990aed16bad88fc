// The best tiles for a GEMM, and whether norms are fused into it, depend on its rows. So on a GPU a
// graph is also planned at some other numbers of rows. Each plan serves from its own down to the
// next plan's.
#include "engine/plan/size_classes.hpp"

#include <unordered_map>

#include "core/dim/dim_node.hpp"
#include "core/text.hpp"
#include "passes/formula_node.hpp"

namespace opweld {
namespace {

// The most useful first, since a large graph gets only some.
constexpr std::array<std::int64_t, 6> planned_rows{128, 8192, 512, 256, 1024, 64};
constexpr std::int64_t many_rows = 4096;
constexpr std::int64_t smallest_tile = std::int64_t{64} * 16;
// The plans besides the first may have this many nodes, and kinds of GEMM to tune, in all.
constexpr std::size_t most_nodes = 3000;
constexpr std::size_t most_kinds = 80;

struct GemmSurvey {
  Dim rows = 1;  ///< Those with which the most work is done.
  std::size_t kinds = 0;
  double widest = 0;  ///< The most columns or depth.
};

GemmSurvey survey_gemms(const GraphData& graph) {
  std::unordered_map<Dim, double> work;
  std::set<std::string> kinds;
  GemmSurvey survey;
  for (const GraphData::Node& node : graph.nodes) {
    if (!node.is("linear|quantized_linear|conv2d|quantized_conv2d")) continue;
    const Shape& weight = graph.values[node.input("weight")].operand.shape;
    Shape shape = graph.values[node.outputs[0]].operand.shape;
    kinds.insert(formatted("{} {}", shape, weight));
    shape.erase(node.is("conv2d|quantized_conv2d") ? shape.begin() + 1 : shape.end() - 1);
    const Dim rows = volume(shape);
    if (rows.is_constant()) continue;
    const double own = work[rows] += typical_volume(graph, shape) * typical_volume(graph, weight);
    const double columns = typical_volume(graph, {weight[0]});
    const double depth = typical_volume(graph, {weight.begin() + 1, weight.end()});
    survey.widest = std::max({survey.widest, columns, depth});
    if (own > work[survey.rows]) survey.rows = rows;
  }
  survey.kinds = kinds.size();
  return survey;
}

// The values of the symbols at which a graph can be tuned, from the smallest up.
class Ladder {
 public:
  Ladder(const GraphData& graph, const Dim& rows) : graph_(graph), rows_(rows) {
    // The batch comes first, and changes first.
    for (const auto& [name, value] : graph.typical.values()) {
      std::optional<Dim> found;
      for_each_symbol(rows, [&, &own = name](const Dim& symbol) {
        if (symbol_name(symbol) == own) found = symbol;
      });
      if (found) symbols_.push_back(*found);
    }
    for (const GraphData::Node& node : graph.nodes) {
      for (Constraint& rule : node.definition->signature(graph.request_of(node)).constraints)
        rules_.push_back(std::move(rule.holds));
    }
    climb(Direction::down);
    std::ranges::reverse(rungs_);
    rungs_.push_back(graph.typical);
    climb(Direction::up);
  }

  Dim count() const { return volume(symbols_); }

  // The highest with at most these rows, or else the lowest.
  const Bindings& at_most(std::int64_t rows) const {
    const auto above = std::ranges::find_if(
        rungs_, [&](const Bindings& rung) { return rows_.evaluate(rung) > rows; });
    return above == rungs_.begin() ? *above : above[-1];
  }

 private:
  enum class Direction { down, up };

  void climb(Direction direction) {
    Bindings at = graph_.typical;
    for (const Dim& symbol : symbols_) {
      while (direction == Direction::down || rows_.evaluate(at) < std::ranges::max(planned_rows)) {
        const std::int64_t value = symbol.evaluate(at);
        const std::int64_t next = direction == Direction::up ? 2 * value : value / 2;
        const std::int64_t allowed = std::clamp(
            next - next % symbol.divisor(), std::max(symbol.min(), symbol.divisor()), symbol.max());
        Bindings moved = at;
        moved.set(symbol_name(symbol), allowed);
        if (allowed == value || !is_valid(moved)) break;
        at = rungs_.emplace_back(std::move(moved));
      }
    }
  }

  bool is_valid(const Bindings& at) const try {
    return std::ranges::all_of(rules_, [&](const Condition& rule) { return rule.evaluate(at); });
  } catch (const Error&) {
    return false;
  }

  const GraphData& graph_;
  Dim rows_;
  Shape symbols_;
  std::vector<Condition> rules_;
  std::vector<Bindings> rungs_;
};

}  // namespace

std::vector<TunedClass> size_classes(const GraphData& graph, const Target& target) {
  std::vector<TunedClass> classes(1);
  classes[0].typical = graph.typical;
  // What a run learns from its data has one symbol, in one plan.
  if (!target.is_cuda() || !graph.size_holders.empty() ||
      std::ranges::any_of(graph.nodes, &GraphData::Node::starts_block))
    return classes;
  const GemmSurvey survey = survey_gemms(graph);
  if (survey.rows.is_constant() || graph.nodes.size() > most_nodes) return classes;
  const Ladder ladder(graph, survey.rows);
  const Dim count = ladder.count();
  const std::size_t more = std::min(most_nodes / graph.nodes.size(), most_kinds / survey.kinds);
  std::set<std::int64_t> counts{count.evaluate(graph.typical)};
  for (const std::int64_t rows : planned_rows) {
    // While the smallest tiles do not fill the GPU, the plan for twice the rows has those too.
    const bool is_needless =
        rows > many_rows
            ? survey.rows.evaluate(graph.typical) >= many_rows
            : rows < 1024 && 2 * rows * survey.widest <= smallest_tile * target.multiprocessors;
    const Bindings& at = ladder.at_most(rows);
    if (classes.size() <= more && !is_needless && counts.insert(count.evaluate(at)).second)
      classes.emplace_back().typical = at;
  }
  for (TunedClass& each : classes) {
    const auto own = counts.find(count.evaluate(each.typical));
    each.sizes = {count, own == counts.begin() ? 0 : *std::prev(own) + 1,
                  std::next(own) == counts.end() ? Dim::unbounded : *own};
  }
  // Kernels for many rows take the longest to compile, so they should start early.
  std::ranges::sort(classes.begin() + 1, classes.end(), std::greater(),
                    [](const TunedClass& each) { return each.sizes.least; });
  return classes;
}

}  // namespace opweld
