// An `einsum` becomes transposes, sums and `matmul`s, one operand after another.
#include "builtins/gemm/einsum.hpp"
#include "graph/writer.hpp"
#include "passes/passes.hpp"

namespace opweld {
namespace {

// A tensor with a letter for each axis.
struct Labelled {
  Expr value;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
  Dim dim(char label) const { return value.dim(static_cast<int>(labels.find(label))); }

  template <class Test>
  std::string labels_where(const Test& test) const {
    std::string chosen;
    std::ranges::copy_if(labels, std::back_inserter(chosen), test);
    return chosen;
  }

  Shape dims(const std::string& some) const {
    Shape shape;
    for (const char label : some) shape.push_back(dim(label));
    return shape;
  }

  // With these axes in this order, and summed over the others.
  Expr arranged(const std::string& wanted) const {
    Axes order;
    for (const char label :
         wanted + labels_where([&](char own) { return wanted.find(own) == std::string::npos; }))
      order.push_back(static_cast<int>(labels.find(label)));
    const Expr moved = value.transpose(order);
    return moved.sum(moved.axes_from(static_cast<int>(wanted.size())));
  }
};

// `needed` has the labels of the result, and of the operands that are still to come.
Labelled contracted(const Labelled& a, const Labelled& b, const std::string& needed) {
  const auto is_needed = [&](char label) { return needed.find(label) != std::string::npos; };
  const std::string batch =
      a.labels_where([&](char label) { return b.has(label) && is_needed(label); });
  const std::string depth =
      a.labels_where([&](char label) { return b.has(label) && !is_needed(label); });
  const std::string rows =
      a.labels_where([&](char label) { return !b.has(label) && is_needed(label); });
  const std::string columns =
      b.labels_where([&](char label) { return !a.has(label) && is_needed(label); });
  const auto as_matrices = [&](const Labelled& own, const std::string& first,
                               const std::string& second) {
    Shape shape = own.dims(batch);
    shape.insert(shape.end(), {volume(own.dims(first)), volume(own.dims(second))});
    return own.arranged(batch + first + second).reshape(shape);
  };
  const Expr left = as_matrices(a, rows, depth);
  const Expr right = as_matrices(b, depth, columns);
  const Expr product = depth.empty() ? left * right : left.writer().call("matmul", {left, right});
  const auto first = static_cast<int>(batch.size());
  return {product.reshape_axes(first + 1, 1, b.dims(columns)).reshape_axes(first, 1, a.dims(rows)),
          batch + rows + columns};
}

Outcome lower_einsum(const Match& match) {
  Writer writer(match.editor, match.root);
  std::vector<Shape> shapes;
  for (const int input : match.root.inputs) shapes.push_back(writer[input].shape());
  const Equation equation(match.root.attributes.at("equation").data, shapes);
  const DType dtype = writer[match.root.outputs[0]].dtype();
  if (!is_float(dtype) || dtype == f64) return declined(formatted("no GEMM takes {}", dtype));

  std::map<char, Dim> extents;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    for (std::size_t axis = 0; axis < shapes[i].size(); ++axis) {
      const char label = equation.inputs[i][axis];
      if (std::ranges::count(equation.inputs[i], label) > 1) return declined("it takes a diagonal");
      if (identical(shapes[i][axis], 0)) return declined("it has an empty axis");
      Dim& extent = extents.try_emplace(label, 1).first->second;
      extent = writer.broadcast_extent(extent, shapes[i][axis]);
    }
  }
  const auto operand = [&](std::size_t i) {
    Shape whole;
    for (const char label : equation.inputs[i]) whole.push_back(extents[label]);
    return Labelled{writer[match.root.inputs[i]].broadcast(whole), equation.inputs[i]};
  };
  Labelled result = operand(0);
  for (std::size_t i = 1; i < shapes.size(); ++i)
    result = contracted(result, operand(i),
                        equation.output + join(std::span(equation.inputs).subspan(i + 1), ""));
  return writer.replace_with(result.arranged(equation.output));
}

}  // namespace

Rules einsum_rules() { return {{"einsum to matmul", pattern::op("einsum"), lower_einsum}}; }

}  // namespace opweld
