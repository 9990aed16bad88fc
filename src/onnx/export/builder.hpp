// An ONNX model under construction: its names, its constants and the arithmetic on its shapes.
#pragma once

#include "core/dim/dim_lowering.hpp"
#include "graph/graph_data.hpp"
#include "onnx/model.hpp"

namespace opweld {

class OnnxBuilder : private DimLowering {
 public:
  OnnxModel model;
  /// New names start with it.
  std::string scope;

  /// `wish`, or that with a number if it is taken.
  std::string new_name(const std::string& wish);

  std::string node(std::string_view type, std::vector<std::string> inputs,
                   const Attributes& attributes = {});
  std::string cast(const std::string& tensor, DType to);
  std::string constant(const GraphData::Value& value);
  /// A small one. Equal ones are shared.
  std::string constant(const Tensor& tensor);
  /// A vector of i64.
  std::string numbers(const Shape& values);

  /// Says how to get a symbol as a vector of one i64, unless that is known.
  void define(const Dim& symbol, std::function<std::string()> write);
  /// The same for any extent, in place of what was known.
  void redefine(const Dim& extent, std::function<std::string()> write);

  /// Nodes go into a graph of their own, until `end_body` returns it.
  void start_body();
  OnnxModel::Body end_body(std::string name, std::vector<OnnxModel::Value> inputs,
                           std::vector<OnnxModel::Value> outputs);

 private:
  int constant(std::int64_t value) override;
  std::optional<int> given(const Dim& dim) override;
  int symbol(std::string_view name) override;
  int apply(Operation operation, int a, int b) override;
  int keep(std::string name);

  std::map<std::string, int> name_counts_;
  std::map<std::string, std::string> small_constants_;
  std::unordered_map<Dim, std::function<std::string()>> extents_;
  std::vector<std::vector<OnnxModel::Node>> outer_nodes_;
  std::vector<std::string> integers_;
};

}  // namespace opweld
