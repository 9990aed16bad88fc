#include "onnx/import/operators/operators.hpp"

namespace opweld::importing {
namespace {

constexpr std::int64_t max_unrolled_iterations = 4096;

Exprs tensors_in(const Results& items, std::size_t first = 0, std::size_t end = SIZE_MAX) {
  Exprs tensors;
  for (std::size_t i = first; i < std::min(end, items.size()); ++i) {
    if (!items[i].tensor)
      fail(
          "its graph gives a sequence or an optional, so its condition and count must be "
          "constants");
    tensors.push_back(items[i].tensor);
  }
  return tensors;
}

Results if_node(const Op& op) {
  const auto run = [&](bool truth) {
    return op.run(op.graph(truth ? "then_branch" : "else_branch"), {});
  };
  const Condition condition = op.writer.read_truth(op[0]);
  if (condition.always() || condition.never()) return run(condition.always());
  if (const auto results = op.writer.branch(
          condition, [&] { return tensors_in(run(true)); }, [&] { return tensors_in(run(false)); }))
    return *results;
  if (!op[0].numbers())
    fail("its branches give tensors of different ranks, so its condition must be a constant");
  // PyTorch exports a squeeze of a free axis as such an If.
  const bool is_typical = condition.evaluate(op.writer.graph().typical);
  Exprs results = tensors_in(run(is_typical));
  for (Expr& result : results)
    result = op.writer.assume(
        result, is_typical ? condition : !condition,
        "the other branch of this If gives another rank; open the model with shapes that take it");
  return results;
}

// The body's results: whether to go on, the states, and the items to stack.
Results run_iteration(const Op& op, const Dim& index, const Results& states) {
  Results arguments{op.writer.number(index), op.writer.number(1, boolean)};
  arguments.insert(arguments.end(), states.begin(), states.end());
  Results results = op.run(op.graph("body"), arguments);
  if (results.size() < 1 + states.size()) fail("its body has too few outputs");
  return results;
}

// A sequence can be carried only through iterations that are written out.
Results unrolled_loop(const Op& op, const Dim& limit, Condition goes, Results states) {
  std::vector<Exprs> stacks;
  for (std::int64_t index = 0; !(goes && index < limit).never(); ++index) {
    if (!(goes && index < limit).always() || index >= max_unrolled_iterations)
      fail("it carries a sequence, so its number of iterations must be a constant, up to {}",
           max_unrolled_iterations);
    const Results results = run_iteration(op, index, states);
    if (op.optional(1)) goes = op.writer.read_truth(results[0].tensor);
    std::copy_n(results.begin() + 1, states.size(), states.begin());
    const Exprs items = tensors_in(results, 1 + states.size());
    stacks.resize(items.size());
    for (std::size_t i = 0; i < items.size(); ++i) stacks[i].push_back(items[i]);
  }
  for (const Exprs& items : stacks) states.emplace_back(stack(items, 0));
  return states;
}

Results loop_node(const Op& op) {
  if (op.inputs.size() < 2) fail("it needs two inputs, though they may be empty");
  const Dim given = op.optional(0) ? op.number(0) : largest_number;
  const Dim limit = min(given, largest_number);
  const Condition starts = op.optional(1) ? op.writer.read_truth(op[1]) : Condition(true);
  if (!op.optional(0) && !op.optional(1))
    fail("it has neither a count nor a condition, so it never ends");
  const Results initials(op.inputs.begin() + 2, op.inputs.end());
  if (!std::ranges::all_of(initials,
                           [](const Item& item) { return static_cast<bool>(item.tensor); }))
    return unrolled_loop(op, limit, starts, initials);
  return op.writer.loop(
      limit, starts, tensors_in(initials), [&](const Dim& index, const Exprs& states) {
        const Results results = run_iteration(op, index, states);
        const Condition goes_on =
            op.optional(1) ? op.writer.read_truth(results[0].tensor) : Condition(true);
        return BodyResults{tensors_in(results, 1, 1 + states.size()),
                           tensors_in(results, 1 + states.size()), goes_on};
      });
}

std::int64_t entry_or_zero(const Axes& list, std::size_t position) {
  return position < list.size() ? list[position] : 0;
}

Exprs scan(const Op& op, const Exprs& inputs) {
  const std::int64_t scanned = op.count("num_scan_inputs");
  if (scanned > std::ssize(inputs)) fail("it has fewer than {} inputs to scan", scanned);
  const Exprs initials(inputs.begin(), inputs.end() - scanned);
  Exprs series(inputs.end() - scanned, inputs.end());
  for (std::size_t i = 0; i < series.size(); ++i) {
    series[i] = series[i].move_axis(entry_or_zero(op.integers("scan_input_axes"), i), 0);
    series[i] = op.fitted(series[i], 0, series[0].dim(0));
    if (entry_or_zero(op.integers(op.opset < 9 ? "directions" : "scan_input_directions"), i) != 0)
      series[i] = series[i].flip(0);
  }
  Exprs results =
      op.writer.loop(series[0].dim(0), true, initials, [&](const Dim& index, const Exprs& states) {
        Results arguments = states;
        for (const Expr& each : series) arguments.emplace_back(each.at(0, index));
        const Results own = op.run(op.graph("body"), arguments);
        return BodyResults{tensors_in(own, 0, states.size()), tensors_in(own, states.size())};
      });
  for (std::size_t i = 0; initials.size() + i < results.size(); ++i) {
    Expr& stacked = results[initials.size() + i];
    if (entry_or_zero(op.integers("scan_output_directions"), i) != 0) stacked = stacked.flip(0);
    stacked = stacked.move_axis(0, entry_or_zero(op.integers("scan_output_axes"), i));
  }
  return results;
}

// In opset 8, every tensor has a batch axis first.
Results scan_node(const Op& op) {
  if (op.opset >= 9) return scan(op, op.tensors());
  if (op.optional(0)) fail("opweld does not take its sequence_lens");
  return op.writer.loop(op[1].dim(0), true, {}, [&](const Dim& index, const Exprs&) {
    Exprs own = tensors_in(op.inputs, 1);
    for (Expr& input : own) input = input.at(0, index);
    return BodyResults{{}, scan(op, own)};
  });
}

}  // namespace

void add_control_flow(Translations& table) {
  table.add("If", if_node,
            "The two branches must give outputs of the same rank, unless the condition depends "
            "only on constants and shapes. In that case the engine keeps the branch that the tuned "
            "shape takes, and refuses shapes that take the other");
  table.add("Loop", loop_node,
            "A loop-carried value must keep its rank. If the loop carries a sequence, its number "
            "of iterations must be a constant, up to 4096");
  table.add("Scan", scan_node, "Opset 8's input `sequence_lens` is refused");
}

}  // namespace opweld::importing
