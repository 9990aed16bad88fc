// Each lane has one query, so the softmax needs no sums across lanes. It is an online softmax: the
// keys come a few at a time, and the earlier sums are scaled down whenever a query's maximum score
// rises.
#include "builtins/attention/attention_math.hpp"

#include "builtins/simd/panels.hpp"

namespace opweld {
namespace {

// Their scores stay in the nearest cache.
constexpr std::int64_t keys_at_once = 96;
constexpr float hidden = -__builtin_inff();

class QueryPanel {
 public:
  QueryPanel(const QueryBlock& block, std::int64_t first)
      : b_(block),
        first_(first),
        queries_(least(block.queries - first, panel_vectors * lanes)),
        vectors_((queries_ + lanes - 1) / lanes),
        q_(reinterpret_cast<Batch*>(block.scratch)),
        y_(q_ + b_.size * vectors_),
        mixed_(y_ + b_.size * vectors_) {
    for (std::int64_t v = 0; v < vectors_; ++v) {
      load_transposed(q_ + v, vectors_, row_of(b_.q, v), b_.q.stride, queries_ - v * lanes,
                      b_.size);
      peaks_[v] = Batch(hidden);
      totals_[v] = Batch(0);
    }
    for (std::int64_t i = 0; i < b_.size * vectors_; ++i) y_[i] = Batch(0);
  }

  void run() {
    const std::int64_t keys = least(b_.keys, b_.last_seen + first_ + queries_);
    for (std::int64_t key = 0; key < keys; key += keys_at_once)
      add_keys(key, least(keys_at_once, keys - key));
    for (std::int64_t v = 0; v < vectors_; ++v) {
      const Batch factor = xsimd::select(totals_[v] == Batch(0), Batch(0), 1.0F / totals_[v]);
      for (std::int64_t i = 0; i < b_.size; ++i) y_[i * vectors_ + v] *= factor;
      store_transposed(y_ + v, vectors_, queries_ - v * lanes, b_.size,
                       [y = row_of(b_.y, v), stride = b_.y.stride, size = b_.size](
                           int i, std::int64_t at, const Batch& part) {
                         store(y + i * stride + at, size - at, part);
                       });
    }
  }

 private:
  float* row_of(const QueryBlock::Rows& rows, std::int64_t v) const {
    return rows.data + (first_ + v * lanes) * rows.stride;
  }

  void add_keys(std::int64_t key, std::int64_t count) {
    multiply_any_panel<FloatMath>(vectors_,
                                  {b_.k.data + key * b_.k.stride, count, b_.k.stride, 1, true}, q_,
                                  b_.size, scores_);
    Batch shrinks[panel_vectors];
    for (std::int64_t v = 0; v < vectors_; ++v) shrinks[v] = weigh(key, count, v);
    multiply_any_panel<FloatMath>(
        vectors_, {b_.v.data + key * b_.v.stride, b_.size, 1, b_.v.stride}, scores_, count, mixed_);
    for (std::int64_t i = 0; i < b_.size * vectors_; i += vectors_) {
      for (std::int64_t v = 0; v < vectors_; ++v)
        y_[i + v] = xsimd::fma(y_[i + v], shrinks[v], mixed_[i + v]);
    }
  }

  // Turns one vector of queries' scores into weights. Returns the factor for the earlier keys'.
  __attribute__((flatten)) Batch weigh(std::int64_t key, std::int64_t count, std::int64_t v) {
    Batch biases[keys_at_once];
    const bool has_bias = b_.bias.data != nullptr;
    if (has_bias)
      load_transposed(biases, 1, row_of(b_.bias, v) + key, b_.bias.stride, queries_ - v * lanes,
                      count);
    float numbers[lanes];
    for (int lane = 0; lane < lanes; ++lane) numbers[lane] = static_cast<float>(lane);
    const Batch lane_numbers = Batch::load_unaligned(numbers);
    const std::int64_t step = vectors_;
    const std::int64_t seen_by_all = b_.last_seen + first_ + v * lanes - key;
    const float* key_bias = b_.key_bias + key;
    const Batch scale(b_.scale);
    Batch* const scores = scores_ + v;

    Batch peak = peaks_[v];
    for (std::int64_t i = 0; i < count; ++i) {
      Batch bias = has_bias ? biases[i] + key_bias[i] : Batch(key_bias[i]);
      if (i > seen_by_all)
        bias = xsimd::select(lane_numbers < Batch(static_cast<float>(i - seen_by_all)),
                             Batch(hidden), bias);
      scores[i * step] =
          xsimd::select(bias == Batch(hidden), bias, xsimd::fma(scores[i * step], scale, bias));
      peak = xsimd::max(peak, scores[i * step]);
      for (std::int64_t at = 0; at < b_.size && v == 0; at += 16)
        __builtin_prefetch(b_.v.data + (key + i) * b_.v.stride + at);
    }
    const Batch shift = xsimd::select(peak == Batch(hidden), Batch(0), peak);
    Batch total(0);
    for (std::int64_t i = 0; i < count; ++i) {
      scores[i * step] = decay(scores[i * step] - shift);
      total += scores[i * step];
    }
    const Batch shrink = decay(peaks_[v] - shift);
    peaks_[v] = peak;
    totals_[v] = xsimd::fma(totals_[v], shrink, total);
    return shrink;
  }

  const QueryBlock b_;
  std::int64_t first_;
  std::int64_t queries_;
  std::int64_t vectors_;
  // These have `vectors_` vectors for each element of the size, or for each key.
  Batch* q_;
  Batch* y_;
  Batch* mixed_;
  Batch scores_[keys_at_once * panel_vectors];
  Batch peaks_[panel_vectors];
  Batch totals_[panel_vectors];
};

}  // namespace

template <>
void attend_block<compiled_width>(const QueryBlock& block) {
  for (std::int64_t first = 0; first < block.queries; first += panel_vectors * lanes)
    QueryPanel(block, first).run();
}

}  // namespace opweld
