#include "codegen/epilogue.hpp"

#include <numeric>

#include "codegen/cuda/kernel_source.hpp"
#include "codegen/formula_builder.hpp"
#include "codegen/indices.hpp"
#include "codegen/overflow_checks.hpp"
#include "codegen/scalar_node.hpp"
#include "core/integer.hpp"
#include "core/layout.hpp"
#include "core/text.hpp"
#include "embedded/epilogue.cuh.hpp"
#include "embedded/pairs.cuh.hpp"
#include "operator/overflow.hpp"

namespace opweld {
namespace {

using EpilogueOperand = EpilogueState::Operand;

Formula whole_formula(const Request& request, const std::function<Scalar(const Scalar&)>& first) {
  FormulaBuilder builder;
  std::array<int, EpilogueData::first_operand> own{};
  for (int half = 0; half < std::ssize(own); ++half) {
    const Scalar value = ScalarNode::input(half, f32, true);
    own[half] = builder.append(to_formula({first ? first(value) : value}), {})[0];
  }
  if (!request.epilogue) return builder.finish({own[0]});
  return builder.finish(builder.append(request.epilogue->formula, [&](Instruction step) {
    return step.opcode == Opcode::input && step.integer < std::ssize(own)
               ? own[step.integer]
               : builder.add(std::move(step));
  }));
}

// Has an operand stored as the output is. Its guard fails unless it varies along one run of axes.
EpilogueOperand arranged_operand(Tactic& t, int position, const Shape& whole,
                                 const std::vector<int>& order) {
  Operand& operand = state_of(t).result.operands[position];
  Shape shape(whole.size() - operand.shape.size(), 1);
  shape.insert(shape.end(), operand.shape.begin(), operand.shape.end());
  const Shape strides = ordered_strides(shape, order);
  operand.strides.assign(strides.end() - std::ssize(operand.shape), strides.end());
  follow_input(operand, state_of(t).request.inputs[position]);

  EpilogueOperand found{.position = position,
                        .dtype = operand.dtype,
                        .has_columns = !identical(shape[order.back()], 1),
                        .row_stride = shape[order.back()]};
  bool repeats_outside = false;
  Dim rows = 1;
  for (int i = 0; i + 1 < std::ssize(order); ++i) {
    const Dim& extent = whole[order[i]];
    if (identical(extent, 1)) continue;
    if (identical(shape[order[i]], 1)) {
      repeats_outside |= !found.has_rows;
      if (found.has_rows) found.divisor = found.divisor * extent;
      continue;
    }
    t.guard(identical(found.divisor, 1));
    if (!std::exchange(found.has_rows, true)) found.first_axis = i;
    found.end_axis = i + 1;
    rows = rows * extent;
  }
  if (repeats_outside && found.has_rows) found.period = rows;
  return found;
}

std::string address_text(const EpilogueOperand& operand, std::size_t number) {
  std::string row = "row";
  if (!identical(operand.divisor, 1)) row = formatted("quotient({}, divisor{})", row, number);
  if (!identical(operand.period, 0)) row = formatted("remainder({}, period{})", row, number);
  return formatted("p{}{}{}", number,
                   operand.has_rows ? formatted(" + {} * stride{}", row, number) : "",
                   operand.has_columns ? " + column" : "");
}

// Where the result is quantised to i8, the step that has it before it is saturated and rounded.
std::optional<int> steps_before_rounding(const Formula& formula) {
  using enum Opcode;
  int value = formula.results[0];
  for (const Opcode opcode : {cast, subtract, add, minimum, maximum}) {
    const Instruction& step = formula.instructions[value];
    if (step.opcode != opcode) return std::nullopt;
    value = step.operands[0];
  }
  if (formula.instructions[value].opcode != refuse_nan) return std::nullopt;
  return value;
}

// What gives `results[lane]`, and the type of that. The store rounds floats itself, several at a
// time.
std::pair<std::string, DType> lane_statements(const EpilogueState& state) {
  const std::vector<Instruction>& instructions = state.formula.instructions;
  int result = state.formula.results[0];
  Formula smooth = state.formula;
  DType coarsest = size_of(state.own_dtype) < 4 ? state.dtype : f32;
  const Instruction& last = instructions[result];
  if (const std::optional<int> steps = steps_before_rounding(state.formula);
      steps && last.dtype == i8) {
    result = *steps;
    smooth.instructions.resize(result);
    smooth.results = {instructions[result].operands[0]};
    if (coarsest == i8) coarsest = f8e4m3;
  } else if (last.opcode == Opcode::cast && last.dtype == state.dtype && is_float(last.dtype) &&
             instructions[last.operands[0]].dtype == f32) {
    result = last.operands[0];
  }
  const std::vector<bool> is_approximate = can_be_approximated(smooth, {coarsest});
  const std::string_view space = size_of(state.dtype) == 1 ? "for_8_bits" : "for_16_bits";
  std::string statements;
  for (int i = 0; i <= result; ++i) {
    const Instruction& step = instructions[i];
    const std::int64_t operand = step.integer - EpilogueData::first_operand;
    std::string value;
    if (step.opcode == Opcode::refuse_nan) {
      value = formatted("v{}", step.operands[0]);
      statements += formatted("    has_nan |= {0} != {0};\n", value);
    } else if (step.opcode != Opcode::input) {
      value = arithmetic_text(step, is_approximate[i] ? space : "primitive");
    } else if (operand < 0) {
      value = step.integer == 0 ? "values[lane]" : "pairs[lane]";
    } else {
      value = formatted("t{}{}", operand, state.operands[operand].has_columns ? "[lane]" : "");
    }
    statements += definition_text(step, i, value);
  }
  return {statements + formatted("    results[lane] = v{};\n", result),
          compute_type(instructions[result].dtype)};
}

bool is_zero_constant(const Formula& formula, int value) {
  const Instruction& step = formula.instructions[value];
  if (step.opcode == Opcode::cast) return is_zero_constant(formula, step.operands[0]);
  return step.opcode == Opcode::constant && constant_bits(step) == 0;
}

}  // namespace

Epilogue::Epilogue(Tactic& t, int column_axis, const std::function<Scalar(const Scalar&)>& first) {
  TacticState& tactic = state_of(t);
  const Request& request = tactic.request;
  tactic.has_epilogue = true;
  const auto position = static_cast<int>(request.inputs.size());
  Operand& output = tactic.result.operands[position];
  std::vector<int> order(output.shape.size());
  std::iota(order.begin(), order.end(), 0);
  const auto column = order.begin() + axis_index(column_axis, order.size());
  std::rotate(column, column + 1, order.end());
  output.strides = ordered_strides(output.shape, order);

  Formula formula = whole_formula(request, first);
  const bool is_paired = request.epilogue && request.epilogue->is_paired;
  t.guard(!is_paired || order.back() + 1 == std::ssize(order));
  std::vector<EpilogueOperand> operands;
  for (auto i = static_cast<int>(request.own_inputs()); i < position; ++i)
    operands.push_back(arranged_operand(t, i, output.shape, order));
  // On a GPU, the kernel checks only if it takes the epilogue's `source`.
  const bool is_cuda = request.target.is_cuda();
  const bool can_raise = is_cuda && (formula.has(Opcode::refuse_nan) || request.refuses_overflow);
  state_ = std::make_shared<EpilogueState>(EpilogueState{
      formula, is_paired, operands, order, position, output.dtype,
      request.epilogue ? tactic.signature.own_dtype : output.dtype, output.shape[order.back()],
      Interpreter(is_cuda ? formula : with_overflow_checks(t, formula)),
      can_raise ? ArgumentData{.kind = ArgumentData::Kind::fault}.to_argument() : t.on_device(0)});
}

bool Epilogue::is_paired() const { return state_->is_paired; }

void Epilogue::store(const Call& call, std::int64_t row, std::int64_t column, std::int64_t count,
                     const float* values, const float* pairs) const {
  const View& y = call.tensors()[state_->output_position];
  const auto extents_between = [&](int first, int end) {
    std::int64_t product = 1;
    for (int i = first; i < end; ++i) product *= y.shape[state_->order[i]];
    return product;
  };
  const std::int64_t columns = y.shape[state_->order.back()];
  if (element_at(y, row * columns + column) == values && state_->formula.instructions.size() == 1)
    return;
  // Several rows are one run unless an operand repeats within them.
  const auto repeats = [&](const EpilogueOperand& operand) {
    const std::int64_t size = call.tensors()[operand.position].size();
    return size != 1 && size != y.size();
  };
  const std::int64_t run =
      count > columns && std::ranges::any_of(state_->operands, repeats) ? columns : count;
  thread_local std::vector<Run> own_inputs;
  std::vector<Run>& inputs = own_inputs;
  inputs.resize(std::max(inputs.size(), state_->formula.instructions.size()));
  for (std::int64_t at = 0; at < count; at += run, ++row) {
    Run* input = inputs.data();
    for (const Instruction& step : state_->formula.instructions) {
      if (step.opcode != Opcode::input) continue;
      if (step.integer < EpilogueData::first_operand) {
        *input++ = {const_cast<float*>(step.integer == 0 ? values : pairs) + at, f32};
        continue;
      }
      const EpilogueOperand& operand = state_->operands[step.integer - EpilogueData::first_operand];
      const std::int64_t own_row =
          !operand.has_rows
              ? 0
              : row / extents_between(operand.end_axis, std::ssize(state_->order) - 1) %
                    extents_between(operand.first_axis, operand.end_axis);
      const std::int64_t offset = operand.has_columns ? own_row * columns + column : own_row;
      *input++ = {element_at(call.tensors()[operand.position], offset), operand.dtype,
                  operand.has_columns || (columns == 1 && operand.has_rows) ? 1 : 0};
    }
    const Run target{element_at(y, row * columns + column), y.dtype};
    state_->interpreter.run({inputs.data(), input}, {&target, 1}, run);
  }
}

std::string Epilogue::source(Tactic& t, int lanes) const {
  const auto guard_alignment = [&](int position, DType dtype) {
    t.guard(state_of(t).result.operands[position].address %
                std::min<std::int64_t>(lanes * size_of(dtype), 16) ==
            0);
  };
  guard_alignment(state_->output_position, state_->dtype);
  std::string fields;
  std::string held;
  std::string fetches;
  std::string prefetches;
  std::string reads;
  std::int64_t held_bytes = 0;
  for (std::size_t i = 0; i < state_->operands.size(); ++i) {
    const EpilogueOperand& operand = state_->operands[i];
    if (operand.has_columns) guard_alignment(operand.position, operand.dtype);
    fields += formatted("  const {1}* p{0};\n  i64 divisor{0}, period{0}, stride{0};\n", i,
                        type_text(operand.dtype));
    const std::string address = address_text(operand, i);
    const std::string type = operand.has_columns
                                 ? formatted("Packed<{}, N>", type_text(operand.dtype))
                                 : type_text(operand.dtype);
    const std::string read =
        formatted("{}({})", operand.has_columns ? type + "::at" : "*", address);
    // A single number is held too, since it would be read again after every store.
    const bool is_held = operand.has_rows == operand.has_columns;
    reads += formatted("    const auto t{} = {}{};\n", i, is_held ? formatted("held.t{}", i) : read,
                       operand.has_columns ? ".unpacked()" : "");
    if (!is_held) continue;
    held += formatted("{} t{}; ", type, i);
    fetches += read + ", ";
    if (!operand.has_rows) continue;
    prefetches += formatted("prefetch_line({}); ", address);
    held_bytes += size_of(operand.dtype);
  }
  const auto [statements, computed] = lane_statements(*state_);
  TacticState& tactic = state_of(t);
  const int nan_number =
      state_->formula.has(Opcode::refuse_nan) ? add_fault(tactic.result, nan_refusal) : 0;
  const std::string check = tactic.request.refuses_overflow && state_->dtype == f16
                                ? formatted("raise_on_overflow(stored, fault, {});",
                                            add_fault(tactic.result, overflow_refusal))
                                : "";
  tactic.result.checks_overflow = tactic.signature.outputs.size() == 1;
  return formatted(R"({}{}{}
struct Epilogue {{
  static constexpr bool is_paired = {};
  static constexpr int held_bytes = {};
  {}* y;
  Fault* fault;
  i64 columns;
{}
  template <int N> struct Held {{ {}}};
  template <int N> Held<N> fetch(i64 row, int column) const {{ return {{{}}}; }}
  void prefetch(i64 row, int column) const {{ {}}}

  // It leaves in `stored` what `check` needs, so that one branch can serve several stores.
  template <int N>
  void store(i64 row, int column, const float* values, const float* pairs, const Held<N>& held,
             float* stored) const {{
{}    {} results[N];
    bool has_nan = false;
{}    if (has_nan) fault->raise(0, {});
    store_run(y + row * columns + column, results);
    for (int i = 0; i < N; ++i) stored[i] = results[i];
  }}
  template <int N> void check(const float (&stored)[N]) const {{ {} }}

  template <int N>
  void store(i64 row, int column, const float* values, const float* pairs) const {{
    float stored[N];
    store<N>(row, column, values, pairs, fetch<N>(row, column), stored);
    check(stored);
  }}
}};
)",
                   formula_headers(), embedded::pairs_cuh, embedded::epilogue_cuh,
                   state_->is_paired, held_bytes, type_text(state_->dtype), fields, held, fetches,
                   prefetches, reads, type_text(computed), unrolled("lane", "N", statements),
                   nan_number, check);
}

