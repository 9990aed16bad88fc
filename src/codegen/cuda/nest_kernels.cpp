// A kernel makes a pass over its rows for each group of reductions, and one more to store. In a
// pass, a thread first loads all its steps into the arrays `t<instruction>`, and then computes
// `v<instruction>` for each element. A reduction accumulates in `r<instruction>`.
//
// A value that two passes need is written out in both, and the compiler keeps it if it can.
#include "codegen/cuda/nest_kernels.hpp"

#include <map>
#include <numeric>
#include <set>

#include "codegen/cuda/kernel_source.hpp"
#include "codegen/cuda/thread_plan.hpp"
#include "codegen/cuda/vector_nest.hpp"
#include "codegen/formula_builder.hpp"
#include "codegen/indices.hpp"
#include "codegen/scalar_node.hpp"
#include "core/layout.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

// Where each part of a row leaves its share of a reduction, by the reduction's instruction.
using Partials = std::map<int, Argument>;

class NestKernel {
 public:
  NestKernel(Tactic& tactic, const VectorNest& vectors, const ThreadPlan& plan)
      : source(tactic, vectors.nest.formula),
        tactic_(tactic),
        vectors_(vectors),
        nest_(vectors.nest),
        instructions_(nest_.formula.instructions),
        plan_(plan),
        passes_(nest_.passes()) {}

  KernelSource source;

  void launch_all_passes() {
    std::string body = start(plan_.parts);
    for (const std::vector<int>& pass : passes_) {
      body += accumulate(pass);
      body += combine(pass);
    }
    launch(body + store_results(), plan_.parts);
  }

  // One pass of a plan whose parts cannot wait for each other. After the last, the results are
  // stored.
  void launch_pass(std::size_t pass, const Partials& partials) {
    const bool stores = pass == passes_.size();
    const Dim parts = stores && results_where(false).empty() ? 1 : plan_.parts;
    std::string body = start(parts);
    for (const std::vector<int>& earlier : std::span(passes_).first(pass)) {
      for (const int i : earlier) {
        body += declare_accumulator(i);
        body += formatted("  for (Index other = along; has_row && other < {}; other += {})\n",
                          source.number(plan_.parts), plan_.along);
        body += unrolled("lane", vectors_.row_lanes(), add_to(i, partial(i, partials, "other")));
      }
      body += combine(earlier);
    }
    if (stores) return launch(body + store_results(), parts);
    body += accumulate(passes_[pass]);
    body += combine(passes_[pass]);
    for (const int i : passes_[pass]) {
      body += "  if (has_row && along == 0)\n" +
              unrolled("lane", vectors_.row_lanes(),
                       formatted("    {} = r{}[lane];\n", partial(i, partials, "part"), i));
    }
    launch(body, parts);
  }

 private:
  // Whether some text is for each element of a row, or once for the row.
  enum class Scope { element, row };

  Dim row_blocks() const { return cdiv(vectors_.rows, plan_.across * plan_.groups); }

  void launch(const std::string& body, const Dim& parts) {
    source.launch(body, {row_blocks() * parts, plan_.threads(),
                         plan_.is_clustered ? static_cast<int>(parts.value()) : 1});
  }

  std::string start(const Dim& parts) {
    std::string text = "  constexpr int lane = 0;\n";
    if (vectors_.is_map()) {
      text +=
          "  const Index part = blockIdx.x, along = threadIdx.x;\n  constexpr bool has_row = "
          "true;\n";
      return text;
    }
    const std::string count = source.number(parts);
    const std::string rows = source.number(vectors_.rows);
    text += formatted(
        "  const Index parts = {0}, part = natural_remainder(blockIdx.x, parts), along = "
        "threadIdx.x / {2} % {3};\n"
        "  const Index first_row = natural_quotient(blockIdx.x, parts) * {4};\n"
        "  if (first_row >= {1}) return;\n"
        "  const Index row = first_row + threadIdx.x / ({2} * {3}) * {2} + threadIdx.x % {2};\n"
        "  const bool has_row = row < {1};\n  Index rest = row;\n",
        count, rows, plan_.across, plan_.along, plan_.across * plan_.groups);
    return text + source.split_index(vectors_.row_loops, vectors_.extents);
  }

  std::string partial(int reduction, const Partials& partials, std::string_view part) {
    const std::string address =
        source.parameter(type_text(instructions_[reduction].dtype) + "*", partials.at(reduction));
    return formatted("{}[(i64({}) * {} + row) * {} + lane]", address, part,
                     source.number(vectors_.rows), vectors_.row_lanes());
  }

  std::string pointer(std::int64_t position) {
    std::string& name = pointers_[position];
    if (name.empty()) name = source.pointer(static_cast<int>(position), formatted("p{}", position));
    return name;
  }

