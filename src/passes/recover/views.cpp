// Chains of views become short, so that other rules meet one spelling.
#include "core/layout.hpp"
#include "graph/writer.hpp"
#include "passes/passes.hpp"
#include "passes/recover/reading.hpp"

namespace opweld {
namespace {

// A node that has a rule on shapes to check must stay.
bool checks_shapes(const Editor& editor, const GraphData::Node& node) {
  return !node.definition->signature(editor.graph().request_of(node)).constraints.empty();
}

Outcome join_reshapes(const Match& match) {
  if (checks_shapes(match.editor, match.node("inner"))) return {};
  Writer writer(match.editor, match.root);
  return writer.replace_with(writer[match["x"]]);
}

// Reshapes and transposes that only reorder the axes of an earlier value are one transpose.
Outcome join_as_transpose(const Match& match) {
  constexpr std::size_t max_chain = 4;
  Editor& editor = match.editor;
  const Shape result = editor.operand(match.root.outputs[0]).shape;
  std::vector<const GraphData::Node*> chain{&match.root};
  while (chain.size() < max_chain) {
    const GraphData::Node* earlier = made_by(editor, chain.back()->input("x"), "reshape|transpose");
    if (earlier == nullptr) return {};
    chain.push_back(earlier);
    const Shape source = editor.operand(earlier->input("x")).shape;
    if (source.size() != result.size()) continue;

    const Shape dense = dense_strides(source);
    std::optional<Shape> strides = dense;
    for (auto node = chain.rbegin(); node != chain.rend() && strides; ++node) {
      Request request = editor.graph().request_of(**node);
      request.inputs[0].strides = *strides;
      const ResolvedTactic view = (*node)->definition->tactics(request).at(0);
      const bool is_free =
          reads_in_place(request.inputs[0], view.operands[0]) && !checks_shapes(editor, **node);
      strides = is_free ? std::optional(view.operands.back().strides) : std::nullopt;
    }
    Axes order;
    for (std::size_t axis = 0; strides && axis < result.size(); ++axis) {
      const auto shows = [&](std::int64_t own) {
        return std::ranges::count(order, own) == 0 && identical(source[own], result[axis]) &&
               (identical(result[axis], 1) || identical(dense[own], (*strides)[axis]));
      };
      std::int64_t own = 0;
      while (own < std::ssize(source) && !shows(own)) ++own;
      if (own < std::ssize(source)) order.push_back(own);
    }
    if (order.size() != result.size() || !strides) continue;
    Writer writer(editor, match.root);
    return writer.replace_with(writer[earlier->input("x")].transpose(order));
  }
  return {};
}

}  // namespace

Rules view_rules() {
  using namespace pattern;
  return {{"join reshapes", op("reshape", {{"x", op("reshape", {{"x", any("x")}}).as("inner")}}),
           join_reshapes},
          {"join views as a transpose", op("reshape|transpose"), join_as_transpose}};
}

}  // namespace opweld
