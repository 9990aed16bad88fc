// The attribute `activation` of the GEMMs and convolutions, which starts their epilogue.
#pragma once

#include "codegen/epilogue.hpp"
#include "operator/onnx_form.hpp"

namespace opweld {

using Activation = Scalar (*)(const Scalar&);

Scalar relu(const Scalar& x);

/// Throws for an unknown name.
Activation activation_of(const Arguments& arguments);

/// The activation, and then whatever an engine has put after it.
Epilogue activated_epilogue(Tactic& t, int column_axis = -1);

/// The activation of a tensor.
std::string activated_in_onnx(OnnxForm& form, const std::string& tensor, DType dtype);

}  // namespace opweld
