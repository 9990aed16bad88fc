#include "codegen/cuda/kernel_source.hpp"

#include <algorithm>
#include <bit>

#include "codegen/cpu/loops.hpp"
#include "codegen/scalar_node.hpp"
#include "core/dim/dim_node.hpp"
#include "core/text.hpp"
#include "embedded/pointwise.cuh.hpp"
#include "embedded/primitives.cuh.hpp"
#include "operator/builders.hpp"

namespace opweld {
namespace {

// Leaves room for the indices of a last, partly empty block.
constexpr double narrow_limit = 0x7f000000;

std::string type_text(DType dtype) { return TemplateArgument(dtype).text; }

bool needs_64_bits(const Iteration& iteration) {
  const auto largest = [](const Dim& dim) {
    return std::max(-static_cast<double>(dim.min()), static_cast<double>(dim.max()));
  };
  double count = 1;
  for (const Dim& extent : iteration.shape) count *= largest(extent);
  for (const Iteration::Tensor& tensor : iteration.tensors()) {
    double reach = 0;
    for (std::size_t axis = 0; axis < iteration.shape.size(); ++axis) {
      reach += largest(tensor.strides[axis]) * std::max(largest(iteration.shape[axis]) - 1, 1.0);
    }
    count = std::max(count, reach);
  }
  return count > narrow_limit;
}

// Numbers travel as 64 bits, which spells infinities and NaNs exactly too.
std::string from_bits(const Instruction& number, const std::string& bits) {
  return is_float(number.dtype) ? formatted("__longlong_as_double({})", bits) : bits;
}

}  // namespace

KernelSource::KernelSource(Tactic& tactic, const Iteration& iteration, bool for_any_size)
    : tactic_(tactic),
      shape_(iteration.shape),
      tensors_(iteration.tensors()),
      inputs_(iteration.inputs.size()),
      is_wide_(for_any_size || needs_64_bits(iteration)) {
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    parameters_.push_back(formatted("{}{}* p{}", is_input(i) ? "const " : "", type(i), i));
    arguments_.emplace_back(
        TensorDesc(tactic.state().result.operands[tensors_[i].position], tensors_[i].position));
  }
}

std::string KernelSource::type(std::size_t tensor) const {
  return type_text(tensors_[tensor].dtype);
}

std::string KernelSource::parameter(std::string_view type, Argument value) {
  std::string name = formatted("n{}", arguments_.size());
  parameters_.push_back(formatted("{} {}", type, name));
  arguments_.push_back(std::move(value));
  return name;
}

std::pair<Dim, std::string> KernelSource::counted(const Dim& count) {
  for (const Size& size : tactic_.state().request.sizes) {
    const Dim factor = substitute(
        count, [&](const Dim& symbol) { return identical(symbol, size.symbol) ? 1 : symbol; });
    if (!identical(count, factor * size.symbol) || size.upper.max() >= std::int64_t{1} << 31U)
      continue;
    // The low 32 bits, whichever type it has. One out of range is reported only when the run ends.
    const std::string pointer = parameter("const void*", tactic_.on_device(size.symbol));
    return {factor * size.upper, formatted("min(*static_cast<const u32*>({}), {}) * {}", pointer,
                                           parameter("u32", size.upper), parameter("i64", factor))};
  }
  return {count, parameter("i64", count)};
}

std::string KernelSource::number(const Dim& dim) {
  if (dim.is_constant()) return formatted("Index({})", dim);
  for (const auto& [known, name] : numbers_) {
    if (identical(known, dim)) return name;
  }
  return numbers_.emplace_back(dim, parameter("Index", dim)).second;
}

std::string KernelSource::split_index(const std::vector<std::size_t>& axes, const Shape& extents) {
  std::string text;
  for (std::size_t i = axes.size(); i-- > 1;) {
    // An empty tensor is never launched, but its kernel must compile.
    text +=
        formatted("    Index i{} = take(rest, {});\n", axes[i], number(max(extents[axes[i]], 1)));
  }
  return text + formatted("    Index i{} = rest;\n", axes.at(0));
}

