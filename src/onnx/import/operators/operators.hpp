// Each file of this folder adds its operators in one of these functions. The rest is what they
// share.
#pragma once

#include <cmath>

#include "onnx/import/op.hpp"

namespace opweld::importing {

void add_attention(Translations& table);
void add_control_flow(Translations& table);
void add_convolutions(Translations& table);
void add_fused(Translations& table);
void add_indexing(Translations& table);
void add_matrices(Translations& table);
void add_norms(Translations& table);
void add_pointwise(Translations& table);
void add_pools(Translations& table);
void add_quantization(Translations& table);
void add_random(Translations& table);
void add_recurrent(Translations& table);
void add_reductions(Translations& table);
void add_resampling(Translations& table);
void add_selection(Translations& table);
void add_sequences(Translations& table);
void add_shapes(Translations& table);
void add_signals(Translations& table);

/// For a node that is one of `operators`; else empty.
Translate custom_translation(const Op& op, const std::string& name,
                             const std::vector<DefinitionPointer>& operators);

/// Whether the built-in GEMMs, norms and convolutions take it.
inline bool is_model_float(DType dtype) { return dtype == f32 || dtype == f16 || dtype == bf16; }

/// NumPy's, in any type.
Expr matmul(const Op& op, Expr a, Expr b);
/// The exact product of two tensors of 8 bits, less their zero points, as i32.
Expr integer_matmul(const Op& op, const Expr& a, const Expr& a_zero, const Expr& b,
                    const Expr& b_zero);

Expr softmax(const Expr& x, std::int64_t axis);
Expr log_softmax(const Expr& x, std::int64_t axis);
/// Of the axes from `first` on. `bias` may be omitted.
Expr normalized(const Op& op, std::string_view builtin, const Expr& x, int first,
                const Expr& weight, const Expr& bias, double epsilon);

/// The function of one of the activations that take only `alpha` and `beta`. Those that are not
/// given have their defaults.
std::function<Expr(const Expr&)> activation(std::string name, std::optional<double> alpha = {},
                                            std::optional<double> beta = {});

/// The values of `indices`, which may count from the end. One outside `extent` ends the run in an
/// error.
Expr checked_indices(const Expr& indices, const Dim& extent);
/// The parts of an axis that have these sizes.
Exprs split_into(const Expr& x, std::int64_t axis, const Shape& sizes);
/// The codes of `bits` bits in the bytes along the last axis, lowest first.
Expr unpack_bits(const Expr& bytes, std::int64_t bits);

Expr convolve(const Op& op, const Expr& x, const Expr& weight, const Expr& bias);
/// The same on 8 bits, exactly, as i32.
Expr convolve_integers(const Op& op, const Expr& x, const Expr& x_zero, const Expr& weight,
                       const Expr& weight_zero);
Expr gemm(const Op& op);

/// On [batch, heads, positions, size].
struct Attention {
  Expr q;
  Expr k;
  Expr v;
  Expr bias;
  double scale = 0;  ///< 0 stands for 1 / sqrt(size).
  double soft_cap = 0;
  bool is_causal = false;  ///< Whether each query sees only the keys up to its own position.

  /// Adds `penalty` to the scores where `is_seen` does not hold.
  void hide(const Expr& is_seen, double penalty = -HUGE_VAL);
  void add_bias(const Expr& addend);
  /// Hides the keys after each query, of which the first is at `offset`.
  void hide_future(const Dim& offset);

  /// With `stages`, it also gives the scores as they are scaled, capped, biased and normalised.
  Expr result(const Op& op, Exprs* stages = nullptr);
};

/// From [batch, positions, heads * size] to [batch, heads, positions, size], and back.
Expr split_heads(const Op& op, const Expr& x, std::int64_t heads);
Expr merge_heads(const Expr& x);
/// The cache, if there is one, and then `fresh`.
Expr after_cache(const Op& op, const Expr& cache, const Expr& fresh);
/// Rotates the start of each head by [batch, positions, half] cosines and sines.
Expr rotate_heads(const Expr& heads, const Expr& cosines, const Expr& sines, bool is_interleaved);

}  // namespace opweld::importing
