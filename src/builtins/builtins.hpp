// Each file of this folder declares its operators in one of these functions.
#pragma once

#include "operator/definition.hpp"
#include "opweld/declaration.hpp"

namespace opweld {

void declare_attention(PackBuilder& pack);
void declare_arange(PackBuilder& pack);
void declare_bitcast(PackBuilder& pack);
void declare_channel_norms(PackBuilder& pack);
void declare_control_flow(PackBuilder& pack);
void declare_einsum(PackBuilder& pack);
void declare_integer_linear(PackBuilder& pack);
void declare_random(PackBuilder& pack);
void declare_sampling(PackBuilder& pack);
void declare_scatter(PackBuilder& pack);
void declare_sort(PackBuilder& pack);
void declare_suppression(PackBuilder& pack);
void declare_concat(PackBuilder& pack);
void declare_convolution(PackBuilder& pack);
void declare_cumsum(PackBuilder& pack);
void declare_elementwise(PackBuilder& pack);
void declare_fused(PackBuilder& pack);
void declare_gather(PackBuilder& pack);
void declare_hadamard(PackBuilder& pack);
void declare_layer_norm(PackBuilder& pack);
void declare_linear(PackBuilder& pack);
void declare_matmul(PackBuilder& pack);
void declare_normed_linear(PackBuilder& pack);
void declare_pad(PackBuilder& pack);
void declare_pool(PackBuilder& pack);
void declare_quantization(PackBuilder& pack);
void declare_quantized_gemms(PackBuilder& pack);
void declare_reduce(PackBuilder& pack);
void declare_resize(PackBuilder& pack);
void declare_softmax(PackBuilder& pack);
void declare_token_operators(PackBuilder& pack);
void declare_views(PackBuilder& pack);

/// Every operator of ours: the built-in pack's, and those that only passes and the scheduler add.
const std::vector<DefinitionPointer>& own_operators();
/// One of those, by its name without the namespace.
const DefinitionPointer& own_operator(std::string_view name);

/// No pass gives the operator's inputs other types than the graph states.
Declaration with_stated_types(const Declaration& declaration);

/// The types that models compute in.
inline std::vector<DType> model_floats() { return {f32, f16, bf16}; }

/// The type of a sum of elements: integers widen, as in NumPy.
inline DType sum_type(DType dtype) { return is_float(dtype) ? dtype : i64; }

/// Calls `body` with a zero of the C++ type of one of those.
template <class Body>
void with_model_float(DType dtype, const Body& body) {
  if (dtype == f32) return body(0.0F);
  if (dtype == f16) return body(Half());
  body(BFloat16());
}

/// An extent for an example.
inline Dim some(std::string name, std::int64_t max, std::int64_t min = 0) {
  return Dim::symbol(std::move(name), min, max);
}

}  // namespace opweld
