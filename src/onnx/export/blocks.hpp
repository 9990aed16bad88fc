// Writing branches and loops as If and Loop. builtins/control_flow.hpp describes their markers.
#pragma once

#include "onnx/export/builder.hpp"

namespace opweld {

class BlockExporter {
 public:
  using Names = std::vector<std::string>;

  BlockExporter(const GraphData& graph, OnnxBuilder& builder) : graph_(graph), builder_(builder) {}

  static bool takes(const GraphData::Node& node) {
    return node.starts_block() || node.ends_block() || node.is("read_number");
  }

  /// `values` has the names of a marker's tensors. Returns those of its outputs.
  Names add(const GraphData::Node& node, const Names& values);

 private:
  using Values = std::vector<OnnxModel::Value>;

  // An If or a Loop whose outputs are not known yet.
  struct Open {
    OnnxModel::Node node;
    const GraphData::Node* start;
    Values inputs;
  };

  Names start_loop(const GraphData::Node& node, const Names& initials);
  Names end_loop(const GraphData::Node& node, const Names& values);
  Names end_block(const GraphData::Node& node, std::size_t spare_outputs);

  std::string scalar(const GraphData::Node& node, std::size_t number, DType dtype);
  Values described(const GraphData::Node& node, const Names& values, std::size_t first) const;
  void define_extents(const GraphData::Node& start, int value, const std::string& name);
  void define_number(const Dim& symbol, const std::string& scalar_name);

  const GraphData& graph_;
  OnnxBuilder& builder_;
  std::vector<Open> open_;
};

}  // namespace opweld
