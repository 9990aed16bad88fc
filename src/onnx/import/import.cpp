#include "onnx/import/import.hpp"

#include "builtins/builtins.hpp"
#include "core/interruption.hpp"
#include "onnx/import/node_order.hpp"
#include "onnx/import/operators/operators.hpp"
#include "opweld/device.hpp"
#include "passes/passes.hpp"

namespace opweld {
namespace importing {
namespace {

constexpr std::int64_t oldest_opset = 7;
constexpr std::int64_t newest_opset = 29;
// Functions that call each other can describe far more nodes than a file holds.
constexpr std::int64_t max_imported_nodes = 1'000'000;

const Translations& translations() {
  static const Translations all = [] {
    Translations table;
    for (const auto add :
         {add_attention, add_control_flow, add_convolutions, add_fused, add_indexing, add_matrices,
          add_norms, add_pointwise, add_pools, add_quantization, add_random, add_recurrent,
          add_reductions, add_resampling, add_selection, add_sequences, add_shapes, add_signals})
      add(table);
    return table;
  }();
  return all;
}

// Thrown for a node that reads what could not be imported. The reason is listed already.
struct Skipped : std::exception {};

// Thrown for what ends the import at once.
struct Overgrown : std::runtime_error {
  using runtime_error::runtime_error;
};

// The names that one graph or function can see.
struct Frame {
  const OnnxFile::Opsets& opsets;
  const AttributeMap& function_attributes;
  Frame* outer = nullptr;
  int depth = 0;
  std::string layer;
  std::unordered_map<OnnxFile::Text, Item> items;
  std::unordered_map<OnnxFile::Text, const OnnxFile::Stored*> initializers;
};

class Importer {
 public:
  Importer(const OnnxFile& file, const ImportOptions& options, InputAxes& axes)
      : file_(file),
        options_(options),
        axes_(axes),
        stored_(file),
        graph_(axes.declare()),
        writer_(graph_) {}

  GraphData run() {
    const AttributeMap none;
    Frame frame{file_.opsets, none};
    graph_.tracker = std::make_shared<WeightTracker>();
    for (const OnnxFile::Stored& initializer : file_.graph.initializers)
      graph_.tracker->add_name(initializer.name);
    for (const GraphData::Port& input : graph_.inputs)
      frame.items[input.name] = writer_[input.value];
    for (const auto& [name, tensor] : options_.constants)
      frame.items[name] = fixed_input(name, tensor);
    const Results results = add_graph(file_.graph, frame);
    if (!refusals_.empty())
      fail("opweld cannot take {} of its nodes:\n  {}", refusals_.size(), join(refusals_, "\n  "));
    for (std::size_t i = 0; i < results.size(); ++i)
      add_output(std::string(file_.graph.outputs[i].name), results[i]);
    if (graph_.outputs.empty()) fail("its graph has no output");
    if (options_.as_written && !axes_.has_changed()) options_.as_written(graph_, tensors_in(frame));
    return std::move(graph_);
  }

 private:
  std::vector<GraphData::Port> tensors_in(const Frame& frame) const {
    std::vector<GraphData::Port> tensors;
    for (const OnnxFile::Node& node : file_.graph.nodes) {
      for (const OnnxFile::Text name : node.outputs) {
        const auto found = frame.items.find(name);
        if (!name.empty() && found != frame.items.end() && found->second.tensor)
          tensors.push_back({std::string(name), found->second.tensor.id()});
      }
    }
    return tensors;
  }

