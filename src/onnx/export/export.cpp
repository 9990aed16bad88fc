#include "onnx/export/export.hpp"

#include <algorithm>

#include "codegen/indices.hpp"
#include "codegen/onnx.hpp"
#include "core/dim/dim_node.hpp"
#include "core/text.hpp"
#include "hosts/node.hpp"
#include "onnx/export/blocks.hpp"
#include "onnx/export/builder.hpp"
#include "passes/formula_node.hpp"

namespace opweld {
namespace {

using Node = GraphData::Node;

class Exporter {
 public:
  explicit Exporter(const GraphData& graph)
      : graph_(graph), blocks_(graph, builder_), names_(graph.values.size()) {
    builder_.model.has_bf16 = std::ranges::any_of(
        graph.values, [](const GraphData::Value& value) { return value.operand.dtype == bf16; });
  }

  OnnxModel run() {
    for (const auto* ports : {&graph_.inputs, &graph_.outputs}) {
      for (const GraphData::Port& port : *ports) builder_.new_name(port.name);
    }
    for (const GraphData::Port& input : graph_.inputs) add_input(input);
    for (const Node& node : graph_.nodes) {
      builder_.scope = node.name;
      about(node.name, [&] { add_node(node); });
    }
    name_outputs();
    return std::move(builder_.model);
  }

 private:
  class Form final : public OnnxForm {
   public:
    Form(Exporter& exporter, const Node& node, const Request& request)
        : OnnxForm(node.definition->schema(), request, exporter.operand(node.outputs[0])),
          exporter_(exporter),
          builder_(exporter.builder_),
          node_(node) {}

    std::string tensor(std::string_view input, std::size_t index) override {
      return exporter_.tensor(node_.inputs.at(input_position(schema_, request_, input, index)));
    }
    std::string node(std::string_view type, std::vector<std::string> inputs,
                     const Attributes& attributes) override {
      return builder_.node(type, std::move(inputs), attributes);
    }
    std::string last_node(std::string_view type, std::vector<std::string> inputs,
                          const Attributes& attributes) override {
      std::string first = builder_.node(type, std::move(inputs), attributes);
      for (const int output : std::span(node_.outputs).subspan(1))
        builder_.model.nodes.back().outputs.push_back(exporter_.names_[output] =
                                                          builder_.new_name(first));
      return first;
    }
    bool has_opset(int version) const override { return opset_of(builder_.model) >= version; }
    std::string cast(const std::string& name, DType to) override { return builder_.cast(name, to); }
    std::string constant(const Tensor& tensor) override { return builder_.constant(tensor); }
    std::string numbers(const Shape& values) override { return builder_.numbers(values); }

   private:
    Exporter& exporter_;
    OnnxBuilder& builder_;
    const Node& node_;
  };

  const Operand& operand(int value) const { return graph_.values[value].operand; }

  OnnxModel::Value described(const std::string& name, int value) const {
    return {name, operand(value).dtype, operand(value).shape};
  }

  // Constants and shapes are written when they are first read.
  std::string tensor(int value) {
    if (!names_[value].empty()) return names_[value];
    if (operand(value).has_values) return builder_.numbers(operand(value).values);
    return names_[value] = builder_.constant(graph_.values[value]);
  }

  // An output takes over the name of the node's result that it is. An Identity would leave that
  // result inside the network, where TensorRT takes no u8.
  void name_outputs() {
    OnnxModel& model = builder_.model;
    std::set<std::string> results;
    for (const GraphData::Port& output : graph_.outputs) {
      builder_.scope = output.name;
      names_[output.value] = tensor(output.value);
    }
    for (const OnnxModel::Node& node : model.nodes) {
      results.insert(node.outputs.begin(), node.outputs.end());
    }
    std::map<std::string, std::string> renamed;
    for (const GraphData::Port& output : graph_.outputs) {
      const std::string source = tensor(output.value);
      if (source != output.name &&
          (!results.contains(source) || !renamed.emplace(source, output.name).second)) {
        model.nodes.push_back({"Identity", "", {source}, {output.name}});
      }
      model.outputs.push_back(described(output.name, output.value));
    }
    rename(model.nodes, renamed);
    std::erase_if(model.known, [&](const auto& value) { return renamed.contains(value.name); });
  }

  static void rename(std::vector<OnnxModel::Node>& nodes,
                     const std::map<std::string, std::string>& renamed) {
    const auto rename_one = [&](std::string& name) {
      if (const auto found = renamed.find(name); found != renamed.end()) name = found->second;
    };
    for (OnnxModel::Node& node : nodes) {
      std::ranges::for_each(node.inputs, rename_one);
      std::ranges::for_each(node.outputs, rename_one);
      for (OnnxModel::Body& body : node.bodies) rename(body.nodes, renamed);
    }
  }

  void add_marker(const Node& node) {
    const Schema& schema = node.definition->schema();
    std::vector<std::string> values;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const std::string& role = schema.input_at(i).name;
      if (node.inputs[i] < 0 || role == "numbers" || role == "token") continue;
      // What the first branch gave has no name outside it.
      const bool is_gone = node.is("if_end") && values.size() < node.outputs.size();
      values.push_back(is_gone ? "" : tensor(node.inputs[i]));
    }
    const std::vector<std::string> results = blocks_.add(node, values);
    for (std::size_t i = 0; i < results.size(); ++i) names_[node.outputs[i]] = results[i];
  }

