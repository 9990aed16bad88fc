#include "builtins/attention/attention_on_cpu.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "builtins/attention/attention_math.hpp"
#include "builtins/attention/attention_problem.hpp"
#include "builtins/floats.hpp"
#include "codegen/scalar_node.hpp"
#include "core/integer.hpp"
#include "core/interruption.hpp"

namespace opweld {
namespace {

// The bias of one head, as [queries, keys] with a stride of 0 where it repeats.
View bias_of_head(const Call& call, std::int64_t batch, std::int64_t head) {
  View bias = call.input("bias");
  const auto stride = [&](std::int64_t axis) {
    const std::int64_t own = axis - 4 + std::ssize(bias.shape);
    return own < 0 || bias.shape[own] == 1 ? 0 : bias.strides[own];
  };
  bias.data = element_at(bias, batch * stride(0) + head * stride(1));
  bias.strides = {stride(2), stride(3)};
  bias.shape = {call.input("q").dim(2), call.input("k").dim(2)};
  return bias;
}

void read_bias_row(const View& bias, std::int64_t query, float* row) {
  convert_run({row, f32}, {element_at(bias, query * bias.strides[0]), bias.dtype, bias.strides[1]},
              bias.shape[1]);
}

// How many heads of q share one of k and v.
std::int64_t group_size(const Call& call) {
  return call.input("q").dim(1) / call.input("k").dim(1);
}

bool is_seen(const Call& call, std::int64_t batch, std::int64_t key) {
  return call.count("mask") == 0 ||
         call.input("mask").get(batch * call.input("k").dim(2) + key) != 0;
}

// What the blocks of one head's queries share. Keys after the last seen one are left out.
class Head {
 public:
  Head(const Call& call, std::int64_t batch, std::int64_t head)
      : call_(call), batch_(batch), head_(head) {
    std::vector<float>& key_bias = memory_.key_bias;
    key_bias.assign(call.input("k").dim(2), 0);
    if (call.count("bias") > 0) bias_ = bias_of_head(call, batch, head);
    if (bias_ && bias_->strides[0] == 0)
      read_bias_row(*std::exchange(bias_, std::nullopt), 0, key_bias.data());
    for (std::int64_t key = 0; key < std::ssize(key_bias); ++key) {
      if (!is_seen(call, batch, key)) key_bias[key] = -HUGE_VALF;
      if (key_bias[key] != -HUGE_VALF) block_.keys = key + 1;
    }
    block_.size = call.input("q").dim(3);
    block_.scale = static_cast<float>(attention_scale(call));
    block_.key_bias = key_bias.data();
    block_.k = rows_of(rows(call.input("k"), 0, block_.keys, 0).load());
    block_.v = rows_of(rows(call.input("v"), 0, block_.keys, 1).load());
    memory_.scratch.resize(block_.size + QueryBlock::spare_scratch);
    block_.scratch = memory_.scratch.data();
  }

  void attend_from(std::int64_t first) {
    block_.queries = std::min(QueryBlock::most_queries, call_.input("q").dim(2) - first);
    const Floats y = rows(call_.output("y"), first, block_.queries, 2);
    block_.y = rows_of(y);
    block_.q = rows_of(rows(call_.input("q"), first, block_.queries, 3).load());
    block_.last_seen = call_.attr<bool>("causal") ? first : block_.keys;
    if (bias_) block_.bias = bias_rows(*bias_, first);
    for_this_cpu([]<VectorWidth Width>() { return &attend_block<Width>; })(block_);
    y.store();
  }

 private:
  struct Memory {
    std::vector<float> key_bias;
    std::array<std::vector<float>, 5> copies;
    std::vector<QueryBlock::Scratch> scratch;
  };

  static Memory& thread_memory() {
    thread_local Memory memory;
    return memory;
  }

  static QueryBlock::Rows rows_of(const Floats& matrix) { return {matrix.data, matrix.stride}; }