  Expr fixed_input(const std::string& name, const Tensor& tensor) {
    const auto port = std::ranges::find(file_.graph.inputs, name, &OnnxFile::Port::name);
    if (port == file_.graph.inputs.end())
      fail("there is a constant for {}, but the inputs are {}", name,
           join(file_.graph.inputs, ", ", &OnnxFile::Port::name));
    const auto fits = [](const OnnxFile::Port::Axis& axis, std::int64_t extent) {
      return axis.extent < 0 || axis.extent == extent;
    };
    const DType dtype = dtype_from_onnx(port->type);
    if (tensor.dtype() != dtype ||
        (port->axes && !std::ranges::equal(*port->axes, tensor.shape(), fits))) {
      const auto describe = [](const OnnxFile::Port::Axis& axis) {
        return axis.extent < 0 ? "?" : std::to_string(axis.extent);
      };
      fail("the constant for {} is {}, but that input is {}[{}]", name, tensor, dtype,
           port->axes ? join(*port->axes, ",", describe) : "...");
    }
    graph_.tracker->add_name(name);
    const bool is_trained = std::ranges::count(options_.trained, name) > 0;
    const WeightTracker::Role role{.is_optional = !is_trained, .is_trained = is_trained};
    return writer_.constant(graph_.tracker->add(name, copy_to(tensor, Device::cpu()), role), name);
  }

  // Only the main graph's initializers are weights, since those of other graphs may share names.
  Expr initializer(const OnnxFile::Stored& stored, bool is_weight) {
    const std::string name(stored.name);
    Tensor tensor = stored_.load(stored);
    if (is_weight) {
      if (graph_.tracker->follows(tensor)) tensor = tensor.converted(tensor.dtype());
      graph_.tracker->add(name, tensor,
                          {.is_optional = !is_float(tensor.dtype()) || tensor.shape().empty()});
    }
    return writer_.constant(tensor, name);
  }

  void add_output(const std::string& name, const Item& item) {
    if (!item.tensor) fail("its output {} is not a tensor", name);
    if (std::ranges::count(graph_.outputs, name, &GraphData::Port::name) > 0) return;
    const auto is_it = [&](const GraphData::Port& input) {
      return input.name == name && input.value == item.tensor.id();
    };
    if (std::ranges::none_of(graph_.inputs, is_it)) graph_.check_port_name(name);
    graph_.outputs.push_back({name, item.tensor.id()});
  }

  Results add_graph(const OnnxFile::Graph& graph, Frame& frame) {
    if (frame.depth > OnnxFile::max_depth)
      throw Overgrown(
          formatted("its functions and graphs are nested over {} deep", OnnxFile::max_depth));
    for (const OnnxFile::Stored& initializer : graph.initializers)
      frame.initializers[initializer.name] = &initializer;
    for (const OnnxFile::Node* node : needed_in_order(graph)) add_node(*node, frame);
    Results results;
    for (const OnnxFile::Port& output : graph.outputs) results.push_back(find(output.name, frame));
    return results;
  }

  Results add_inner_graph(const OnnxFile::Graph& graph, Frame frame, const Results& arguments) {
    if (arguments.size() > graph.inputs.size())
      fail("its graph takes {} inputs, not {}", graph.inputs.size(), arguments.size());
    for (std::size_t i = 0; i < arguments.size(); ++i)
      frame.items[graph.inputs[i].name] = arguments[i];
    const std::string layer = writer_.layer;
    Results results = add_graph(graph, frame);
    writer_.layer = layer;
    if (std::ranges::any_of(results, &Item::is_refused)) throw Skipped();
    return results;
  }

  Item find(OnnxFile::Text name, Frame& innermost) {
    if (name.empty()) return {};
    for (Frame* frame = &innermost; frame != nullptr; frame = frame->outer) {
      if (const auto found = frame->items.find(name); found != frame->items.end())
        return found->second;
      const auto stored = frame->initializers.find(name);
      if (stored == frame->initializers.end()) continue;
      return frame->items[name] = {initializer(*stored->second, frame->depth == 0),
                                   packed_bits(stored->second->type)};
    }
    fail("nothing gives {}", name);
  }

