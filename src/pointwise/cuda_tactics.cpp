#include <algorithm>
#include <bit>

#include "core/text.hpp"
#include "embedded/pointwise.cuh.hpp"
#include "embedded/primitives.cuh.hpp"
#include "op/builders.hpp"
#include "pointwise/iteration.hpp"
#include "pointwise/loops.hpp"
#include "pointwise/scalar_node.hpp"
#include "pointwise/tactics.hpp"

namespace opweld {
namespace {

constexpr int threads = 128;

std::string type(DType dtype) { return TemplateArgument(dtype).text; }

class Generator {
 public:
  explicit Generator(Tactic& tactic) : tactic_(tactic), iteration_(plan_iteration(tactic)) {}

  void rows(bool vectorised) {
    const std::vector<Iteration::Tensor> tensors = iteration_.tensors();
    std::int64_t widest = 1;
    for (const auto& tensor : tensors) widest = std::max(widest, size_of(tensor.dtype));
    const std::int64_t lanes = vectorised ? 16 / widest : 1;
    Shape shape = iteration_.shape;
    tactic_.guard(shape.back() % lanes == 0);
    shape.back() = shape.back() / lanes;
    std::string body =
        formatted("  i64 rest = i64(blockIdx.x) * {} + threadIdx.x;\n  if (rest >= {}) return;\n",
                  threads, number(volume(shape)));
    for (std::size_t axis = shape.size(); axis-- > 1;) {
      body +=
          formatted("  const i64 i{0} = rest % {1};\n  rest /= {1};\n", axis, number(shape[axis]));
    }
    body += "  const i64 i0 = rest;\n  wait_for_previous_kernel();\n  release_next_kernel();\n";
    std::string stores;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const auto& tensor = tensors[i];
      const bool is_input = i < iteration_.inputs.size();
      const TensorDesc desc(tactic_.state().result.operands[tensor.position], tensor.position);
      parameters_.push_back(
          formatted("{}{}* p{}", is_input ? "const " : "", type(tensor.dtype), i));
      arguments_.emplace_back(desc);
      std::string address = formatted("p{}", i);
      const bool whole = identical(tensor.strides.back(), 1);
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        const Dim stride = tensor.strides[axis] * (axis + 1 == shape.size() ? lanes : 1);
        address += formatted(" + i{} * {}", axis, number(stride));
        if (whole) tactic_.guard(stride % lanes == 0);
      }
      if (whole) tactic_.guard(desc.aligned(lanes * size_of(tensor.dtype)));
      const std::string step = number(tensor.strides.back());
      if (is_input) {
        body += whole
                    ? formatted("  const auto t{} = load<{}>({});\n", i, lanes, address)
                    : formatted("  const auto t{} = read<{}>({}, {});\n", i, lanes, address, step);
      } else {
        body += formatted("  Vector<{}, {}> t{};\n", type(tensor.dtype), lanes, i);
        stores += whole ? formatted("  store({}, t{});\n", address, i)
                        : formatted("  write({}, {}, t{});\n", address, step, i);
      }
    }
    body += formatted("#pragma unroll\n  for (int lane = 0; lane < {}; ++lane) {{\n{}  }}\n{}",
                      lanes, formula(), stores);
    tactic_.kernel("pointwise")
        .source(formatted("{}{}\n__global__ void pointwise({}) {{\n{}}}\n",
                          embedded::primitives_cuh, embedded::pointwise_cuh, join(parameters_),
                          body))
        .grid(cdiv(volume(shape), threads))
        .block(threads)
        .overlap_previous()
        .arg_list(arguments_);
  }

 private:
  std::string number(const Dim& dim) {
    if (dim.is_constant()) return formatted("{}L", dim);
    arguments_.emplace_back(dim);
    parameters_.push_back(formatted("i64 n{}", arguments_.size()));
    return formatted("n{}", arguments_.size());
  }

  std::string formula() {
    const Formula& formula = tactic_.state().signature.formula.value();
    std::string text;
    for (std::size_t i = 0; i < formula.instructions.size(); ++i) {
      const Instruction& in = formula.instructions[i];
      std::string value;
      if (in.name == "input") {
        value = formatted("t{}[lane]", iteration_.input_index(in.integer));
      } else if (in.name == "cast") {
        value = formatted("convert<{}>(v{})", type(in.dtype), in.operands[0]);
      } else if (in.operands.empty()) {
        arguments_.push_back(is_float(in.dtype) ? Argument(in.real) : Argument(in.integer));
        parameters_.push_back(formatted("{} s{}", is_float(in.dtype) ? "f64" : "i64", i));
        value = formatted("s{}", i);
      } else {
        value = formatted("primitive::{}(v{})", in.name, join(in.operands, ", v"));
      }
      text += formatted("    const auto v{} = convert<{}>({});\n", i, type(compute_type(in.dtype)),
                        value);
    }
    for (std::size_t i = 0; i < formula.results.size(); ++i) {
      text += formatted("    t{}[lane] = convert<{}>(v{});\n", iteration_.inputs.size() + i,
                        type(iteration_.outputs[i].dtype), formula.results[i]);
    }
    return text;
  }

  Tactic& tactic_;
  Iteration iteration_;
  std::vector<std::string> parameters_;
  std::vector<Argument> arguments_;
};

}  // namespace

void add_cuda_tactics(const Declaration& declaration) {
  declaration.cuda("vectors", [](Tactic& t) { Generator(t).rows(true); });
  declaration.cuda("elements", [](Tactic& t) {
    t.last_resort();
    Generator(t).rows(false);
  });
}

}  // namespace opweld