  Scope scope_of(int instruction) const {
    return vectors_.varies_in_row[instruction] ? Scope::element : Scope::row;
  }

  // Runs `body` at each of a thread's steps, with the indices set, and `live` true if there is an
  // element.
  std::string at_each_step(Scope scope, const std::string& body) {
    if (scope == Scope::row)
      return formatted("  {{\n    const bool live = has_row;\n{}  }}\n", body);
    std::string text = formatted(
        "    Index rest = first + step * {} + along;\n    const bool live = has_row && rest < "
        "{};\n",
        plan_.along, source.number(vectors_.row_size));
    text += source.split_index(vectors_.element_loops, vectors_.extents);
    return unrolled("step", plan_.steps, text + body);
  }

  // The Dim at the lane that the variable `lane` names.
  std::string at_lane(const Dim& dim) {
    if (!vectors_.changes_with_lane(dim)) return source.number(vectors_.at_lane(dim, 0));
    return formatted("([&, i{0} = i{1} * {2} + lane] {{ return {3}; }}())", vectors_.spare_axis(),
                     vectors_.vector_loop, vectors_.lanes,
                     source.number(vectors_.at_spare_axis(dim)));
  }

  std::string loaded_vector(int load) const {
    return formatted("t{}[{}]", load, scope_of(load) == Scope::element ? "step" : "0");
  }
  std::string accumulator(int reduction) const {
    return formatted("r{}[{}]", reduction, vectors_.row_lanes() > 1 ? "lane" : "0");
  }

  // The statements that give some values at one element.
  std::string values(const std::vector<int>& targets) {
    std::string text;
    for (const int i : steps_to(targets)) text += once_per_row_.contains(i) ? "" : definition(i);
    return text;
  }

  // Those of them that are the same for the whole row, so that no element repeats them.
  std::string row_values(const std::vector<int>& targets) {
    std::string text;
    for (const int i : steps_to(targets)) {
      const Instruction& step = instructions_[i];
      const bool can_fault = step.opcode == Opcode::checked || step.opcode == Opcode::refuse_nan ||
                             step.opcode == Opcode::refuse_overflow;
      const bool has_operands =
          is_source(step) || std::ranges::all_of(step.operands, [&](int operand) {
            return once_per_row_.contains(operand);
          });
      if (scope_of(i) == Scope::row && !vectors_.varies_by_lane[i] && !can_fault && has_operands &&
          once_per_row_.insert(i).second)
        text += definition(i);
    }
    return text;
  }

  static bool is_source(const Instruction& step) {
    return step.opcode == Opcode::load || is_reduction(step.opcode);
  }

  std::vector<int> steps_to(const std::vector<int>& targets) const {
    const std::vector<bool> is_needed = needed_for(instructions_, targets, is_source);
    std::vector<int> steps;
    for (int i = 0; i < std::ssize(instructions_); ++i) {
      if (is_needed[i]) steps.push_back(i);
    }
    return steps;
  }

  std::string definition(int i) {
    const Instruction& step = instructions_[i];
    if (step.opcode == Opcode::load)
      return definition_text(step, i,
                             loaded_vector(i) + (vectors_.varies_by_lane[i] ? "[lane]" : "[0]"));
    if (step.opcode == Opcode::index) return definition_text(step, i, at_lane(step.index[0]));
    return is_reduction(step.opcode) ? definition_text(step, i, accumulator(i))
                                     : source.statement(i, "live");
  }

  std::string load(int i) {
    const Instruction& step = instructions_[i];
    const Operand& from = state_of(tactic_).result.operands[step.integer];
    const std::int64_t lanes = vectors_.varies_by_lane[i] ? vectors_.lanes : 1;
    std::string text = values(step.operands);
    std::string is_read = "live";
    for (std::size_t k = 0; k < step.operands.size(); ++k) {
      text += formatted("    const Index g{} = v{};\n", k, step.operands[k]);
      is_read += formatted(" && g{} >= 0", k);
    }
    if (!step.when.always()) is_read += " && " + at_lane(step.when.indicator());
    const std::string address = pointer(step.integer);
    const bool is_packed =
        vectors_.is_whole_load[i] && size_of(from.dtype) < 4 && lanes * size_of(from.dtype) >= 4;
    const std::string type =
        formatted("{}<{}, {}>", is_packed ? "Packed" : "Vector", type_text(from.dtype), lanes);
    if (vectors_.is_whole_load[i]) {
      text += formatted("    if ({}) {} = {}({} + {});\n", is_read, loaded_vector(i),
                        is_packed ? type + "::at" : formatted("load<{}>", lanes), address,
                        source.number(vectors_.at_lane(step.index[0], 0)));
    } else {
      text = unrolled("lane", lanes,
                      text + formatted("    if ({}) {}[lane] = {}[{}];\n", is_read,
                                       loaded_vector(i), address, at_lane(step.index[0])));
    }
    return formatted("  {} t{}[{}] = {{}};\n", type, i,
                     scope_of(i) == Scope::element ? plan_.steps : 1) +
           at_each_step(scope_of(i), text);
  }