Argument Epilogue::argument() const {
  const auto pointer = [](int position) {
    return ArgumentData{.kind = ArgumentData::Kind::tensor, .position = position}.to_argument();
  };
  std::vector<Argument> fields{pointer(state_->output_position), state_->fault, state_->columns};
  for (const EpilogueOperand& operand : state_->operands)
    fields.insert(fields.end(),
                  {pointer(operand.position), operand.divisor, operand.period, operand.row_stride});
  return Argument::record(fields);
}

std::optional<LibraryEpilogue> library_epilogue(const Epilogue& epilogue) {
  const EpilogueState& state = state_of(epilogue);
  if (state.is_paired || !state.operands.empty() || state.dtype != state.own_dtype)
    return std::nullopt;
  const std::vector<Instruction>& instructions = state.formula.instructions;
  const Instruction& result = instructions[state.formula.results[0]];
  if (result.opcode == Opcode::input) return LibraryEpilogue::none;
  if (result.operands.empty() || instructions[result.operands[0]].opcode != Opcode::input)
    return std::nullopt;
  if (result.opcode == Opcode::gelu || result.opcode == Opcode::gelu_tanh)
    return LibraryEpilogue::gelu;
  if (result.opcode == Opcode::maximum && is_zero_constant(state.formula, result.operands[1]))
    return LibraryEpilogue::relu;
  return std::nullopt;
}

Formula with_epilogue(Tactic& tactic, const Formula& formula, const Epilogue& epilogue) {
  const Destination& to = formula.loops.value().destinations.at(0);
  FormulaBuilder builder;
  const int value = builder.append(formula, {})[0];
  Formula whole = builder.finish(builder.append(state_of(epilogue).formula, [&](Instruction step) {
    if (step.opcode != Opcode::input) return builder.add(std::move(step));
    if (step.integer == 0) return value;
    const int position =
        state_of(epilogue).operands.at(step.integer - EpilogueData::first_operand).position;
    return builder.add(
        {Opcode::load,
         step.dtype,
         {},
         position,
         0,
         broadcast_index(state_of(tactic).request.inputs[position].shape, to.shape, to.index)});
  }));
  whole.loops = formula.loops;
  return with_overflow_checks(tactic, whole);
}

}  // namespace opweld
