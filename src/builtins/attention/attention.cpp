#include <algorithm>
#include <array>
#include <cmath>

#include "builtins/arrangement.hpp"
#include "builtins/attention/attention_on_tensor_cores.hpp"
#include "builtins/builtins.hpp"
#include "builtins/row_math.hpp"
#include "codegen/scalar_node.hpp"
#include "core/integer.hpp"
#include "core/interruption.hpp"
#include "core/layout.hpp"
#include "embedded/attention.cu.hpp"
#include "operator/onnx_form.hpp"
#include "vendor/onednn.hpp"

namespace opweld {
namespace {

void attention_shapes(Signature& s) {
  const TensorDesc q = s.input("q");
  const TensorDesc k = s.input("k");
  s.require(q.rank() == 4 && k.rank() == 4, "q and k must be [batch, heads, positions, size]");
  const Condition has_groups =
      k.dim(1) == q.dim(1) || (k.dim(1) > 0 && q.dim(1) % max(k.dim(1), 1) == 0);
  s.require(k.dim(0) == q.dim(0) && k.dim(3) == q.dim(3) && has_groups && k.dtype() == q.dtype(),
            "k does not fit q");
  s.require(s.input("v").shape() == k.shape() && s.input("v").dtype() == k.dtype(),
            "v does not fit k");
  if (const TensorDesc mask = s.input("mask")) {
    s.require(mask.shape() == Shape{k.dim(0), k.dim(2)}, "mask must be [batch, keys] to fit k");
  }
  if (const TensorDesc bias = s.input("bias")) {
    const Shape scores{q.dim(0), q.dim(1), q.dim(2), k.dim(2)};
    s.require(bias.rank() <= 4 && bias.dtype() == q.dtype(),
              "bias must have the type of q, and at most 4 axes");
    for (int axis = -bias.rank(); axis < 0; ++axis) {
      s.require(identical(bias.dim(axis), 1) || bias.dim(axis) == scores.end()[axis],
                "bias must broadcast to [batch, heads, queries, keys] for q and k");
    }
  }
}

double scale_of(const Call& call) {
  const auto given = call.attr<double>("scale");
  return given != 0 ? given : 1 / std::sqrt(call.input("q").dim(3));
}

// Adds the bias to one query's scores, and makes those of the keys after it minus infinity.
void add_penalties(const Call& call, const Extents& query, std::span<float> penalties) {
  if (call.count("bias") > 0) {
    const View& bias = call.input("bias");
    const auto stride = [&](std::int64_t axis) {
      const std::int64_t own = axis - 4 + std::ssize(bias.shape);
      return own < 0 || bias.shape[own] == 1 ? 0 : bias.strides[own];
    };
    const std::int64_t start = query[0] * stride(0) + query[1] * stride(1) + query[2] * stride(2);
    thread_local std::vector<float> row;
    row.resize(penalties.size());
    convert_run({row.data(), f32}, {element_at(bias, start), bias.dtype, stride(3)},
                std::ssize(row));
    std::ranges::transform(penalties, row, penalties.begin(), std::plus<>());
  }
  if (call.attr<bool>("causal") && query[2] < std::ssize(penalties))
    std::ranges::fill(penalties.subspan(query[2] + 1), -HUGE_VALF);
}

// Heads are usually views of one projection, and are merged again afterwards; neither costs a copy.
void accept_views(Tactic& t) {
  for (const char* name : {"q", "k", "v"}) t.accept(name, Strides::rows);
  t.arrange("y", {0, 2, 1, 3});
}

// How many heads of q share one of k and v.
std::int64_t group_size(const Call& call) {
  return call.input("q").dim(1) / call.input("k").dim(1);
}

bool is_seen(const Call& call, std::int64_t batch, std::int64_t key) {
  return call.count("mask") == 0 ||
         call.input("mask").get(batch * call.input("k").dim(2) + key) != 0;
}

void attention_reference(const Call& call) {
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
        add_penalties(call, {head / y.dim(1), head % y.dim(1), at % y.strides[1] / size},
                      penalties);
        std::vector<double> sums(size);
        double peak = -HUGE_VAL;
        double total = 0;
        for (std::int64_t key = 0; key < keys; ++key) {
          if (!is_seen(call, head / y.dim(1), key) || penalties[key] == -HUGE_VALF) continue;
          double score = 0;
          for (std::int64_t i = 0; i < size; ++i) score += double{q[i]} * k[key * size + i];
          score = score * scale_of(call) + penalties[key];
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

// One head by two products, a block of queries at a time. Keys after the last seen one are skipped.
void attend_with_onednn(const Call& call, std::int64_t batch, std::int64_t head) {
  constexpr std::int64_t query_block = 128;
  thread_local std::array<std::vector<float>, 4> scratch;
  thread_local std::vector<float> bias;
  thread_local std::vector<float> score_memory;
  const View& y = call.output("y");
  const std::int64_t size = y.dim(3);
  bias.resize(call.input("k").dim(2));
  std::int64_t keys = 0;
  for (std::int64_t key = 0; key < std::ssize(bias); ++key) {
    bias[key] = is_seen(call, batch, key) ? 0 : -HUGE_VALF;
    if (bias[key] == 0) keys = key + 1;
  }
  const auto rows = [&](const View& view, std::int64_t first, std::int64_t count, int slot) {
    return Floats(view, view.offset({batch, head / (y.dim(1) / view.dim(1)), first, 0}), count,
                  size, view.strides[2], scratch[slot]);
  };
  const Floats k = rows(call.input("k"), 0, keys, 0).load();
  const Floats v = rows(call.input("v"), 0, keys, 1).load();
  score_memory.resize(query_block * keys);
  const Floats scores({score_memory.data()}, 0, query_block, keys, keys, score_memory);
  const RowMath math = row_math();
  const bool varies = call.count("bias") > 0 || call.attr<bool>("causal");
  for (std::int64_t first = 0; first < y.dim(2); first += query_block) {
    check_interruption();
    const std::int64_t count = std::min(query_block, y.dim(2) - first);
    const Floats result = rows(y, first, count, 2);
    if (keys > 0) {
      const auto scale = static_cast<float>(scale_of(call));
      multiply({count, keys, size, true, scale}, rows(call.input("q"), first, count, 3).load(), k,
               scores);
      for (std::int64_t i = 0; i < count; ++i) {
        if (varies)
          add_penalties(call, {batch, head, first + i},
                        {scores.data + i * keys, static_cast<std::size_t>(keys)});
        math.softmax(scores.data + i * keys, bias.data(), keys);
      }
      multiply({count, size, keys, false}, scores, v, result);
    }
    for (std::int64_t i = 0; i < count && keys == 0; ++i) {
      std::fill_n(result.data + i * result.stride, size, 0);
    }
    result.store();
  }
}

void with_onednn(Tactic& t) {
  accept_views(t);
  t.guard(use_onednn());
  for (const char* name : {"q", "k", "v"}) {
    t.guard(t.input(name).dim(2) <= 1 || t.input(name).stride(2) >= t.input(name).dim(3));
  }
  t.callback([](const Call& call) {
    const std::int64_t heads = call.output("y").dim(1);
    call.parallel_for(call.output("y").dim(0) * heads, 1,
                      [&](std::int64_t begin, std::int64_t end) {
                        for (std::int64_t i = begin; i < end; ++i) {
                          attend_with_onednn(call, i / heads, i % heads);
                        }
                      });
  });
}

void attention_on_tensor_cores(Tactic& t, int queries, int keys) {
  accept_views(t);
  const TensorDesc q = t.input("q");
  TensorCoreAttention{
      {q.strides(), t.input("k").strides(), t.input("v").strides(), t.output("y").strides()},
      q.dim(0),
      q.dim(1),
      q.dim(2),
      t.input("k").dim(2),
      t.input("mask"),
      t.input("bias")}
      .launch(t, queries, keys);
}

void attention_in_warps(Tactic& t) {
  constexpr int warps = 4;
  t.last_resort();
  accept_views(t);
  const TensorDesc q = t.input("q");
  const TensorDesc k = t.input("k");
  const TensorDesc v = t.input("v");
  const TensorDesc y = t.output("y");
  const TensorDesc mask = t.input("mask");
  const TensorDesc bias = t.input("bias");
  const std::int64_t chunks = std::clamp<std::int64_t>(ceil_divide(q.dim(3).max(), 32), 1, 8);
  t.kernel("attention_in_warps", q.dtype(), y.dtype(), mask ? mask.dtype() : boolean,
           t.attr<bool>("causal"), chunks)
      .source(with_device_parts(embedded::attention_cu))
      .grid(q.dim(0) * q.dim(1) * cdiv(q.dim(2), warps))
      .block(32, warps)
      .args(q, k, v, mask, y, q.strides(), k.strides(), v.strides(), y.strides(), q.dim(1),
            heads_in_group(t), q.dim(2), k.dim(2), q.dim(3), bias,
            bias ? repeating_strides(bias.shape(), bias.strides(),
                                     {q.dim(0), q.dim(1), q.dim(2), k.dim(2)})
                 : Shape{0},
            t.attr("scale"), attention_factor(t, y.dtype()), nan_fault(t, y.dtype()));
}

// Which keys each query sees; empty if it sees all.
std::string seen_in_onnx(OnnxForm& f) {
  std::string seen;
  const auto require = [&](const std::string& condition) {
    seen = seen.empty() ? condition : f.node("And", {seen, condition});
  };
  const auto positions = [&](const char* name) {
    return f.node("Range",
                  {f.scalar(0, i64), f.node("Squeeze", {f.numbers({f.input(name).dim(2)})}),
                   f.scalar(1, i64)});
  };
  if (f.input("mask"))
    require(f.cast(f.node("Unsqueeze", {f.tensor("mask"), f.numbers({1, 2})}), boolean));
  if (f.attr<bool>("causal"))
    require(f.node("LessOrEqual",
                   {positions("k"), f.node("Unsqueeze", {positions("q"), f.numbers({1})})}));
  if (f.input("bias") && f.input("bias").rank() > 0)
    require(f.node("Not", {f.node("Equal", {f.tensor_as("bias", f32), f.scalar(-HUGE_VAL, f32)})}));
  return seen;
}

std::string attention_in_onnx(OnnxForm& f) {
  const DType dtype = f.output().dtype;
  const Dim size = f.input("q").dim(3);
  const std::string scale =
      f.attr<double>("scale") != 0 ? f.scalar(f.attr<double>("scale"), dtype)
      : size.is_constant()
          ? f.scalar(1 / std::sqrt(size.value()), dtype)
          : f.cast(f.node("Reciprocal", {f.node("Sqrt", {f.cast(f.numbers({size}), f32)})}), dtype);
  const auto for_each_head = [&](const char* name) {
    const Shape& shape = f.input(name).shape();
    if (identical(heads_in_group(f), 1)) return f.tensor(name);
    const std::string repeated =
        f.node("Expand", {f.node("Unsqueeze", {f.tensor(name), f.numbers({2})}),
                          f.numbers({1, 1, heads_in_group(f), 1, 1})});
    return f.node("Reshape",
                  {repeated, f.numbers({shape[0], f.input("q").dim(1), shape[2], shape[3]})},
                  {{"allowzero", 1}});
  };
  const std::string keys = f.node("Transpose", {for_each_head("k")}, {{"perm", {0, 1, 3, 2}}});
  std::string scores = f.node("MatMul", {f.node("Mul", {f.tensor("q"), scale}), keys});
  if (f.input("bias")) scores = f.node("Add", {scores, f.tensor("bias")});
  const auto attend = [&](const std::string& logits) {
    return f.node("MatMul", {f.node("Softmax", {logits}, {{"axis", -1}}), for_each_head("v")});
  };
  const std::string seen = seen_in_onnx(f);
  if (seen.empty()) return attend(scores);
  // It is finite, so that a query that sees no key gives no NaN.
  const std::string lowest = f.scalar(dtype == f16 ? -65504 : -1e38, dtype);
  const std::string mixed = attend(f.node("Where", {seen, scores, lowest}));
  const std::string sees_any = f.node("ReduceMax", {f.cast(seen, f32), f.numbers({-1})});
  return f.node("Mul", {mixed, f.cast(sees_any, dtype)});
}

Declaration with_shared_parts(const Declaration& attention) {
  attention.input("q", model_floats())
      .input("k", model_floats())
      .input("v", model_floats())
      .optional_input("mask", {boolean, i32, i64})
      .optional_input("bias", model_floats())
      .attr<bool>("causal", false)
      .attr<double>("scale", 0)
      .cpu(attention_reference)
      .cuda("warp_per_query", attention_in_warps);
  for (const std::array<int, 2> tile : {std::array{64, 64}, {64, 128}, {128, 64}}) {
    attention.cuda(formatted("tensor_cores_{}x{}", tile[0], tile[1]),
                   [tile](Tactic& t) { attention_on_tensor_cores(t, tile[0], tile[1]); });
  }
  return attention;
}

// An `attention` whose y is rounded to `to`, i8 or f8e4m3, in steps of `output_scale`.
void declare_rounded_attention(PackBuilder& pack) {
  const Dim positions = some("positions", 140);
  const Shape heads{1, 2, positions, 64};
  with_shared_parts(pack.op("rounded_attention").trait(Trait::internal))
      .attr<std::string>("to")
      .attr<double>("output_scale", 1)
      .output("y")
      .shapes([](Signature& s) {
        attention_shapes(s);
        s.output("y", parse_dtype(s.attr<std::string>("to")), s.input("q").shape());
      })
      .example({{"q", heads},
                {"k", heads},
                {"v", heads},
                {"mask", {1, positions}, 0, 1},
                {"bias", {positions, positions}}},
               {{"to", "f8e4m3"}, {"output_scale", 0.01}});
}

}  // namespace

void declare_attention(PackBuilder& pack) {
  declare_rounded_attention(pack);
  const Declaration attention =
      with_shared_parts(with_onnx(attention_in_onnx, pack.op("attention")))
          .doc(
              "softmax(q @ k.T * scale + bias) @ v over the keys that the mask and causal leave; "
              "zeros if there are none. A scale of 0 stands for 1 / sqrt(size).")
          .output_like("y", "q")
          .shapes(attention_shapes)
          .cpu("onednn", with_onednn);
  const Dim batch = some("batch", 2);
  const Dim queries = some("queries", 140);
  const Dim keys = some("keys", 200);
  const Shape shared{batch, 2, keys, 32};
  attention.example({{"q", {batch, 4, queries, 32}},
                     {"k", shared},
                     {"v", shared},
                     {"bias", {batch, 1, 1, keys}}});
  for (const int size : {7, 24, 64}) {
    const Shape memory{batch, 2, keys, size};
    std::vector<ExampleInput> inputs{
        {"q", {batch, 2, queries, size}}, {"k", memory}, {"v", memory}};
    if (size != 24) inputs.push_back({"mask", {batch, keys}, 0, 1});
    if (size != 64) inputs.push_back({"bias", {2, queries, keys}});
    attention.example(inputs, {{"causal", size != 64}, {"scale", size == 24 ? 0.3 : 0}});
  }
}

}  // namespace opweld