std::string KernelSource::address(std::size_t tensor, const std::vector<std::size_t>& axes) {
  std::string offset = "0";
  for (const std::size_t axis : axes) {
    const Dim& stride = tensors_[tensor].strides[axis];
    if (!identical(stride, 0)) offset += formatted(" + i{} * {}", axis, number(stride));
  }
  return formatted("p{} + ({})", tensor, offset);
}

void KernelSource::guard_vectors(std::size_t tensor, std::int64_t lanes, const Dim& first,
                                 const std::vector<std::size_t>& axes) {
  const std::int64_t bytes = size_of(tensors_[tensor].dtype);
  const Dim address = tactic_.state().result.operands[tensors_[tensor].position].address;
  tactic_.guard((address + first * bytes) % std::min<std::int64_t>(lanes * bytes, 16) == 0);
  for (const std::size_t axis : axes) tactic_.guard(tensors_[tensor].strides[axis] % lanes == 0);
}

std::string KernelSource::compute(std::string_view element) const {
  std::vector<std::string> elements;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    elements.emplace_back(element);
    elements.back().replace(element.find("{0}"), 3, std::to_string(i));
  }
  return formatted("formula({});\n", join(elements));
}

std::string KernelSource::formula_function() {
  const Formula& formula = tactic_.state().signature.formula.value();
  const Shape scalars = scalar_bits(formula, tactic_.state().request);
  auto scalar = scalars.begin();
  std::size_t input = 0;
  std::string body;
  for (std::size_t i = 0; i < formula.instructions.size(); ++i) {
    const Instruction& step = formula.instructions[i];
    std::string value;
    if (step.name == "input") {
      value = formatted("e{}", input++);
    } else if (step.name == "scalar") {
      value = from_bits(step, parameter("i64", *scalar++));
    } else if (step.name == "constant") {
      value =
          from_bits(step, formatted("i64({}ul)", static_cast<std::uint64_t>(constant_bits(step))));
    } else if (step.name == "cast") {
      value = formatted("convert<{}>(v{})", type_text(step.dtype), step.operands.at(0));
    } else if (step.name == refuse_nan_name) {
      value = formatted("v{}", step.operands.at(0));
      body += formatted("    if ({0} != {0}) {1}->raise(0);\n", value,
                        parameter("Fault*", tactic_.fault(nan_refusal)));
    } else {
      // A formula may come from a pack, so only a known name reaches the text.
      find_loop(step.name, compute_type(formula.instructions.at(step.operands.back()).dtype));
      value = formatted("primitive::{}(v{})", step.name, join(step.operands, ", v"));
    }
    body += formatted("    const auto v{} = convert<{}>({});\n", i,
                      type_text(compute_type(step.dtype)), value);
  }
  std::vector<std::string> elements;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    elements.push_back(formatted("{}{} e{}", type(i), is_input(i) ? "" : "&", i));
    if (!is_input(i)) {
      body +=
          formatted("    e{} = convert<{}>(v{});\n", i, type(i), formula.results.at(i - inputs_));
    }
  }
  return formatted("  const auto formula = [&]({}) {{\n{}  }};\n", join(elements), body);
}

void KernelSource::launch(const std::string& body, const Dim& blocks, int threads) {
  const std::string formula = formula_function();
  const std::string source = formatted(
      "using Index = {};\n{}{}\n__global__ __launch_bounds__({}) void pointwise({}) {{\n{}"
      "  wait_for_previous_kernel();\n  release_next_kernel();\n{}}}\n",
      is_wide_ ? "i64" : "i32", embedded::primitives_cuh, embedded::pointwise_cuh, threads,
      join(parameters_), formula, body);
  tactic_.kernel("pointwise")
      .source(source)
      .grid(blocks)
      .block(threads)
      .overlap_previous()
      .arg_list(arguments_);
}

}  // namespace opweld