  void add_node(const OnnxFile::Node& node, Frame& frame) {
    check_interruption();
    if (++imported_ > max_imported_nodes)
      throw Overgrown(formatted("it comes to over {} nodes", max_imported_nodes));
    const auto version = frame.opsets.find(node.domain);
    Op op{writer_,
          axes_,
          stored_,
          node,
          version == frame.opsets.end() ? 0 : version->second,
          {},
          attributes_of(node, frame)};
    op.run = [&](const OnnxFile::Graph& graph, const Results& arguments) {
      return add_inner_graph(
          graph, {frame.opsets, frame.function_attributes, &frame, frame.depth + 1, frame.layer},
          arguments);
    };
    writer_.layer = frame.layer.empty() ? layer_of(node) : frame.layer;
    Item refused;
    refused.is_refused = true;
    Results results(node.outputs.size(), refused);
    try {
      results = translate(op, frame);
    } catch (const Error& error) {
      refuse(op, error.what());
    } catch (const Skipped&) {
      // Its outputs stay refused.
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      frame.items[node.outputs[i]] = i < results.size() ? results[i] : Item();
  }

  Results translate(Op& op, Frame& frame) {
    const Translate translation = find_translation(op, frame);
    for (const OnnxFile::Text name : op.node.inputs) op.inputs.push_back(find(name, frame));
    if (std::ranges::any_of(op.inputs, &Item::is_refused)) {
      list_unknown_within(op, frame);
      throw Skipped();
    }
    Results results = translation(op);
    for (std::size_t i = results.size(); i < op.node.outputs.size(); ++i) {
      if (op.wants(i)) fail("opweld does not give its output {}", op.node.outputs[i]);
    }
    return results;
  }

  // For a node that is skipped: the operators in its graphs that opweld lacks are listed all the
  // same.
  void list_unknown_within(const Op& op, Frame& frame) {
    for (const OnnxFile::Attribute& attribute : op.node.attributes) {
      if (!attribute.graph) continue;
      for (const OnnxFile::Node& node : attribute.graph->nodes) {
        const Op inner{writer_,
                       axes_,
                       stored_,
                       node,
                       frame.opsets.contains(node.domain) ? frame.opsets.at(node.domain) : 0,
                       {},
                       attributes_of(node, frame)};
        try {
          find_translation(inner, frame);
        } catch (const Error& error) {
          refuse(inner, error.what());
        }
        list_unknown_within(inner, frame);
      }
    }
  }

  void refuse(const Op& op, const char* reason) {
    const OnnxFile::Node& node = op.node;
    const OnnxFile::Text name =
        node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
    std::string line =
        formatted("{} ({}, opset {}): {}", name, qualified_name(node), op.opset, reason);
    if (listed_.insert(line).second) refusals_.push_back(std::move(line));
  }

  static std::string qualified_name(const OnnxFile::Node& node) {
    return node.domain.empty() ? std::string(node.type)
                               : formatted("{}::{}", node.domain, node.type);
  }

  static AttributeMap attributes_of(const OnnxFile::Node& node, const Frame& frame) {
    AttributeMap attributes;
    for (const OnnxFile::Attribute& attribute : node.attributes) {
      if (attribute.reference.empty()) attributes[attribute.name] = &attribute;
      if (frame.function_attributes.contains(attribute.reference))
        attributes[attribute.name] = frame.function_attributes.at(attribute.reference);
    }
    return attributes;
  }

  // A pack's operator comes first, so that it can take the place of a function of the same name.
  Translate find_translation(const Op& op, const Frame& frame) {
    const OnnxFile::Node& node = op.node;
    const std::string name = qualified_name(node);
    if (Translate custom =
            node.domain.empty()
                ? nullptr
                : custom_translation(
                      op, name, node.domain == "opweld" ? own_operators() : options_.operators))
      return custom;
    const auto known = translations().entries.find(name);
    if (known != translations().entries.end()) {
      if (node.domain.empty() && (op.opset < oldest_opset || op.opset > newest_opset))
        fail("opweld takes opsets {} to {}", oldest_opset, newest_opset);
      return known->second.translate;
    }
    const auto function = file_.functions.find({node.domain, node.type, node.overload});
    if (function != file_.functions.end())
      return [this, function, &frame](const Op& call) {
        return inline_function(function->second, call, frame);
      };
    const bool is_public =
        node.domain.empty() || node.domain.starts_with("ai.onnx") || node.domain == "com.microsoft";
    fail("{}", is_public
                   ? "opweld does not have this operator"
                   : "no pack declares this operator; pass its pack with EngineOptions::packs");
  }

  Results inline_function(const OnnxFile::Function& function, const Op& call, const Frame& caller) {
    AttributeMap attributes = call.attributes;
    for (const OnnxFile::Attribute& each : function.defaults) attributes.emplace(each.name, &each);
    OnnxFile::Opsets opsets = function.opsets;
    opsets.insert(file_.opsets.begin(), file_.opsets.end());
    Results arguments = call.inputs;
    arguments.resize(std::max(arguments.size(), function.body.inputs.size()));
    return add_inner_graph(
        function.body, {opsets, attributes, nullptr, caller.depth + 1, writer_.layer}, arguments);
  }

  const OnnxFile& file_;
  const ImportOptions& options_;
  InputAxes& axes_;
  StoredTensors stored_;
  GraphData graph_;
  BlockWriter writer_;
  std::vector<std::string> refusals_;
  std::set<std::string> listed_;
  std::int64_t imported_ = 0;
};

// An input that has an initializer is a weight.
std::vector<OnnxFile::Port> real_inputs(const OnnxFile::Graph& graph, const Tensors& constants) {
  std::set<OnnxFile::Text> weights;
  for (const OnnxFile::Stored& initializer : graph.initializers) weights.insert(initializer.name);
  std::vector<OnnxFile::Port> inputs = graph.inputs;
  std::erase_if(inputs, [&](const OnnxFile::Port& input) {
    return weights.contains(input.name) || constants.contains(input.name);
  });
  return inputs;
}

// Nothing if it found axes to be equal that it had kept apart.
std::optional<GraphData> try_import(const OnnxFile& file, const ImportOptions& options,
                                    InputAxes& axes) try {
  GraphData graph = Importer(file, options, axes).run();
  return axes.has_changed() ? std::nullopt : std::optional(std::move(graph));
} catch (const Retied&) {
  return std::nullopt;
} catch (const Overgrown& error) {
  throw Error(error.what());
} catch (const Error&) {
  if (axes.has_changed()) return std::nullopt;
  throw;
}

}  // namespace
}  // namespace importing

GraphData import_onnx(const OnnxFile& file, const ImportOptions& options) {
  for (const OnnxFile::Text location : file.locations) file.external_path(location);
  importing::InputAxes axes(importing::real_inputs(file.graph, options.constants), options.shapes,
                            options.ties_names);
  std::optional<GraphData> graph;
  while (!graph) graph = importing::try_import(file, options, axes);
  // Before any layer is replaced, and so that an engine file holds each weight as a GEMM takes it.
  graph->tracker->watch(*graph, recover_operators);
  axes.settle_typical(*graph);
  return std::move(*graph);
}

Weights onnx_weights(const Path& path) {
  const Buffer bytes = map_file(path);
  return about(path, [&] {
    const OnnxFile file = parse_onnx(bytes, path);
    importing::StoredTensors stored(file);
    Weights weights{.source = path};
    for (const OnnxFile::Stored& initializer : file.graph.initializers)
      weights.tensors.emplace(initializer.name, stored.load(initializer));
    return weights;
  });
}

std::string onnx_operator_table() {
  std::map<std::string, std::vector<std::string>> by_domain;
  std::map<std::string_view, std::vector<std::string>> by_limit;
  for (const auto& [name, entry] : importing::translations().entries) {
    const std::size_t mark = name.find("::");
    const std::string own =
        formatted("`{}`", mark == std::string::npos ? name : name.substr(mark + 2));
    by_domain[mark == std::string::npos
                  ? formatted("Standard, opsets {} to {}", importing::oldest_opset,
                              importing::newest_opset)
                  : name.substr(0, mark)]
        .push_back(own);
    if (!entry.limit.empty()) by_limit[entry.limit].push_back(formatted("`{}`", name));
  }
  std::vector<std::string> limits;
  for (const auto& [limit, names] : by_limit)
    limits.push_back(formatted("| {} | {} |\n", join(names), limit));
  std::ranges::sort(limits);
  const auto row = [](const auto& domain) {
    return formatted("| {} | {} |\n", domain.first, join(domain.second));
  };
  return formatted(
      "| Domain | Operators |\n| --- | --- |\n{}\n| Operator | Limit |\n| --- | --- |\n{}",
      join(by_domain, "", row), join(limits, ""));
}

}  // namespace opweld
