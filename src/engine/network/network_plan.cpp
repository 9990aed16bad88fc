#include "engine/network/network_plan.hpp"

#include <algorithm>

#include "core/dim/dim_node.hpp"
#include "core/layout.hpp"
#include "core/text.hpp"
#include "engine/network/network_operator.hpp"
#include "onnx/export/export.hpp"

namespace opweld {
namespace {

BuiltNetwork run_builder(const NetworkBuild& build, const NetworkSource& source,
                         std::function<ShapeRange(const NetworkTensor&)> range_of) {
  const auto gpu = gpu_of(build.device);
  const Gpu::Scope scope(gpu.get());
  const NetworkSettings settings{std::move(range_of), build.recipe.workspace_bytes,
                                 build.recipe.optimization_level, build.recipe.tf32};
  return source.build ? source.build(settings) : build.tensorrt.build(source, settings);
}

// `graph` has the inputs, in the order of `facts`. The first `named` outputs are the engine's.
BuiltPlan plan_around(const NetworkBuild& build, GraphData graph, const NetworkFacts& facts,
                      std::size_t named, Buffer network) {
  graph.nodes.clear();
  const std::vector<GraphData::Port> stated = std::exchange(graph.outputs, {});
  std::vector<int> inputs;
  for (const GraphData::Port& input : graph.inputs) inputs.push_back(input.value);
  Attribute saved = Bytes();
  saved.data = wire::encode(facts);
  GraphData::Node node =
      graph.make_node("", Network::declare(facts, nullptr), inputs, {{"facts", saved}});
  graph.resolve(node);
  for (std::size_t i = 0; i < named; ++i)
    graph.outputs.push_back({facts.outputs[i].name, node.outputs[i],
                             i < stated.size() ? stated[i].options : InputOptions()});
  graph.nodes.push_back(std::move(node));
  BuiltPlan built = build_plan(std::move(graph), {build.recipe.target}, build.store);
  built.network = std::move(network);
  return built;
}

// Makes each size that an output's shape has an output too, so that the plan can read it.
std::vector<Size> add_size_outputs(GraphData& graph) {
  Shape extents;
  for (const GraphData::Port& output : graph.outputs) {
    const Shape& shape = graph.values[output.value].operand.shape;
    extents.insert(extents.end(), shape.begin(), shape.end());
  }
  std::vector<Size> all;
  std::vector<Size> shown;
  for (const GraphData::Node& node : graph.nodes) {
    for (Size size : node.definition->signature(graph.request_of(node)).sizes) {
      size.upper = at_upper_bounds(size.upper, all);
      size.typical = at_upper_bounds(size.typical, all);
      all.push_back(size);
      const std::string name(symbol_name(size.symbol));
      if (std::none_of(extents.begin(), extents.end(),
                       [&](const Dim& dim) { return mentions(dim, name); }))
        continue;
      const int holder = node.outputs[size.output];
      size.output = 0;
      while (size.output < std::ssize(graph.outputs) && graph.outputs[size.output].value != holder)
        ++size.output;
      if (size.output == std::ssize(graph.outputs))
        graph.outputs.push_back({"size of " + name, holder});
      shown.push_back(size);
    }
  }
  return shown;
}

ShapeRange range_in(const GraphData& graph, const NetworkTensor& wanted) {
  for (const GraphData::Port& input : graph.inputs) {
    if (input.name != wanted.name) continue;
    const Operand& operand = graph.values[input.value].operand;
    // A shape input that nothing reads as a shape is a plain tensor to TensorRT.
    if (wanted.is_shape && !operand.has_values)
      fail("{} decides a shape, so it must be a shape input", input.name);
    return range_of(wanted.is_shape ? operand.values : operand.shape, graph.typical);
  }
  return {};
}

ShapeRange range_among(const ShapeRanges& ranges, const NetworkTensor& input) {
  const auto found = ranges.find(input.name);
  if (found == ranges.end() &&
      (input.is_shape || std::count(input.shape.begin(), input.shape.end(), -1) > 0)) {
    fail("the input {} is {}{}, so it needs a range; give one with EngineOptions::shapes",
         input.name, input.dtype, input.shape);
  }
  return found != ranges.end() ? found->second : ShapeRange{input.shape, input.shape, input.shape};
}

GraphData with_inputs(const std::vector<NetworkTensor>& inputs, const ShapeRanges& ranges) {
  const Graph graph({}, ranges);
  for (const NetworkTensor& input : inputs) {
    const std::size_t count = input.is_shape ? volume(input.shape) : input.shape.size();
    std::vector<Axis> axes;
    for (std::size_t axis = 0; axis < count; ++axis) {
      const Axis ranged(formatted("input{}_{}", state_of(graph).inputs.size(), axis), 0, 0, 0);
      axes.push_back(input.is_shape || input.shape[axis] < 0 ? ranged : Axis(input.shape[axis]));
    }
    if (input.is_shape) {
      graph.shape_input(input.name, axes);
    } else {
      graph.input(input.name, input.dtype, axes);
    }
  }
  check_ranges(state_of(graph));
  return state_of(graph);
}

}  // namespace

BuiltPlan build_network(const NetworkBuild& build, const GraphData& graph) {
  GraphData exported = graph;
  NetworkFacts facts{.sizes = add_size_outputs(exported)};
  const std::string onnx = encode_onnx(to_onnx(for_export(exported, build.recipe.numerics(), f16)));
  BuiltNetwork built = run_builder(
      build, {onnx}, [&](const NetworkTensor& input) { return range_in(graph, input); });
  for (const GraphData::Port& input : graph.inputs) {
    const auto is_it = [&](const NetworkTensor& tensor) { return tensor.name == input.name; };
    const auto found = std::find_if(built.inputs.begin(), built.inputs.end(), is_it);
    if (found == built.inputs.end())
      fail("TensorRT dropped the input {}; remove it from the graph", input.name);
    const DType stated = graph.values[input.value].operand.dtype;
    if (!found->is_shape && found->dtype != stated) {
      fail("TensorRT takes the input {} as {}, not {}; cast it before the engine", input.name,
           found->dtype, stated);
    }
    facts.inputs.push_back({input.name, found->dtype, {}, found->is_shape});
  }
  for (const GraphData::Port& output : exported.outputs) {
    const Operand& operand = graph.values[output.value].operand;
    facts.outputs.push_back({output.name, operand.dtype, operand.shape});
  }
  const auto has_sizes = [&](const GraphData::Node& node) {
    return !node.definition->signature(graph.request_of(node)).sizes.empty();
  };
  facts.waits = built.waits || std::any_of(graph.nodes.begin(), graph.nodes.end(), has_sizes);
  return plan_around(build, graph, facts, graph.outputs.size(), std::move(built.bytes));
}

BuiltPlan build_network(const NetworkBuild& build, const NetworkSource& source,
                        const ShapeRanges& ranges) {
  BuiltNetwork built = run_builder(
      build, source, [&](const NetworkTensor& input) { return range_among(ranges, input); });
  GraphData graph = with_inputs(built.inputs, ranges);
  NetworkFacts facts{.waits = built.waits, .asks_shapes = true};
  GivenShapes typical;
  for (const NetworkTensor& input : built.inputs) {
    facts.inputs.push_back({input.name, input.dtype, {}, input.is_shape});
    typical.emplace_back(range_among(ranges, input).opt);
  }
  for (const NetworkTensor& output : built.outputs)
    facts.outputs.push_back({output.name, output.dtype});
  const std::vector<Extents> shapes =
      Network(build.tensorrt, text_of(built.bytes), facts, build.device).output_shapes(typical);
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    const NetworkTensor& output = built.outputs[i];
    for (std::size_t axis = 0; axis < output.shape.size(); ++axis) {
      if (shapes[i][axis] < 0) {
        fail(
            "the shape of the output {} depends on the data, and only a graph function can bound "
            "that",
            output.name);
      }
      const std::string symbol = formatted("output{}_{}", i, axis);
      facts.outputs[i].shape.push_back(output.shape[axis] >= 0 ? Dim(output.shape[axis])
                                                               : Dim::symbol(symbol));
      if (output.shape[axis] < 0) graph.typical.set(symbol, shapes[i][axis]);
    }
  }
  return plan_around(build, std::move(graph), facts, facts.outputs.size(), std::move(built.bytes));
}

}  // namespace opweld
