#include <algorithm>
#include <cfloat>
#include <cmath>

#include "builtins/arrangement.hpp"
#include "builtins/attention/attention_on_cpu.hpp"
#include "builtins/attention/attention_problem.hpp"
#include "builtins/builtins.hpp"
#include "codegen/formula_builder.hpp"
#include "codegen/indices.hpp"
#include "codegen/scalar_node.hpp"
#include "core/integer.hpp"
#include "core/layout.hpp"
#include "embedded/plain_attention.cu.hpp"
#include "operator/builders.hpp"
#include "operator/onnx_form.hpp"
#include "vendor/cudnn.hpp"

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
    s.require(bias.rank() <= 4 && (bias.dtype() == q.dtype() || bias.dtype() == f32),
              "bias must be f32 or have the type of q, and at most 4 axes");
    for (int axis = -bias.rank(); axis < 0; ++axis) {
      s.require(identical(bias.dim(axis), 1) || bias.dim(axis) == scores.end()[axis],
                "bias must broadcast to [batch, heads, queries, keys] for q and k");
    }
  }
}

// Heads are usually views of one projection, and are merged again afterwards; neither costs a copy.
void accept_views(Tactic& t) {
  for (const char* name : {"q", "k", "v"}) t.accept(name, Strides::rows);
  const std::vector<Operand>& destinations = state_of(t).request.destinations;
  if (!destinations.empty() && destinations[0].present) {
    t.accept("y", Strides::rows);
  } else {
    t.arrange("y", {0, 2, 1, 3});
  }
}

bool is_fused(const Tactic& t) { return state_of(t).schema.has(internal_trait); }

bool has_score_formula(const Tactic& t) { return is_fused(t) && !t.attr("score").data.empty(); }

// A tensor with a number for each query and key is read along its keys. Unless those lie next to
// each other, as they do not in T5's bias, each score would wait for a cache line of its own.
void lay_out_operand(TacticState& state, const Instruction& load) {
  const auto is_key = [](const Dim& index) { return axis_number(index) == 3; };
  const auto keys = std::ranges::find_if(load.index, is_key) - load.index.begin();
  if (keys == std::ssize(load.index) || !uses_any_axis(load.index, {2}) ||
      state.request.inputs[load.integer].strides[keys].max() <= 1)
    return accept_strides(state, load.integer, Strides::any);
  arrange_axes(state, load.integer, with_innermost(load.index.size(), keys));
}

AttentionProblem describe_attention(Tactic& t) {
  accept_views(t);
  const TensorDesc q = t.input("q");
  const Shape extents{q.dim(0), q.dim(1), q.dim(2), t.input("k").dim(2)};
  TacticState& state = state_of(t);
  const auto bias = static_cast<int>(state.schema.input_position("bias"));
  ScoreFormula scores = is_fused(t) ? ScoreFormula::read(t.attr("score")) : ScoreFormula();
  for (Instruction& step : scores.formula.instructions) {
    if (step.opcode != Opcode::load) continue;
    step.integer += bias + 1;
    lay_out_operand(state, step);
  }
  if (t.input("bias")) {
    t.accept("bias", Strides::rows);
    scores.add_bias(state.result.operands[bias], bias, extents);
  }
  // An axis of one index may have any stride, which must not count against the alignment.
  const auto strides = [](const TensorDesc& tensor) {
    Shape own = tensor.strides();
    for (int axis = 0; axis < 3; ++axis) {
      if (tensor.dim(axis).max() <= 1) own[axis] = 0;
    }
    return own;
  };
  return {
      .strides = {strides(q), strides(t.input("k")), strides(t.input("v")), strides(t.output("y"))},
      .batch = extents[0],
      .heads = extents[1],
      .queries = extents[2],
      .keys = extents[3],
      .mask = t.input("mask"),
      .scores = std::move(scores)};
}

// cuDNN compiles a kernel for each shape when the engine first runs. That is worth it only for a
// large attention of one shape. It gets no masks, with which a query might see no key.
void attention_by_cudnn(Tactic& t) {
  constexpr std::int64_t least_products = std::int64_t{1} << 29U;
  const TensorDesc q = t.input("q");
  const Dim products = q.size() * t.input("k").dim(2);
  if (t.architecture() < 80 || q.dtype() == f32 || t.output("y").dtype() != q.dtype() ||
      t.input("mask") || t.input("bias") || has_score_formula(t) || !products.is_constant() ||
      products.value() < least_products || q.dim(3).value() % 8 != 0 || q.dim(3).value() > 128 ||
      t.attr<double>("scale") < 0)
    return t.guard(false);
  const AttentionProblem problem = describe_attention(t);
  for (int tensor = 0; tensor < 4; ++tensor) t.guard(problem.is_aligned(t, tensor));
  for (const TensorDesc& tensor : {q, t.input("k"), t.input("v"), t.output("y")}) {
    for (const Dim& stride : tensor.strides()) t.guard(stride.is_constant() && stride.value() > 0);
  }
  attend_with_cudnn(t, static_cast<float>(attention_scale(t)), t.attr<bool>("causal"));
}