  // Loads what some values need, unless it is in registers already.
  std::string loads_for(const std::vector<int>& targets, Scope scope) {
    const std::vector<bool> is_needed = needed_for(
        instructions_, targets, [](const Instruction& step) { return is_reduction(step.opcode); });
    std::string text;
    for (int i = 0; i < std::ssize(instructions_); ++i) {
      if (is_needed[i] && instructions_[i].opcode == Opcode::load && scope_of(i) == scope &&
          loaded_.insert(i).second)
        text += load(i);
    }
    return text;
  }

  // Runs `body` at each element that this thread has of its row.
  std::string walk_row(const std::vector<int>& targets, const std::function<std::string()>& body) {
    std::string text = loads_for(targets, Scope::row);
    text += row_values(targets);
    const std::int64_t chunk = plan_.steps * plan_.along;
    if (plan_.is_resident && !std::exchange(has_first_, true))
      text += formatted("  const Index first = part * {};\n", chunk);
    const std::string loads = loads_for(targets, Scope::element);
    const std::string work = loads + at_each_step(Scope::element, body());
    if (plan_.is_resident) return text + work;
    std::erase_if(loaded_, [&](int i) { return scope_of(i) == Scope::element; });
    return text + formatted(
                      "#pragma unroll 1\n  for (Index first = part * {0}; first < {1}; first += "
                      "parts * {0}) {{\n{2}  }}\n",
                      chunk, source.number(vectors_.row_size), work);
  }

  std::string identity(int reduction) const {
    return formatted("convert<{}>({})", type_text(instructions_[reduction].dtype),
                     arithmetic_text(identity_of(instructions_[reduction])));
  }

  std::string declare_accumulator(int i) const {
    return formatted("  {} r{}[{}];\n", type_text(instructions_[i].dtype), i,
                     vectors_.row_lanes()) +
           unrolled("lane", vectors_.row_lanes(),
                    formatted("    r{}[lane] = {};\n", i, identity(i)));
  }

  std::string_view combiner(int reduction) const {
    return facts_of(combiner_of(instructions_[reduction].opcode)).name;
  }

  std::string add_to(int reduction, const std::string& value) const {
    return formatted("    {0} = primitive::{1}({0}, {2});\n", accumulator(reduction),
                     combiner(reduction), value);
  }

  std::string accumulate(const std::vector<int>& reductions) {
    std::string declarations;
    std::string additions;
    std::vector<int> operands;
    for (const int i : reductions) {
      operands.push_back(instructions_[i].operands[0]);
      declarations += declare_accumulator(i);
      additions += "    if (live)" + add_to(i, formatted("v{}", operands.back()));
    }
    return declarations + walk_row(operands, [&] {
             return unrolled("lane", vectors_.lanes, values(operands) + additions);
           });
  }

  std::string combine(const std::vector<int>& reductions) const {
    return join(reductions, "", [&](int i) {
      return formatted("  combine_threads<{}, {}, {}, {}>(r{}, {}, primitive::{}<{}>);\n",
                       plan_.groups, plan_.along, plan_.across,
                       plan_.is_clustered ? plan_.parts : 1, i, identity(i), combiner(i),
                       type_text(instructions_[i].dtype));
    });
  }

  std::vector<std::size_t> results_where(bool is_per_row) const {
    std::vector<std::size_t> results;
    for (std::size_t i = 0; i < nest_.formula.results.size(); ++i) {
      if ((!vectors_.is_map() && nest_.is_stored_per_row(i)) == is_per_row) results.push_back(i);
    }
    return results;
  }

  std::string store(const std::vector<std::size_t>& results, Scope scope) {
    if (results.empty()) return "";
    const std::int64_t lanes = scope == Scope::row ? vectors_.row_lanes() : vectors_.lanes;
    std::vector<int> targets;
    std::string declarations;
    std::string conversions;
    std::string stores;
    for (const std::size_t i : results) {
      const std::string type = type_text(FormulaOperands::of(tactic_).outputs[i].dtype);
      const std::string address = pointer(std::ssize(state_of(tactic_).request.inputs) + i);
      const Dim& offset = nest_.offset_of_result(i);
      targets.push_back(nest_.formula.results[i]);
      declarations += formatted("    Vector<{}, {}> y{};\n", type, lanes, i);
      conversions += formatted("    y{}[lane] = convert<{}>(v{});\n", i, type, targets.back());
      stores += vectors_.is_whole_store[i]
                    ? formatted("    store({} + {}, y{});\n", address,
                                source.number(vectors_.at_lane(offset, 0)), i)
                    : unrolled("lane", lanes,
                               formatted("    {}[{}] = y{}[lane];\n", address, at_lane(offset), i));
    }
    const auto body = [&] {
      return declarations + unrolled("lane", lanes, values(targets) + conversions) +
             formatted("    if (live{}) {{\n{}    }}\n",
                       scope == Scope::row ? " && along == 0 && part == 0" : "", stores);
    };
    if (scope == Scope::element) return walk_row(targets, body);
    const std::string loads = loads_for(targets, scope);
    return loads + at_each_step(scope, body());
  }

