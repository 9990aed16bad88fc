// Writing ONNX models.
#pragma once

#include <functional>

#include "core/files/file.hpp"
#include "opweld/attribute.hpp"
#include "opweld/dim.hpp"

namespace opweld {

struct OnnxModel {
  struct Value {
    std::string name;
    DType dtype = f32;
    Shape shape;
  };

  struct Body;

  struct Node {
    std::string type;
    std::string domain;
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;  ///< It is named after the first.
    Attributes attributes;             ///< Numbers become int64 and float.
    std::vector<Body> bodies;
  };

  /// A graph that is an attribute of a node.
  struct Body {
    std::string name;
    std::vector<Node> nodes;
    std::vector<Value> inputs;
    std::vector<Value> outputs;
  };

  struct Constant : Value {
    std::function<Buffer()> make;
  };

  std::vector<Node> nodes;
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  std::vector<Value> known;  ///< Other values, whose types a reader cannot infer.
  std::vector<Constant> constants;
  bool has_bf16 = false;  ///< Among any of its values.
};

/// The version of the standard domain in which it is written.
int opset_of(const OnnxModel& model);

/// The model with its constants inside it. Throws if it would pass protobuf's limit.
std::string encode_onnx(const OnnxModel& model);

/// Large constants go to `PATH.data` once they come to 64 MiB. Returns the files written.
std::vector<Path> write_onnx(const Path& path, const OnnxModel& model);

}  // namespace opweld
