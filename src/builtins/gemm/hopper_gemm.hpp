// opweld's own GEMM for sm_90, as tactics for any operator that is one.
#pragma once

#include "builtins/conv/convolution.hpp"
#include "opweld/declaration.hpp"
#include "opweld/epilogue.hpp"

namespace opweld {

/// Of the tactic's x, weight, bias and y.
struct HopperGemm {
  Epilogue epilogue;
  std::optional<TensorDesc> residual;
  std::optional<TensorDesc> scale;

  /// With one, the tensors must have been arranged channels-last.
  std::optional<Convolution> convolution;
  /// Whether the operator is `normed_linear`.
  bool is_normed = false;
};

/// Whether the GEMM takes the weight of this tactic's operator, at some shapes.
bool has_hopper_tactics(const Tactic& t);

/// Adds the tactics, whose names start with `hopper`.
void add_hopper_tactics(const Declaration& op, HopperGemm (*describe)(Tactic&));

}  // namespace opweld
