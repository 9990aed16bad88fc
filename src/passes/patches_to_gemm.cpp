// A convolution that only cuts an image of few channels into patches is a GEMM of the patches.
#include "builtins/arrangement.hpp"
#include "passes/passes.hpp"

namespace opweld {
namespace {

Outcome as_gemm_of_patches(const Match& match) {
  Editor& editor = match.editor;
  GraphData::Node& node = match.root;
  const auto pair = [&](const char* name) {
    const auto given = node.attributes.at(name).as<Axes>();
    return Axes{given.front(), given.back()};
  };
  const Shape x = editor.operand(node.input("x")).shape;
  const Shape weight = editor.operand(match["weight"]).shape;
  const Shape y = editor.operand(node.outputs[0]).shape;
  const Axes patch{weight[2].value(), weight[3].value()};
  const bool tiles = pair("stride") == patch && pair("padding") == Axes{0, 0} &&
                     pair("dilation") == Axes{1, 1} &&
                     (x[2] % patch[0] == 0 && x[3] % patch[1] == 0).always();
  const bool is_plain = node.attributes.at("groups").as<int>() == 1 &&
                        !node.attributes.at("transposed").as<bool>() && node.input("residual") < 0;
  if (!tiles || !is_plain || weight[1].value() >= patch[1]) return {};

  const auto reshaped = [&](int value, const Shape& shape) {
    return editor.add(node, "reshape", {value, editor.graph().add_shape(shape)});
  };
  const Dim depth = x[1] * patch[0] * patch[1];
  const int cut = reshaped(node.input("x"), {x[0], x[1], y[2], patch[0], y[3], patch[1]});
  const int rows =
      reshaped(editor.add(node, "transpose", {cut}, {{"order", Axes{0, 2, 4, 1, 3, 5}}}),
               {x[0], y[2], y[3], depth});
  const int gemm = editor.add(
      node, "linear", {rows, reshaped(match["weight"], {y[1], depth}), node.input("bias")},
      {{"activation", node.attributes.at("activation")}, {"tf32", node.attributes.at("tf32")}});
  editor.replace(node, editor.graph().make_node(node.layer, "transpose", {gemm},
                                                {{"order", Axes{0, 3, 1, 2}}}));
  return fired();
}

}  // namespace

Rules patch_rules() {
  using namespace pattern;
  return {{"patches to GEMM", op("conv2d", {{"weight", constant("weight")}}), as_gemm_of_patches}};
}

}  // namespace opweld
