// A formula as standard ONNX nodes.
#pragma once

#include "operator/onnx_form.hpp"

namespace opweld {

struct TypedName {
  std::string name;
  DType dtype;
};

/// Returns the names of its results, which have `types`. The formula has no `scalar` and no loops.
/// If it uses rows, `whole` is the shape to which its inputs broadcast.
std::vector<std::string> formula_in_onnx(OnnxForm& form, const Formula& formula,
                                         const std::vector<TypedName>& inputs,
                                         const std::vector<DType>& types, const Shape& whole = {});

}  // namespace opweld
