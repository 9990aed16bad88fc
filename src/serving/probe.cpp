#include "serving/probe.hpp"

#include <random>

#include "core/dim/dim_node.hpp"
#include "core/layout.hpp"
#include "core/option_names.hpp"
#include "core/text.hpp"
#include "engine/shapes.hpp"
#include "opweld/compare.hpp"
#include "serving/row_mixing.hpp"

namespace opweld::serving {
namespace {

// The relative error between runs of one shape, in which only other rows or padding differ.
constexpr double no_influence = 1e-6;

// The relative error to allow between runs of different shapes, whose kernels round differently.
double rounding_error_of(const LoadedEngine& engine) {
  const Recipe& recipe = engine.file.recipe;
  double error = recipe.tf32 || recipe.precision != Precision::fp32 ? 1e-2 : 1e-4;
  for (const Step& step : engine.plan().schedule.steps) {
    for (const Operand& operand : step.tactics.at(0).operands) {
      if (operand.dtype == f16) error = std::max(error, 1e-2);
      if (operand.dtype == bf16) error = std::max(error, 5e-2);
    }
  }
  return recipe.numerics().asks_for_eight_bits() ? 1e-1 : error;
}

bool is_within(const Tensor& found, const Tensor& expected, double error) {
  if (found.shape() != expected.shape()) return false;
  const Comparison comparison = compare(found, expected);
  if (!is_float(expected.dtype())) return comparison.mismatch_share() <= error;
  // A lone logit may be near 0 by chance, and its rounding is then large beside it.
  const double least_norm = std::min(1000 * error, 1.0);
  const double distance = comparison.max_absolute_error * std::sqrt(comparison.elements);
  return std::isfinite(distance) &&
         (comparison.relative_l2 <= error || distance <= error * least_norm);
}

// The name of an output that differs, if any.
std::string differing(const Tensors& found, const Tensors& expected, double error) {
  for (const auto& [name, tensor] : expected) {
    if (!is_within(found.at(name), tensor, error)) return name;
  }
  return "";
}

bool is_named_mask(const Port& port) { return port.name.find("mask") != std::string::npos; }

// Sets every symbol of an extent.
void set_extent(Bindings& bindings, const Dim& extent, std::int64_t value) {
  for_each_symbol(extent, [&](const Dim& symbol) { bindings.set(symbol_name(symbol), value); });
}

// Which integers vary between 0 and 1. They may index a table of one row, or be lengths.
enum class Integers { all_vary, first_varies, are_ones };

class Prober {
 public:
  Prober(Batching& batching, Lane& lane, Integers integers)
      : batching_(batching),
        plan_(state_of(batching.engine).plan()),
        lane_(lane),
        integers_(integers),
        rounding_error_(rounding_error_of(state_of(batching.engine))) {}

  std::string try_rows() {
    const Part own = made_up(0);
    const Part before = made_up(1);
    const Part after = made_up(2);
    if (own.rows != 1) return "the first axes of its inputs differ";
    for (std::size_t i = 0; i < batching_.outputs.size(); ++i) {
      if (!keeps_rows(plan_.outputs[batching_.outputs[i]]))
        return formatted("the output {} has no row for each input row",
                         plan_.outputs[batching_.outputs[i]].name);
    }
    std::vector<const Part*> parts{&before, &own, &after};
    parts.resize(std::min<std::int64_t>(3, batching_.max_rows));
    const std::vector<Tensors> joined = lane_.run(batching_, parts);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (const std::string name = differing(joined[i], alone(*parts[i]), rounding_error_);
          !name.empty())
        return formatted("{} came out otherwise in a batch than alone", name);
    }
    const Part other = made_up(3);
    std::ranges::replace_if(
        parts, [&](const Part* part) { return part != &own; }, &other);
    const std::string name = differing(lane_.run(batching_, parts)[1], joined[1], no_influence);
    return name.empty() ? "" : formatted("{} changed with the other rows of a batch", name);
  }

