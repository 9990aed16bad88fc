#include "builtins/gemm/einsum.hpp"

#include "builtins/builtins.hpp"
#include "codegen/indices.hpp"
#include "core/text.hpp"
#include "operator/onnx_form.hpp"
#include "opweld/formula.hpp"

namespace opweld {
namespace {

constexpr std::string_view ellipsis_labels = "01234567";

// With `count` labels in place of its ellipsis, if it has one.
std::string without_ellipsis(std::string term, std::size_t count) {
  const std::size_t dots = term.find("...");
  if (dots != std::string::npos) term.erase(dots, 3);
  if (!std::ranges::all_of(term, [](unsigned char letter) { return std::isalpha(letter) != 0; }))
    fail("a term of an equation has letters and at most one ellipsis, not {}", term);
  if (dots != std::string::npos)
    term.insert(dots, ellipsis_labels.substr(max_rank - std::min(count, max_rank)));
  return term;
}

std::vector<Shape> operand_shapes(const Arguments& arguments) {
  std::vector<Shape> shapes;
  while (shapes.size() < arguments.count("x"))
    shapes.push_back(arguments.input("x", shapes.size()).shape());
  return shapes;
}

// A label for each loop, those of the output first, and the loops' extents.
struct EinsumLoops {
  EinsumLoops(const Arguments& arguments, const std::function<void(const Condition&)>& require)
      : equation(arguments.attr<std::string>("equation"), operand_shapes(arguments)),
        labels(equation.output),
        extents(labels.size(), 1) {
    for (std::size_t i = 0; i < equation.inputs.size(); ++i) {
      for (std::size_t axis = 0; axis < equation.inputs[i].size(); ++axis) {
        const char label = equation.inputs[i][axis];
        if (labels.find(label) == std::string::npos) labels += label;
        extents.resize(labels.size(), 1);
        Dim& extent = extents[labels.find(label)];
        extent = broadcast_shape({{extent}, {arguments.input("x", i).shape()[axis]}}, require)[0];
      }
    }
  }

  Equation equation;
  std::string labels;
  Shape extents;
};

void einsum_shapes(Signature& s) {
  EinsumLoops loops(s, [&](const Condition& holds) {
    s.require(holds, "the axes that have one letter do not broadcast");
  });
  for (std::size_t i = 1; i < s.count("x"); ++i)
    s.require(s.input("x", i).dtype() == s.input("x").dtype(), "each x must have one type");
  loops.extents.resize(loops.equation.output.size());
  s.output("y", s.input("x").dtype(), loops.extents);
}

void einsum_formula(Indices& f) {
  const EinsumLoops loops(f, {});
  const std::size_t kept = loops.equation.output.size();
  std::vector<int> summed;
  for (std::size_t loop = kept; loop < loops.labels.size(); ++loop)
    summed.push_back(static_cast<int>(loop));
  const Shape at = f.over(loops.extents, summed);
  std::optional<Scalar> product;
  for (std::size_t i = 0; i < f.count("x"); ++i) {
    Shape whole;
    Shape index;
    for (const char label : loops.equation.inputs[i]) {
      whole.push_back(loops.extents[loops.labels.find(label)]);
      index.push_back(at[loops.labels.find(label)]);
    }
    const Scalar element =
        f.load("x", broadcast_index(f.input("x", i).shape(), whole, index), true, i);
    product = product ? *product * element : element;
  }
  f.store("y", Shape(at.begin(), at.begin() + kept),
          summed.empty() ? product.value() : row_sum(product.value()));
}

std::string einsum_in_onnx(OnnxForm& f) {
  std::vector<std::string> operands;
  while (operands.size() < f.count("x")) operands.push_back(f.tensor("x", operands.size()));
  return f.node("Einsum", operands, {{"equation", f.attr("equation")}});
}

}  // namespace

Equation::Equation(std::string_view text, const std::vector<Shape>& shapes) {
  std::string dense(text);
  std::erase(dense, ' ');
  const std::size_t arrow = dense.find("->");
  const std::vector<std::string> terms = split(dense.substr(0, arrow), ',');
  if (terms.size() != shapes.size())
    fail("the equation {} is not for {} tensors", text, shapes.size());
  std::size_t widest = 0;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    const std::size_t rank = shapes[i].size();
    const std::size_t hidden = rank - std::min(rank, without_ellipsis(terms[i], 0).size());
    if (inputs.emplace_back(without_ellipsis(terms[i], hidden)).size() != rank)
      fail("the term {} does not fit {}", terms[i], shapes[i]);
    widest = std::max(widest, hidden);
  }
  const std::string all = join(inputs, "");
  output = without_ellipsis(arrow == std::string::npos ? "..." : dense.substr(arrow + 2), widest);
  for (char letter = 'A'; arrow == std::string::npos && letter <= 'z'; ++letter) {
    if (std::ranges::count(all, letter) == 1) output += letter;
  }
  for (const char label : output) {
    if (std::ranges::count(output, label) > 1 || all.find(label) == std::string::npos)
      fail("each letter of the result of {} must occur there once, and in an operand", text);
  }
}

void declare_einsum(PackBuilder& pack) {
  const Dim depth = some("depth", 40);
  with_onnx(einsum_in_onnx, pack.op("einsum"))
      .doc("The sum of products that an equation such as `bij,bjk->bik` describes, as in NumPy.")
      .variadic_input("x", {f32, f16, bf16, f64, i32, i64})
      .attr<std::string>("equation")
      .output("y")
      .shapes(einsum_shapes)
      .formula(einsum_formula)
      .example({{"x", {2, some("rows", 9), depth}}, {"x", {depth, 7}}},
               {{"equation", "...ij,jk->...ki"}});
}

}  // namespace opweld