  Floats rows(const View& view, std::int64_t first, std::int64_t count, int copy) const {
    const std::int64_t own_head =
        view.dim(1) < call_.input("q").dim(1) ? head_ / group_size(call_) : head_;
    return {view,
            view.offset({batch_, own_head, first, 0}),
            count,
            block_.size,
            view.strides[2],
            memory_.copies[copy]};
  }

  QueryBlock::Rows bias_rows(const View& bias, std::int64_t first) const {
    if (bias.dtype == f32 && bias.strides[1] == 1)
      return {bias.as<float>() + first * bias.strides[0], bias.strides[0]};
    std::vector<float>& copy = memory_.copies.back();
    copy.resize(block_.queries * bias.shape[1]);
    for (std::int64_t i = 0; i < block_.queries; ++i)
      read_bias_row(bias, first + i, copy.data() + i * bias.shape[1]);
    return {copy.data(), bias.shape[1]};
  }

  const Call& call_;
  std::int64_t batch_;
  std::int64_t head_;
  Memory& memory_ = thread_memory();
  std::optional<View> bias_;  ///< If it differs from query to query.
  QueryBlock block_{};
};

}  // namespace

void attend_plainly(const Call& call) {
  const View& y = call.output("y");
  const std::int64_t keys = call.input("k").dim(2);
  const std::int64_t size = y.dim(3);
  call.parallel_for(y.dim(0) * y.dim(1), 1, [&](std::int64_t begin, std::int64_t end) {
    std::array<std::vector<float>, 3> scratch;
    for (std::int64_t head = begin; head < end; ++head) {
      const std::int64_t start = head / group_size(call) * keys * size;
      const float* k = read_floats(call.input("k"), start, keys * size, scratch[0]);
      const float* v = read_floats(call.input("v"), start, keys * size, scratch[1]);
      for (std::int64_t at = head * y.strides[1]; at < (head + 1) * y.strides[1]; at += size) {
        check_interruption();
        const float* q = read_floats(call.input("q"), at, size, scratch[2]);
        std::vector<float> penalties(keys);
        const std::int64_t query = at % y.strides[1] / size;
        if (call.count("bias") > 0)
          read_bias_row(bias_of_head(call, head / y.dim(1), head % y.dim(1)), query,
                        penalties.data());
        if (call.attr<bool>("causal") && query < keys)
          std::fill(penalties.begin() + query + 1, penalties.end(), -HUGE_VALF);
        std::vector<double> sums(size);
        double peak = -HUGE_VAL;
        double total = 0;
        for (std::int64_t key = 0; key < keys; ++key) {
          if (!is_seen(call, head / y.dim(1), key) || penalties[key] == -HUGE_VALF) continue;
          double score = 0;
          for (std::int64_t i = 0; i < size; ++i) score += double{q[i]} * k[key * size + i];
          score = score * attention_scale(call) + penalties[key];
          const double shrink = std::exp(peak - std::max(peak, score));
          peak = std::max(peak, score);
          const double weight = std::exp(score - peak);
          total = total * shrink + weight;
          for (std::int64_t i = 0; i < size; ++i) {
            sums[i] = sums[i] * shrink + weight * v[key * size + i];
          }
        }
        for (std::int64_t i = 0; i < size; ++i) {
          const double value = total == 0 ? 0 : sums[i] / total * attention_factor(call, y.dtype);
          if (y.dtype == i8 && std::isnan(value)) throw Error(nan_refusal);
          y.set(at + i, y.dtype == i8 ? std::clamp(std::nearbyint(value), -128.0, 127.0) : value);
        }
      }
    }
  });
}

void attend_in_vectors(const Call& call) {
  const View& y = call.output("y");
  const std::int64_t blocks = ceil_divide(y.dim(2), QueryBlock::most_queries);
  call.parallel_for(y.dim(0) * y.dim(1) * blocks, 1, [&](std::int64_t begin, std::int64_t end) {
    std::optional<Head> head;
    for (std::int64_t i = begin; i < end; ++i) {
      check_interruption();
      if (!head || i % blocks == 0)
        head.emplace(call, i / blocks / y.dim(1), i / blocks % y.dim(1));
      head->attend_from(i % blocks * QueryBlock::most_queries);
    }
  });
}

}  // namespace opweld