void attention_in_warps(Tactic& t) {
  constexpr int warps = 4;
  t.last_resort();
  t.guard(!has_score_formula(t));
  accept_views(t);
  const TensorDesc q = t.input("q");
  const TensorDesc k = t.input("k");
  const TensorDesc v = t.input("v");
  const TensorDesc y = t.output("y");
  const TensorDesc mask = t.input("mask");
  const TensorDesc bias = t.input("bias");
  const std::int64_t chunks = std::clamp<std::int64_t>(ceil_divide(q.dim(3).max(), 32), 1, 8);
  t.kernel("attention_in_warps", q.dtype(), y.dtype(), mask ? mask.dtype() : boolean,
           bias ? bias.dtype() : q.dtype(), t.attr<bool>("causal"), chunks)
      .source(with_device_parts(embedded::plain_attention_cu))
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
  const std::string scores = f.node("MatMul", {f.node("Mul", {f.tensor("q"), scale}), keys});
  const std::string seen = seen_in_onnx(f);
  // The penalty for a hidden key is finite, so that a query that sees no key gives no NaN.
  const auto hidden = [&](const std::string& x, DType type) {
    const double lowest = type == f16 ? -65504 : type == bf16 ? -1e38 : -FLT_MAX;
    return seen.empty() ? x : f.node("Where", {seen, x, f.scalar(lowest, type)});
  };
  const auto softmax = [&](const std::string& x) { return f.node("Softmax", {x}, {{"axis", -1}}); };
  // TensorRT-RTX's builder crashes on layers that hide keys after they add a bias that they share.
  const auto with_bias = [&] {
    const std::string wide = dtype == f32 ? scores : f.cast(scores, f32);
    const std::string shares =
        softmax(f.node("Add", {wide, hidden(f.tensor_as("bias", f32), f32)}));
    return dtype == f32 ? shares : f.cast(shares, dtype);
  };
  const std::string shares = f.input("bias") ? with_bias() : softmax(hidden(scores, dtype));
  std::string mixed = f.node("MatMul", {shares, for_each_head("v")});
  if (seen.empty()) return mixed;
  const std::string sees_any = f.node("ReduceMax", {f.cast(seen, f32), f.numbers({-1})});
  return f.node("Mul", {mixed, f.cast(sees_any, dtype)});
}

Declaration with_shared_parts(const Declaration& attention) {
  attention.trait(Trait::bounded)
      .input("q", model_floats())
      .input("k", model_floats())
      .input("v", model_floats())
      .optional_input("mask", {boolean, i32, i64})
      .optional_input("bias", model_floats())
      .attr<bool>("causal", false)
      .attr<double>("scale", 0)
      .cpu(std::string(reference_tactic), [](Tactic& t) {
        t.last_resort();
        t.guard(!has_score_formula(t));
        t.callback(attend_plainly);
      });
  const auto add = [&](const std::string& name, auto launch, auto... arguments) {
    attention.cuda(name, [=](Tactic& t) {
      if (!suits_tensor_cores(t.input("q").dim(3), t.architecture())) return t.guard(false);
      launch(t, describe_attention(t), arguments...);
    });
  };
  for (const std::int64_t queries : {128, 192, 256, 64})
    add(formatted("hopper_{}", queries), launch_long_attention, HopperBlock{queries});
  add("hopper_3x64", launch_long_attention, HopperBlock{64, 3});
  for (const std::int64_t length : short_lengths)
    add(formatted("hopper_short_{}", length), launch_short_attention, length);
  add("tiles", launch_tiled_attention);
  return attention.cuda("cudnn", attention_by_cudnn).cuda("warp_per_query", attention_in_warps);
}

void fused_attention_shapes(Signature& s) {
  attention_shapes(s);
  ScoreFormula scores = ScoreFormula::read(s.attr("score"));
  validate(scores.formula, s.count("operand"));
  std::ranges::move(scores.constraints, std::back_inserter(state_of(s).result.constraints));
  const auto to = s.attr<std::string>("to");
  s.output("y", to.empty() ? s.input("q").dtype() : parse_dtype(to), s.input("q").shape());
}

// An `attention` with what passes have moved into it. `score` is a ScoreFormula on the `operand`s.
// With `to`, i8 or f8e4m3, y is quantised with the scale `output_scale`.
void declare_fused_attention(PackBuilder& pack) {
  const Dim positions = some("positions", 140);
  const Shape heads{1, 2, positions, 64};
  with_shared_parts(pack.op("fused_attention").trait(internal_trait))
      .variadic_input("operand")
      .attr<Bytes>("score", {})
      .attr<std::string>("to", "")
      .attr<double>("output_scale", 1)
      .output("y")
      .shapes(fused_attention_shapes)
      .example({{"q", heads},
                {"k", heads},
                {"v", heads},
                {"mask", {1, positions}, 0, 1},
                {"bias", {positions, positions}},
                {"operand", {1}}},
               {{"to", "f8e4m3"}, {"output_scale", 0.01}});
}

}  // namespace

void declare_attention(PackBuilder& pack) {
  declare_fused_attention(pack);
  const Declaration attention =
      with_shared_parts(with_onnx(attention_in_onnx, pack.op("attention")))
          .doc(
              "softmax(q @ k.T * scale + bias) @ v over the keys that the mask and causal leave; "
              "zeros if there are none. A scale of 0 stands for 1 / sqrt(size).")
          .output_like("y", "q")
          .shapes(attention_shapes)
          .cpu("vectors", [](Tactic& t) {
            accept_views(t);
            t.callback(attend_in_vectors);
          });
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