  std::string try_padding(std::size_t mask) {
    const Dim& length = plan_.inputs[mask].operand.shape[1];
    const std::int64_t shorter =
        std::max(length.min(), std::min<std::int64_t>(length.max() / 2, 5));
    const std::int64_t typical = length.evaluate(typical_bindings(plan_));
    const Part own = made_up(0, shorter);
    const Part longer = made_up(1, std::min(std::max(typical, 4 * shorter), length.max()));
    if (own.kind.empty()) return "its inputs differ in length";
    const std::vector<const Part*> parts{&own, &longer};
    const Tensors padded = lane_.run(batching_, parts)[0];
    // Labels seldom show a small error.
    if (std::ranges::none_of(padded,
                             [](const auto& output) { return is_float(output.second.dtype()); }))
      return "it has no output of floats to try padding on";
    std::string name = differing(padded, alone(own), rounding_error_);
    if (name.empty() && integers_ != Integers::are_ones) {
      Batching otherwise = batching_;
      otherwise.inputs[first_content()].pad = 1;
      name = differing(lane_.run(otherwise, parts)[0], padded, no_influence);
    }
    return name.empty()
               ? ""
               : formatted("{} changed with padding that {} hides", name, plan_.inputs[mask].name);
  }

 private:
  std::size_t first_content() const {
    const auto found = std::ranges::find_if_not(plan_.inputs, is_named_mask);
    return found == plan_.inputs.end() ? 0 : found - plan_.inputs.begin();
  }

  // The tuned shapes, with this many rows, and this length on the axes that are padded.
  Bindings bindings_for(std::int64_t rows, std::optional<std::int64_t> length) const {
    Bindings bindings = typical_bindings(plan_);
    for (std::size_t i = 0; i < plan_.inputs.size(); ++i) {
      const Shape& shape = plan_.inputs[i].operand.shape;
      if (batching_.inputs[i].has_rows) set_extent(bindings, shape[0], rows);
      for (std::size_t axis = 0; length && axis < shape.size(); ++axis) {
        if (batching_.inputs[i].padded_axes[axis]) set_extent(bindings, shape[axis], *length);
      }
    }
    return bindings;
  }

  bool keeps_rows(const Port& output) const {
    const auto keeps = [&](std::int64_t rows) {
      return output.operand.shape[0].evaluate(bindings_for(rows, std::nullopt)) == rows;
    };
    return state_of(batching_.engine).bind_outputs ||
           (keeps(batching_.min_rows) && keeps(batching_.max_rows));
  }

  // A request of one row. Floats are positive, for logarithms and roots, and masks hide nothing.
  Part made_up(unsigned seed, std::optional<std::int64_t> length = {}) const {
    const Bindings bindings = bindings_for(batching_.min_rows, length);
    Tensors request;
    for (std::size_t i = 0; i < plan_.inputs.size(); ++i) {
      const Port& port = plan_.inputs[i];
      const bool has_rows = batching_.inputs[i].has_rows;
      Extents shape = evaluate(port.extents(), bindings);
      if (port.operand.has_values) {
        request[port.name] =
            Tensor::of<std::int64_t>({std::ssize(shape)}, {shape.begin(), shape.end()});
        continue;
      }
      if (has_rows) shape[0] -= batching_.min_rows - 1;
      const View& view = (request[port.name] = Tensor::empty(port.operand.dtype, shape)).view();
      std::mt19937 random(has_rows ? seed * plan_.inputs.size() + i : i);
      const bool are_ones =
          is_named_mask(port) || (!is_float(view.dtype) && integers_ == Integers::are_ones);
      const bool varies = integers_ == Integers::all_vary || i == first_content();
      for (std::int64_t at = 0, count = view.size(); at < count; ++at) {
        const double drawn = std::uniform_real_distribution(0.05, 1.0)(random);
        // A request that is a single integer must also differ from its neighbours.
        const bool is_set = varies && (at == 0 && has_rows ? seed % 2 == 1 : drawn > 0.5);
        const double value = is_float(view.dtype) ? drawn : static_cast<double>(is_set);
        view.set(at, are_ones ? 1 : value);
      }
    }
    return batching_.parts_of(request).at(0);
  }

  Tensors alone(const Part& part) { return lane_.run(batching_, std::array{&part})[0]; }