  std::string store_results() {
    const std::string per_element = store(results_where(false), Scope::element);
    return per_element + store(results_where(true), Scope::row);
  }

  Tactic& tactic_;
  const VectorNest& vectors_;
  const LoopNest& nest_;
  const std::vector<Instruction>& instructions_;
  const ThreadPlan& plan_;
  std::vector<std::vector<int>> passes_;
  std::map<std::int64_t, std::string> pointers_;
  std::set<int> loaded_;
  std::set<int> once_per_row_;
  bool has_first_ = false;
};

std::optional<VectorNest> vector_nest_of(Tactic& t, const Formula& formula, Access access) {
  VectorNest vectors(t,
                     {with_loops(formula, shapes_of(state_of(t).request.inputs)),
                      FormulaOperands::of(t), typical_values(t)},
                     access);
  t.guard(vectors.guard && (access == Access::elements || vectors.lanes > 1));
  return state_of(t).result.guard.never() ? std::nullopt : std::optional(std::move(vectors));
}

}  // namespace

void launch_formula(Tactic& t, const Formula& formula, Access access) {
  const std::optional<VectorNest> vectors = vector_nest_of(t, formula, access);
  if (!vectors) return;
  const ThreadPlan plan =
      plan_threads(t, vectors->nest, {vectors->rows, vectors->row_size, vectors->lanes});
  NestKernel(t, *vectors, plan).launch_all_passes();
}

void launch_split_rows(Tactic& t, const Formula& formula, Access access) {
  if (!formula.reduces()) return t.guard(false);
  const std::optional<VectorNest> vectors = vector_nest_of(t, formula, access);
  if (!vectors) return;
  const auto [plan, is_faster] =
      plan_split_rows(t, vectors->nest, {vectors->rows, vectors->row_size, vectors->lanes});
  t.guard(is_faster);
  if (is_faster.never()) return;
  const std::vector<std::vector<int>> passes = vectors->nest.passes();
  Partials partials;
  for (const std::vector<int>& pass : passes) {
    for (const int i : pass) {
      // The guard keeps the blocks to this many.
      const std::int64_t count = 8 * t.multiprocessors() * plan.across * vectors->row_lanes();
      partials[i] = t.workspace(count * size_of(vectors->nest.formula.instructions[i].dtype));
    }
  }
  for (std::size_t pass = 0; pass <= passes.size(); ++pass)
    NestKernel(t, *vectors, plan).launch_pass(pass, partials);
}

void launch_any_rows(Tactic& t, const Formula& formula) {
  // Every extent and stride of every tensor, at the highest rank, gets a symbol of its own.
  const Shape whole = broadcast_shape(shapes_of(state_of(t).request.inputs), {});
  std::vector<std::pair<Dim, Dim>> stand_ins;
  const auto generic = [&](Shape values, std::int64_t padding, std::int64_t least) {
    values.insert(values.begin(), max_rank - values.size(), padding);
    for (Dim& value : values) {
      stand_ins.emplace_back(Dim::symbol(formatted("&s{}", stand_ins.size()), least), value);
      value = stand_ins.back().first;
    }
    return values;
  };
  const Shape extents = generic(whole, 1, 0);
  std::vector<Operand> operands;
  for (const Operand& real : state_of(t).result.operands) {
    const Shape strides = repeating_strides(real.shape, real.strides, whole);
    operands.push_back(
        {.dtype = real.dtype, .shape = extents, .strides = generic(strides, 0, -Dim::unbounded)});
  }
  const std::size_t inputs = state_of(t).request.inputs.size();
  const FormulaOperands tensors{std::span(operands).first(inputs),
                                std::span(operands).subspan(inputs)};
  LoopNest nest(with_loops(formula, std::vector(inputs, extents)), tensors,
                [](const Dim&) { return 1; });
  nest.runs_across_rows = false;
  const VectorNest vectors(t, std::move(nest), Access::elements);
  ThreadPlan plan{.steps = 4, .along = 128};
  if (vectors.is_map())
    plan = {.along = 256, .parts = cdiv(vectors.row_size, 256), .is_resident = true};
  NestKernel kernel(t, vectors, plan);
  for (const auto& [stand_in, value] : stand_ins) kernel.source.pass_for(stand_in, value);
  kernel.launch_all_passes();
}

}  // namespace opweld
