#include "onnx/export/blocks.hpp"

#include "builtins/control_flow.hpp"

#include "core/text.hpp"

namespace opweld {

BlockExporter::Names BlockExporter::add(const GraphData::Node& node, const Names& values) {
  if (node.is("read_number")) {
    define_number(number_symbol(node.attributes), values[0]);
    return values;
  }
  if (node.is("loop_start")) return start_loop(node, values);
  if (node.is("if_start")) {
    open_.push_back({{"If", "", {scalar(node, 0, boolean)}}, &node});
    builder_.start_body();
    return {""};
  }
  if (open_.empty()) fail("it ends a block that nothing starts");
  if (node.is("loop_end")) return end_loop(node, values);
  const bool is_then = node.is("if_else");
  open_.back().node.bodies.push_back(
      builder_.end_body(is_then ? "then_branch" : "else_branch", {},
                        described(node, values, is_then ? 0 : values.size() / 2)));
  if (!is_then) return end_block(node, 0);
  builder_.start_body();
  return Names(node.outputs.size());
}

// A first state counts the turns, for the shapes after the loop that depend on how many there were.
BlockExporter::Names BlockExporter::start_loop(const GraphData::Node& node, const Names& initials) {
  Open loop{{"Loop",
             "",
             {scalar(node, 0, i64), scalar(node, 1, boolean),
              builder_.constant(Tensor::of<std::int64_t>({}, {0}))}},
            &node};
  loop.node.inputs.insert(loop.node.inputs.end(), initials.begin(), initials.end());
  for (const DType dtype : {i64, boolean, i64})
    loop.inputs.push_back({builder_.new_name(node.name + "/turn"), dtype});
  define_number(LoopSymbols{node.attributes.at("name").data}.index(), loop.inputs[0].name);
  Names outputs{""};
  for (const int state : std::span(node.outputs).subspan(1)) {
    const GraphData::Value& value = graph_.values[state];
    loop.inputs.push_back({outputs.emplace_back(builder_.new_name(value.name)), value.operand.dtype,
                           value.operand.shape});
    define_extents(node, state, outputs.back());
  }
  open_.push_back(std::move(loop));
  builder_.start_body();
  return outputs;
}

BlockExporter::Names BlockExporter::end_loop(const GraphData::Node& node, const Names& values) {
  Open& loop = open_.back();
  const LoopSymbols symbols{loop.start->attributes.at("name").data};
  Values outputs = described(node, values, node.attributes.at("states").as<std::int64_t>());
  const std::string count = builder_.node(
      "Add", {loop.inputs[2].name, builder_.constant(Tensor::of<std::int64_t>({}, {1}))});
  outputs.insert(outputs.begin(), {{scalar(node, 0, boolean), boolean}, {count, i64}});
  loop.node.bodies.push_back(builder_.end_body("body", loop.inputs, outputs));
  Names results = end_block(node, 1);
  define_number(symbols.index(), builder_.model.nodes.back().outputs[0]);
  return results;
}

BlockExporter::Names BlockExporter::end_block(const GraphData::Node& node,
                                              std::size_t spare_outputs) {
  OnnxModel::Node& whole = builder_.model.nodes.emplace_back(std::move(open_.back().node));
  const GraphData::Node& start = *open_.back().start;
  open_.pop_back();
  while (whole.outputs.size() < spare_outputs + node.outputs.size())
    whole.outputs.push_back(builder_.new_name(node.name));
  Names results(whole.outputs.begin() + spare_outputs, whole.outputs.end());
  for (std::size_t i = 0; i < results.size(); ++i)
    define_extents(start, node.outputs[i], results[i]);
  return results;
}

std::string BlockExporter::scalar(const GraphData::Node& node, std::size_t number, DType dtype) {
  const std::string value = builder_.node(
      "Squeeze", {builder_.numbers({graph_.values[node.input("numbers")].operand.values[number]})});
  return dtype == i64 ? value : builder_.cast(value, dtype);
}

BlockExporter::Values BlockExporter::described(const GraphData::Node& node, const Names& values,
                                               std::size_t first) const {
  Values all;
  for (std::size_t i = first; i < values.size(); ++i) {
    const Operand& operand =
        graph_.values[node.inputs.end()[static_cast<int>(i - values.size())]].operand;
    all.push_back({values[i], operand.dtype, operand.shape});
  }
  return all;
}

// Outside a block, only a tensor's own shape tells an extent that the block decided.
void BlockExporter::define_extents(const GraphData::Node& start, int value,
                                   const std::string& name) {
  const Shape& shape = graph_.values[value].operand.shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    // What was defined before the block, and so is there wherever it is read, stays as it is.
    const std::vector<int> holders = graph_.holders_of_sizes({shape[axis]});
    if (std::ranges::none_of(holders, [&](int holder) { return holder >= start.outputs[0]; }))
      continue;
    builder_.redefine(shape[axis], [this, name, axis] {
      return builder_.node("Shape", {name}, {{"start", axis}, {"end", axis + 1}});
    });
  }
}

void BlockExporter::define_number(const Dim& symbol, const std::string& scalar_name) {
  builder_.redefine(symbol, [this, scalar_name] {
    return builder_.node("Unsqueeze", {scalar_name, builder_.numbers({0})});
  });
}

}  // namespace opweld
