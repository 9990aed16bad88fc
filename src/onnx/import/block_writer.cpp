#include "onnx/import/block_writer.hpp"

#include "core/dim/dim_node.hpp"
#include "graph/known_numbers.hpp"

namespace opweld::importing {
namespace {

// What kernels are tuned for, where nothing tells how large a number from the data is.
constexpr std::int64_t guessed_number = 256;

Exprs joined(std::initializer_list<Exprs> lists) {
  Exprs all;
  for (const Exprs& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Exprs after_token(const Exprs& results) { return {results.begin() + 1, results.end()}; }

// Adds the extents that differ to `varying`, and returns whether any was new.
bool add_varying(const Exprs& states, const Exprs& nexts, Axes& varying) {
  if (nexts.size() != states.size())
    fail("its body takes {} states, but gives {}", states.size(), nexts.size());
  const std::size_t known = varying.size();
  for (std::size_t i = 0; i < states.size(); ++i) {
    if (nexts[i].dtype() != states[i].dtype() || nexts[i].rank() != states[i].rank())
      fail("its body turns a state from {} into {}, but must keep its type and rank", states[i],
           nexts[i]);
    for (int axis = 0; axis < states[i].rank(); ++axis) {
      const auto place = static_cast<std::int64_t>(i * max_rank + axis);
      if (!identical(nexts[i].dim(axis), states[i].dim(axis)) &&
          std::ranges::count(varying, place) == 0)
        varying.push_back(place);
    }
  }
  return varying.size() > known;
}

}  // namespace

std::string BlockWriter::new_name(const char* kind) { return formatted("{}#{}", kind, ++names_); }

void BlockWriter::open_block() { blocks_.push_back({static_cast<int>(graph().values.size())}); }

int BlockWriter::reachable(int value) {
  const Operand& operand = graph().values[value].operand;
  Block& block = blocks_.back();
  if (value >= block.first_value || operand.is_constant || operand.has_values) return value;
  if (!block.entered.contains(value))
    block.entered[value] =
        graph().append(layer, "enter", {value}, {{"block", std::to_string(block.first_value)}});
  return block.entered[value];
}

Shape BlockWriter::read(const Expr& value, std::int64_t min, std::int64_t max) {
  if (!value.size().is_constant() || value.size().value() > max_known_elements)
    fail("{} gives extents or axes, so it must have a few elements, and a constant number of them",
         value);
  for (const Block& block : blocks_) {
    if (block.read.contains(value.id())) return block.read.at(value.id());
  }
  const Expr integers = value.cast(i64);
  if (std::optional<Shape> known = integers.numbers()) return *known;
  Shape numbers;
  for (std::int64_t i = 0; i < value.size().value(); ++i) {
    const Attributes attributes{
        {"name", new_name("number")}, {"min", min}, {"max", max}, {"typical", guessed_number}};
    const Expr element = integers.flatten().at(0, i);
    call("read_number", {min < 0 ? element.clamp(min, max) : element}, attributes);
    numbers.push_back(number_symbol(attributes));
  }
  return blocks_.back().read[value.id()] = numbers;
}

Dim BlockWriter::read_one(const Expr& value, std::int64_t min, std::int64_t max) {
  return read(identical(value.size(), 1) ? value : value.reshape({}), min, max)[0];
}

// Each element that is 0 goes to one spare place at the end.
Expr BlockWriter::nonzero(const Expr& value) {
  if (identical(value.size(), 0)) return zeros({0}, i64);
  const Expr is_set = value.flatten().cast(boolean);
  const Expr counts = is_set.cast(i64);
  const Dim count = read_one(counts.sum({0}), 0, std::min(value.size().max(), largest_number));
  const Expr places = is_set.choose(counts.call("cumsum") - 1, count);
  return call("scatter", {zeros({count + 1}, i64), places, arange(value.size())})
      .slice(0, 0, count);
}

std::optional<Exprs> BlockWriter::branch(const Condition& condition,
                                         const std::function<Exprs()>& if_true,
                                         const std::function<Exprs()>& if_false) {
  const std::size_t first_node = graph().nodes.size();
  const Expr truth = shape({condition.indicator()});
  open_block();
  const Expr token = call("if_start", {truth});
  const Exprs thens = if_true();
  const Exprs middle = call_all("if_else", joined({{token}, thens}));
  blocks_.pop_back();

  open_block();
  blocks_.back().first_value = middle[0].id();
  const Exprs elses = if_false();
  std::optional<Exprs> results;
  if (std::ranges::equal(thens, elses, {}, &Expr::rank, &Expr::rank)) {
    results = call_all("if_end", joined({{truth}, middle, elses}));
  } else {
    graph().nodes.resize(first_node);
  }
  blocks_.pop_back();
  return results;
}

Exprs BlockWriter::loop(const Dim& limit, const Condition& starts, const Exprs& initials,
                        const Body& body) {
  // These nodes of the outer block must outlast an attempt that is given up.
  for (const Expr& initial : initials) reachable(initial.id());
  for (Axes varying;;) {
    const LoopSymbols loop{new_name("loop")};
    const std::size_t first_node = graph().nodes.size();
    const Exprs start =
        call_all("loop_start", joined({{shape({limit, starts.indicator()})}, initials}),
                 {{"name", loop.name}, {"varying", varying}});
    open_block();
    blocks_.back().first_value = start[0].id();
    BodyResults iteration = body(loop.index(), after_token(start));
    if (!add_varying(after_token(start), iteration.states, varying)) {
      for (Expr& item : iteration.items) item = as_in_first_iteration(item, loop, initials);
      return end_loop(loop,
                      starts.always() && iteration.goes_on.always() ? max(limit, 0) : loop.index(),
                      start, iteration);
    }
    blocks_.pop_back();
    graph().nodes.resize(first_node);
  }
}

// What is stacked must have one shape, though that of `x[i:i+1]` is written in terms of `i`.
Expr BlockWriter::as_in_first_iteration(const Expr& item, const LoopSymbols& loop,
                                        const Exprs& initials) {
  std::unordered_map<Dim, Dim> firsts{{loop.index(), 0}};
  for (std::size_t state = 0; state < initials.size(); ++state) {
    for (int axis = 0; axis < initials[state].rank(); ++axis)
      firsts[loop.extent(state, axis)] = initials[state].dim(axis);
  }
  Shape first;
  Condition is_same = true;
  for (const Dim& extent : item.shape()) {
    first.push_back(substitute(extent, [&](const Dim& symbol) {
      return firsts.contains(symbol) ? firsts.at(symbol) : symbol;
    }));
    is_same = is_same && extent == first.back();
  }
  if (is_same.always()) return item;
  return assume(item, is_same, "what a loop stacks must have the same shape in every iteration")
      .reshape(first);
}

Exprs BlockWriter::end_loop(const LoopSymbols& loop, const Dim& length, const Exprs& start,
                            const BodyResults& iteration) {
  for (const Expr& item : iteration.items) {
    const std::vector<int> holders = graph().holders_of_sizes(item.shape());
    if (std::ranges::any_of(holders, [&](int holder) { return holder >= start[0].id(); }))
      fail("it stacks {}, whose shape may change from one iteration of {} to the next", item,
           loop.name);
  }
  Exprs results = call_all("loop_end",
                           joined({{shape({iteration.goes_on.indicator(), length})},
                                   start,
                                   iteration.states,
                                   iteration.items}),
                           {{"states", iteration.states.size()}});
  blocks_.pop_back();
  return results;
}

}  // namespace opweld::importing