  Batching& batching_;
  const Plan& plan_;
  Lane& lane_;
  Integers integers_;
  double rounding_error_;
};

// The obstacle that `attempt` finds, with the first kind of integers that the engine takes.
template <class Attempt>
std::string try_out(Batching& batching, Lane& lane, const Attempt& attempt) {
  std::string refusal;
  for (const Integers integers : {Integers::all_vary, Integers::first_varies, Integers::are_ones}) {
    try {
      return attempt(Prober(batching, lane, integers));
    } catch (const Error& error) {
      refusal = error.what();
    }
  }
  return "it refused made-up inputs: " + refusal;
}

std::vector<std::size_t> wanted_outputs(const LoadedEngine& engine,
                                        const std::vector<std::string>& names) {
  std::set<std::size_t> positions;
  for (const std::string& name : names) positions.insert(output_index(engine, name));
  for (std::size_t i = 0; names.empty() && i < engine.outputs.size(); ++i) positions.insert(i);
  return {positions.begin(), positions.end()};
}

// Pads, in every input, the later axes that have one of these extents.
void pad_axes(Batching& batching, const Shape& extents) {
  for (std::size_t i = 0; i < batching.inputs.size(); ++i) {
    const Shape& shape = batching.engine.inputs()[i].shape;
    for (std::size_t axis = 1; batching.inputs[i].has_rows && axis < shape.size(); ++axis) {
      const auto is_it = [&](const Dim& extent) { return identical(extent, shape[axis]); };
      batching.inputs[i].padded_axes[axis] = std::ranges::any_of(extents, is_it);
    }
  }
}

void add_later_ranged_axes(const Port& port, Shape& extents) {
  if (!has_ranged_rows(port)) return;
  std::ranges::copy_if(std::span(port.operand.shape).subspan(1), std::back_inserter(extents),
                       [](const Dim& extent) { return !extent.is_constant(); });
}

Shape axes_that_the_caller_pads(const LoadedEngine& engine, const BatcherOptions& options) {
  Shape extents;
  for (const auto& [name, value] : options.pad) {
    const Port& port = engine.plan().inputs[input_index(engine, name)];
    const std::size_t known = extents.size();
    add_later_ranged_axes(port, extents);
    if (extents.size() == known)
      fail(
          "BatcherOptions::pad names {}, which is {}; it needs a range on its first axis and on a "
          "later one",
          name, port.operand);
  }
  return extents;
}

void set_rows(Batching& batching, std::optional<std::int64_t> max_rows) {
  constexpr std::int64_t rows_of_a_free_axis = 64;
  const std::vector<Port>& ports = state_of(batching.engine).plan().inputs;
  batching.part_rows = max_rows.value_or(Dim::unbounded);
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (!has_ranged_rows(ports[i])) continue;
    batching.inputs[i].has_rows = true;
    batching.min_rows = std::max(batching.min_rows, ports[i].operand.shape[0].min());
    batching.part_rows = std::min(batching.part_rows, ports[i].operand.shape[0].max());
  }
  batching.max_rows =
      batching.part_rows == Dim::unbounded ? rows_of_a_free_axis : batching.part_rows;
}

void pad_under_mask(Batching& batching, Lane& lane) {
  const std::vector<Port>& ports = state_of(batching.engine).plan().inputs;
  Shape extents;
  for (const Port& port : ports) add_later_ranged_axes(port, extents);
  if (extents.empty()) return;
  const auto mask = std::ranges::find_if(ports, [](const Port& port) {
    const Shape& shape = port.operand.shape;
    return is_named_mask(port) && has_ranged_rows(port) && shape.size() == 2 &&
           !shape[1].is_constant();
  });
  if (mask == ports.end()) {
    batching.padding_obstacle = in_callers_spelling(
        "no input is a mask of [batch, positions], and BatcherOptions::pad is not given");
    return;
  }
  const std::size_t position = mask - ports.begin();
  batching.mask = position;
  pad_axes(batching, extents);
  batching.padding_obstacle =
      try_out(batching, lane, [&](Prober prober) { return prober.try_padding(position); });
  if (batching.padding_obstacle.empty()) return;
  batching.mask.reset();
  pad_axes(batching, {});
}

}  // namespace

Batching probe(const Engine& engine, const BatcherOptions& options, Lane& lane) {
  const LoadedEngine& loaded = state_of(engine);
  Batching one_at_a_time(engine);
  one_at_a_time.outputs = wanted_outputs(loaded, options.outputs);
  const Shape padded = axes_that_the_caller_pads(loaded, options);

  Batching batching = one_at_a_time;
  set_rows(batching, options.max_rows);
  std::string obstacle = find_row_mixing(loaded, batching.outputs);
  if (obstacle.empty() && batching.max_rows < 2)
    obstacle = in_callers_spelling("BatcherOptions::max_rows allows only one row");
  if (obstacle.empty())
    obstacle = try_out(batching, lane, [](Prober prober) { return prober.try_rows(); });
  if (!obstacle.empty()) {
    one_at_a_time.batching_obstacle = obstacle;
    return one_at_a_time;
  }
  if (padded.empty()) {
    pad_under_mask(batching, lane);
    return batching;
  }
  pad_axes(batching, padded);
  for (const auto& [name, value] : options.pad)
    batching.inputs[input_index(loaded, name)].pad = value;
  return batching;
}

}  // namespace opweld::serving
