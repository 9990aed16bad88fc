// Each file of this folder declares its operators in one of these functions.
#pragma once

#include "opweld/declaration.hpp"

namespace opweld {

void declare_attention(PackBuilder& pack);
void declare_elementwise(PackBuilder& pack);
void declare_gather(PackBuilder& pack);
void declare_layer_norm(PackBuilder& pack);
void declare_linear(PackBuilder& pack);
void declare_views(PackBuilder& pack);

/// The types that models compute in.
inline std::vector<DType> model_floats() { return {f32, f16, bf16}; }

/// An extent for an example.
inline Dim some(std::string name, std::int64_t max, std::int64_t min = 0) {
  return Dim::symbol(std::move(name), min, max);
}

}  // namespace opweld