  void add_input(const GraphData::Port& input) {
    names_[input.value] = input.name;
    typed_.insert(input.name);
    builder_.model.inputs.push_back(described(input.name, input.value));
    const Operand& given = operand(input.value);
    define_symbols(given.has_values ? given.values : given.shape, input.name, given.has_values);
  }

  // Those among the numbers of a tensor's shape, or among the numbers that it holds.
  void define_symbols(const Shape& numbers, const std::string& name, bool holds_them) {
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      builder_.define(numbers[i], [this, name, holds_them, i] {
        const std::string all = holds_them ? name : builder_.node("Shape", {name});
        return builder_.node("Gather", {all, builder_.numbers({i})});
      });
    }
  }

  void add_node(const Node& node) {
    const Definition& op = *node.definition;
    if (std::all_of(node.outputs.begin(), node.outputs.end(),
                    [&](int value) { return operand(value).has_values; })) {
      return;
    }
    if (BlockExporter::takes(node)) return add_marker(node);
    const Request request = graph_.request_of(node);
    Form form(*this, node, request);
    if (const OnnxWriter write = op.onnx_writer()) {
      names_[node.outputs[0]] = write(form);
    } else if (is_fusible(op.schema()) && op.library().empty()) {
      add_formula(node, form);
    } else {
      add_custom(node, op.signature(request));
    }
  }

  void add_formula(const Node& node, Form& form) {
    const FusedFormula fused = fused_form(graph_, node);
    std::vector<TypedName> inputs;
    for (const int input : node.inputs) inputs.push_back({tensor(input), operand(input).dtype});
    const std::vector<std::string> results =
        formula_in_onnx(form, fused.formula, inputs, fused.types,
                        broadcast_shape(shapes_of(graph_.request_of(node).inputs), {}));
    for (std::size_t i = 0; i < results.size(); ++i) {
      // An input that a result does not read still gives it its shape.
      const bool is_whole = results.size() == 1 && !uses_rows(fused.formula) &&
                            reads_every_input(fused.formula, inputs.size());
      names_[node.outputs[i]] =
          is_whole ? results[i]
                   : builder_.node("Expand",
                                   {results[i], builder_.numbers(operand(node.outputs[i]).shape)});
    }
  }

  static bool reads_every_input(const Formula& formula, std::size_t inputs) {
    std::set<std::int64_t> read;
    for (const Instruction& step : formula.instructions) {
      if (step.opcode == Opcode::input) read.insert(step.integer);
    }
    return read.size() == inputs;
  }

  // ONNX Runtime shows a tensor whose rank it has lost to a custom operator as a scalar.
  void state_type(const std::string& name, int value) {
    if (!operand(value).is_constant && typed_.insert(name).second) {
      builder_.model.known.push_back(described(name, value));
    }
  }

  void add_custom(const Node& node, const ResolvedSignature& signature) {
    const Schema& schema = node.definition->schema();
    OnnxModel::Node custom{schema.id.short_name(), schema.id.space()};
    // No value of a graph ever changes, and TensorRT refuses an alias without a preview feature.
    NodeSettings settings{.attributes = node.attributes, .aliases = false};
    std::vector<int> inputs = node.inputs;
    while (!inputs.empty() && inputs.back() < 0) inputs.pop_back();
    for (const int input : inputs) {
      if (input < 0) settings.omitted.push_back(std::ssize(custom.inputs));
      custom.inputs.push_back(input < 0 ? builder_.constant(Tensor::of<float>({1}, {0}))
                                        : tensor(input));
      if (input >= 0) state_type(custom.inputs.back(), input);
    }
    custom.attributes = to_node(schema, settings, inputs.size());
    for (const int output : node.outputs) {
      const std::string& name =
          custom.outputs.emplace_back(builder_.new_name(graph_.values[output].name));
      state_type(name, output);
      // A shape is computed from the inputs' shapes instead, so that it stays on the host.
      if (!operand(output).has_values) names_[output] = name;
    }
    // TensorRT lets only its own shape logic read a size on the host, so an extent comes first.
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      define_symbols(operand(node.outputs[i]).shape, custom.outputs[i], false);
    }
    for (const Size& size : signature.sizes) {
      builder_.define(size.symbol, [this, name = custom.outputs[size.output]] {
        return builder_.node("Unsqueeze", {builder_.cast(name, i64), builder_.numbers({0})});
      });
    }
    builder_.model.nodes.push_back(std::move(custom));
    // In an earlier TensorRT a plugin gives each size as i32.
    for (const Size& size : signature.sizes) {
      const int holder = node.outputs[size.output];
      names_[holder] = builder_.cast(names_[holder], operand(holder).dtype);
    }
  }

  const GraphData& graph_;
  OnnxBuilder builder_;
  BlockExporter blocks_;
  std::vector<std::string> names_;
  std::set<std::string> typed_;
};

}  // namespace

OnnxModel to_onnx(const GraphData& graph) { return Exporter(graph).run(); }

}  // namespace opweld
