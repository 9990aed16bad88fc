// Each of these declares one operator, in the file of its name. Any kernels are in the .cu beside
// it.
#pragma once

#include <opweld/declaration.hpp>

void declare_add_scalar(opweld::PackBuilder& pack);
void declare_circ_pad(opweld::PackBuilder& pack);
void declare_inplace_add(opweld::PackBuilder& pack);
void declare_masked_mean_pool(opweld::PackBuilder& pack);
void declare_non_zero(opweld::PackBuilder& pack);
void declare_normalize_channels(opweld::PackBuilder& pack);
void declare_scaled_rms_norm(opweld::PackBuilder& pack);
void declare_swiglu(opweld::PackBuilder& pack);
