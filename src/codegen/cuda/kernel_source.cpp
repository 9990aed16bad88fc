#include "codegen/cuda/kernel_source.hpp"

#include <algorithm>

#include "codegen/indices.hpp"
#include "codegen/loop_nest.hpp"
#include "codegen/scalar_node.hpp"
#include "core/dim/dim_node.hpp"
#include "core/text.hpp"
#include "embedded/pointwise.cuh.hpp"
#include "embedded/primitives.cuh.hpp"
#include "embedded/quick.cuh.hpp"
#include "embedded/values.cuh.hpp"
#include "operator/overflow.hpp"

namespace opweld {
namespace {

// Leaves room for the indices of a last, partly empty block.
constexpr double narrow_limit = 0x7f000000;

// Numbers travel as 64 bits, which spells infinities and NaNs exactly too.
std::string from_bits(const Instruction& number, const std::string& bits) {
  return is_float(number.dtype) ? formatted("__longlong_as_double({})", bits) : bits;
}

bool is_gelu(Opcode opcode) { return opcode == Opcode::gelu || opcode == Opcode::gelu_tanh; }

bool has_quick_form(Opcode opcode) {
  return opcode == Opcode::divide || opcode == Opcode::exponential || opcode == Opcode::sigmoid ||
         is_gelu(opcode);
}

// Whether a small error in an operand stays small. It does not in `floor(x / 3)`, in `cos(x / 3)`,
// or in the logarithm of a number near 1.
bool is_smooth(const Instruction& step) {
  using enum Opcode;
  constexpr std::array smooth{add,
                              subtract,
                              negate,
                              multiply,
                              absolute,
                              minimum,
                              maximum,
                              where,
                              cast,
                              hyperbolic_tangent,
                              error_function,
                              square_root,
                              refuse_overflow};
  return is_float(step.dtype) && (has_quick_form(step.opcode) || is_reduction(step.opcode) ||
                                  std::ranges::count(smooth, step.opcode) > 0);
}

bool is_coarse(DType dtype) { return is_float(dtype) && size_of(dtype) < 4; }

}  // namespace

std::vector<bool> can_be_approximated(const Formula& formula, const std::vector<DType>& stored) {
  std::vector<bool> is_rounded(formula.instructions.size(), true);
  for (std::size_t i = 0; i < stored.size(); ++i) {
    if (!is_coarse(stored[i])) is_rounded[formula.results[i]] = false;
  }
  std::vector<bool> can(is_rounded.size());
  for (std::size_t i = is_rounded.size(); i-- > 0;) {
    const Instruction& step = formula.instructions[i];
    can[i] = is_rounded[i] && step.dtype == f32 && has_quick_form(step.opcode);
    const bool rounds = step.opcode == Opcode::cast && is_coarse(step.dtype);
    if (rounds || (is_rounded[i] && is_smooth(step))) continue;
    for (const int operand : step.operands) is_rounded[operand] = false;
  }
  return can;
}

std::string type_text(DType dtype) { return TemplateArgument(dtype).text; }

std::string arithmetic_text(const Instruction& step, std::string_view space) {
  if (step.opcode == Opcode::constant) {
    return from_bits(step, formatted("i64({}ul)", static_cast<std::uint64_t>(constant_bits(step))));
  }
  if (step.opcode == Opcode::cast)
    return formatted("convert<{}>(v{})", type_text(step.dtype), step.operands.at(0));
  ensure(is_primitive(step.opcode), "only arithmetic is left");
  return formatted("{}::{}(v{})", space, facts_of(step.opcode).name, join(step.operands, ", v"));
}

std::string definition_text(const Instruction& step, std::size_t number, const std::string& value) {
  return formatted("    const auto v{} = convert<{}>({});\n", number,
                   type_text(compute_type(step.dtype)), value);
}

std::string formula_headers() {
  return formatted("{}{}{}", embedded::primitives_cuh, embedded::quick_cuh, embedded::values_cuh);
}

KernelSource::KernelSource(Tactic& tactic, const Formula& formula)
    : tactic_(tactic), formula_(formula) {
  std::vector<DType> stored;
  for (const Operand& output : FormulaOperands::of(tactic).outputs) stored.push_back(output.dtype);
  is_approximate_ = can_be_approximated(formula, stored);
}

void KernelSource::allow_for(double largest) { is_wide_ |= largest > narrow_limit; }

Dim KernelSource::real(const Dim& dim) const {
  if (stand_ins_.empty()) return dim;
  return substitute(dim, [&](const Dim& symbol) {
    return stand_ins_.contains(symbol) ? stand_ins_.at(symbol) : symbol;
  });
}

std::string KernelSource::parameter(std::string_view type, Argument value) {
  std::string name = formatted("n{}", arguments_.size());
  parameters_.push_back(formatted("{} {}", type, name));
  arguments_.push_back(std::move(value));
  return name;
}

std::string KernelSource::pointer(int position, std::string name) {
  const Operand& operand = state_of(tactic_).result.operands.at(position);
  const bool is_input = std::cmp_less(position, state_of(tactic_).request.inputs.size());
  parameters_.push_back(
      formatted("{}{}* {}", is_input ? "const " : "", type_text(operand.dtype), name));
  arguments_.emplace_back(from_state<TensorDesc>(operand, position));
  return name;
}

bool KernelSource::is_on_host(const Dim& dim) const {
  return !varies(dim) &&
         std::ranges::none_of(state_of(tactic_).request.sizes, [&](const Size& size) {
           return size.upper.max() < std::int64_t{1} << 31U &&
                  mentions(dim, symbol_name(size.symbol));
         });
}

std::string KernelSource::number(const Dim& dim) {
  if (const auto known = numbers_.find(dim); known != numbers_.end()) return known->second;
  allow_for(std::max(-static_cast<double>(dim.min()), static_cast<double>(dim.max())));
  if (dim.is_constant()) return formatted("Index({})", dim);
  std::string text = is_on_host(dim)                                ? parameter("Index", real(dim))
                     : DimNode::of(dim)->kind == DimNode::Kind::sum ? sum_text(dim)
                                                                    : atom_text(dim);
  return numbers_[dim] = std::move(text);
}

std::string KernelSource::sum_text(const Dim& dim) {
  std::vector<std::string> terms;
  if (varies(dim)) {
    const Expansion sum(dim);
    if (!identical(sum.fixed, 0)) terms.push_back(number(sum.fixed));
    for (std::size_t i = 0; i < sum.parts.size(); ++i) {
      terms.push_back(number(sum.parts[i]));
      if (!identical(sum.factors[i], 1)) terms.back() += " * " + number(sum.factors[i]);
    }
  } else {
    const DimNode& sum = *DimNode::of(dim);
    terms.push_back(number(sum.constant));
    for (std::size_t i = 0; i < sum.operands.size(); ++i) {
      terms.push_back(number(sum.operands[i]));
      terms.back() += " * " + number(sum.coefficients[i]);
    }
  }
  return formatted("({})", join(terms, " + "));
}

// The low 32 bits, whichever type it has. One out of range is reported only when the run ends.
std::string KernelSource::size_text(const Size& size) {
  const std::string address = parameter("const void*", tactic_.on_device(size.symbol));
  sizes_ += formatted("  const Index {0}_size = min(*static_cast<const u32*>({0}), {1});\n",
                      address, parameter("u32", size.upper));
  return address + "_size";
}

std::string KernelSource::atom_text(const Dim& dim) {
  using Kind = DimNode::Kind;
  if (const auto axis = axis_number(dim)) return formatted("i{}", *axis);
  if (const auto operand = gathered_number(dim)) return formatted("g{}", *operand);
  for (const Size& size : state_of(tactic_).request.sizes) {
    if (symbol_name(size.symbol) == symbol_name(dim)) return size_text(size);
  }
  const DimNode& node = *DimNode::of(dim);
  std::vector<std::string> parts;
  for (const Dim& operand : node.operands) parts.push_back(number(operand));
  const bool is_natural =
      std::ranges::all_of(node.operands, [](const Dim& part) { return part.min() >= 0; });
  const auto call = [&](std::string_view function) {
    return formatted("{}({})", function, join(parts));
  };
  switch (node.kind) {
    case Kind::floor_div:
      return call(is_natural ? "natural_quotient" : "primitive::floor_quotient");
    case Kind::ceil_div:
      return formatted("(-primitive::floor_quotient(-{}, {}))", parts[0], parts[1]);
    case Kind::mod: return call(is_natural ? "natural_remainder" : "primitive::floor_remainder");
    case Kind::min: return call("min");
    case Kind::max: return call("max");
    case Kind::is_negative: return formatted("Index({} < 0)", parts[0]);
    case Kind::is_zero: return formatted("Index({} == 0)", parts[0]);
    case Kind::select: return formatted("({} ? {} : {})", parts[0], parts[1], parts[2]);
    default: return formatted("({})", join(parts, " * "));
  }
}

std::string KernelSource::split_index(const std::vector<std::size_t>& axes, const Shape& extents) {
  std::string text;
  for (std::size_t i = axes.size(); i-- > 1;) {
    // An empty tensor is never read, but its kernel must compile.
    text +=
        formatted("    Index i{} = take(rest, {});\n", axes[i], number(max(extents[axes[i]], 1)));
  }
  return axes.empty() ? text : text + formatted("    Index i{} = rest;\n", axes[0]);
}

std::string KernelSource::fault_pointer() {
  if (fault_.empty())
    fault_ = parameter("Fault*", ArgumentData{.kind = ArgumentData::Kind::fault}.to_argument());
  return fault_;
}

std::string KernelSource::raise(const std::string& message, std::string_view seen) {
  return formatted("{}->raise({}, {});\n", fault_pointer(), seen,
                   add_fault(state_of(tactic_).result, message));
}

std::string KernelSource::statement(std::size_t instruction, std::string_view is_live) {
  const Instruction& step = formula_.instructions[instruction];
  const auto defined = [&](const std::string& value) {
    return definition_text(step, instruction, value);
  };
  if (step.opcode == Opcode::scalar) {
    std::string& name = scalars_[instruction];
    if (name.empty()) name = parameter("i64", scalar_bits({{step}}, state_of(tactic_).request)[0]);
    return defined(from_bits(step, name));
  }
  if (is_approximate_[instruction] && !is_gelu(step.opcode))
    return defined(arithmetic_text(step, "for_16_bits"));
  if (step.opcode == Opcode::refuse_overflow) {
    return defined(formatted("v{}", step.operands[0])) +
           formatted("    overflow.is_seen |= {} & overflows(v{});\n", is_live,
                     join(step.operands, ", v"));
  }
  if (step.opcode != Opcode::refuse_nan && step.opcode != Opcode::checked)
    return defined(arithmetic_text(step));
  const std::string value = formatted("v{}", step.operands.at(0));
  if (step.opcode == Opcode::refuse_nan) {
    return defined(value) +
           formatted("    if ({0} && {1} != {1}) {2}", is_live, value, raise(nan_refusal, "0"));
  }
  const std::string text =
      defined(formatted("u64({0}) < u64({1}) ? {0} : -1", value, number(step.index[0])));
  return text +
         formatted("    if ({} && v{} < 0) {}", is_live, instruction, raise(step.text, value));
}

std::string KernelSource::headers() const {
  return formatted("using Index = {};\n{}{}\n", is_wide_ ? "i64" : "i32", formula_headers(),
                   embedded::pointwise_cuh);
}

std::string KernelSource::members() const {
  return join(parameters_, "",
              [](const std::string& each) { return formatted("  alignas(8) {};\n", each); });
}

void KernelSource::launch(const std::string& body, const Grid& grid) {
  const std::string watch =
      formula_.has(Opcode::refuse_overflow)
          ? formatted("  OverflowWatch overflow{{{}, {}}};\n", fault_pointer(),
                      add_fault(state_of(tactic_).result, overflow_refusal))
          : "";
  const std::string source = formatted(
      "{}__global__ __launch_bounds__({}) void pointwise({}) {{\n"
      "  wait_for_previous_kernel();\n  release_next_kernel();\n{}{}{}}}\n",
      headers(), grid.threads, join(parameters_), sizes_, watch, body);
  tactic_.kernel("pointwise")
      .source(source)
      .grid(tactic_.upper_bound(real(grid.blocks)))
      .block(grid.threads)
      .cluster(grid.cluster)
      .overlap_previous()
      .arg_list(arguments_);
}

}  // namespace opweld
