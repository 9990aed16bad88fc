#include "onnx/import/node_order.hpp"

#include <unordered_map>
#include <unordered_set>

#include "core/text.hpp"

namespace opweld::importing {
namespace {

using Names = std::vector<OnnxFile::Text>;

// Its inputs, and what its own graphs read from outside.
Names names_read_by(const OnnxFile::Node& node) {
  Names names = node.inputs;
  for (const OnnxFile::Attribute& attribute : node.attributes) {
    if (!attribute.graph) continue;
    std::unordered_set<OnnxFile::Text> own;
    Names read;
    for (const OnnxFile::Port& input : attribute.graph->inputs) own.insert(input.name);
    for (const OnnxFile::Stored& initializer : attribute.graph->initializers)
      own.insert(initializer.name);
    for (const OnnxFile::Port& output : attribute.graph->outputs) read.push_back(output.name);
    for (const OnnxFile::Node& inner : attribute.graph->nodes) {
      own.insert(inner.outputs.begin(), inner.outputs.end());
      std::ranges::copy(names_read_by(inner), std::back_inserter(read));
    }
    std::ranges::copy_if(read, std::back_inserter(names),
                         [&](OnnxFile::Text name) { return !own.contains(name); });
  }
  return names;
}

class NodeSorter {
 public:
  explicit NodeSorter(const OnnxFile::Graph& graph) : nodes_(graph.nodes), states_(nodes_.size()) {
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      for (const OnnxFile::Text name : nodes_[i].outputs) {
        if (!name.empty() && !sources_.emplace(name, i).second) fail("two nodes give {}", name);
      }
    }
  }

  // Adds a node to `order` after all that it needs. A chain may be too long to recurse along.
  void visit(std::size_t root) {
    std::vector<std::pair<std::size_t, Names>> path;
    const auto descend = [&](std::size_t node) {
      if (states_[node] == State::open)
        fail("its graph has a cycle through {}", nodes_[node].outputs[0]);
      if (states_[node] == State::done) return;
      states_[node] = State::open;
      path.emplace_back(node, names_read_by(nodes_[node]));
    };
    for (descend(root); !path.empty();) {
      auto& [node, names] = path.back();
      if (names.empty()) {
        states_[node] = State::done;
        order.push_back(&nodes_[node]);
        path.pop_back();
        continue;
      }
      const std::optional<std::size_t> source = source_of(names.back());
      names.pop_back();
      if (source) descend(*source);
    }
  }

  std::optional<std::size_t> source_of(OnnxFile::Text name) const {
    const auto found = sources_.find(name);
    return found == sources_.end() ? std::nullopt : std::optional(found->second);
  }

  std::vector<const OnnxFile::Node*> order;

 private:
  enum class State { unseen, open, done };

  const std::vector<OnnxFile::Node>& nodes_;
  std::vector<State> states_;
  std::unordered_map<OnnxFile::Text, std::size_t> sources_;
};

}  // namespace

std::vector<const OnnxFile::Node*> needed_in_order(const OnnxFile::Graph& graph) {
  NodeSorter needed(graph);
  NodeSorter in_order = needed;
  for (const OnnxFile::Port& output : graph.outputs) {
    if (const std::optional<std::size_t> source = needed.source_of(output.name))
      needed.visit(*source);
  }
  std::ranges::sort(needed.order);
  for (const OnnxFile::Node* node : needed.order) in_order.visit(node - graph.nodes.data());
  return in_order.order;
}

std::string layer_of(const OnnxFile::Node& node) {
  // As `['', 'encoder', 'encoder.layer.0', 'linear']`, whose last is the node's own.
  if (const auto scopes = node.metadata.find("pkg.torch.onnx.name_scopes");
      scopes != node.metadata.end()) {
    const std::vector<std::string> parts = split(scopes->second, '\'');
    return parts.size() >= 5 ? parts.end()[-4] : "";
  }
  // As `/layer1/layer1.0/conv1/Conv`, where a part may repeat the one before it.
  std::vector<std::string> parts = split(node.name, '/');
  if (parts.size() > 1) parts.pop_back();
  std::vector<std::string> path;
  for (const std::string& part : parts) {
    if (!path.empty() && part.starts_with(path.back() + ".")) path.pop_back();
    if (!part.empty()) path.push_back(part);
  }
  return join(path, ".");
}

}  // namespace opweld::importing
