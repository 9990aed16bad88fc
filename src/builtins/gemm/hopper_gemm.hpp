// opweld's own GEMM for sm_90, as tactics for any operator that is one.
#pragma once

#include "builtins/conv/convolution.hpp"
#include "opweld/declaration.hpp"

namespace opweld {

/// Of the tactic's x, weight, bias and y.
struct HopperGemm {
  std::optional<TensorDesc> residual;
  std::optional<TensorDesc> scale;
  double output_factor = 1;
  /// With one, the tensors must have been arranged channels-last.
  std::optional<Convolution> convolution;
  /// Whether the operator is `normed_linear`.
  bool is_normed = false;
};

/// Adds the tactics, whose names start with `hopper`.
void add_hopper_tactics(const Declaration& op, HopperGemm (*describe)(Tactic&));

/// Whether they take these operands at some shapes. With rows that are counted on the device, they
/// then do at all.
bool suits_hopper(const Tactic& t);

}  // namespace opweld
