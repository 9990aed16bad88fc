// The operators with which an engine leaves out padding:
// - `number_tokens(mask)` gives `count`, of the real tokens, and `places`: [batch, positions + 1]
//   counts of those that come earlier.
// - `pack_tokens(x, places, [count])` takes [batch, positions, ...] to [count, ...].
// - `unpack_tokens(x, places)` takes it back, with zeros for the padding.
// - `packed_attention(q, k, v, places)` is on [count, heads, size], for tensor cores only.
//   With `to`, it quantises as `fused_attention` does.
#include <cstring>

#include "builtins/arrangement.hpp"
#include "builtins/attention/attention_problem.hpp"
#include "builtins/builtins.hpp"
#include "core/convert.hpp"
#include "embedded/tokens.cu.hpp"

namespace opweld {
namespace {

void number_on_cpu(const Call& call) {
  const View& mask = call.input("mask");
  auto* place = call.output("places").as<std::int32_t>();
  std::int32_t count = 0;
  for (std::int64_t row = 0; row < mask.dim(0); ++row) {
    *place++ = count;
    for (std::int64_t i = 0; i < mask.dim(1); ++i)
      *place++ = count += mask.get(row * mask.dim(1) + i) != 0 ? 1 : 0;
  }
  call.output("count").set(0, count);
}

void declare_numbering(PackBuilder& pack) {
  pack.op("number_tokens")
      .trait(internal_trait)
      .input("mask", {boolean, i32, i64})
      .output("count")
      .output("places")
      .shapes([](Signature& s) {
        const TensorDesc mask = s.input("mask");
        const Shape places{mask.dim(0), mask.dim(1) + 1};
        s.require(volume(places) < std::int64_t{1} << 30U, "mask is too large to skip padding");
        s.size_output("count", mask.size(), cdiv(mask.size(), 2), i32);
        s.output("places", i32, places);
      })
      .cpu(number_on_cpu)
      .cuda("scan", [](Tactic& t) {
        const TensorDesc mask = t.input("mask");
        t.kernel("number_tokens", mask.dtype())
            .source(embedded::tokens_cu)
            .grid(1)
            .block(1024)
            .overlap_previous()
            .args(mask, t.output("count"), t.output("places"), mask.dim(0), mask.dim(1));
      });
}

void move_on_cpu(const Call& call, bool packs) {
  const View& x = call.input("x");
  const View& y = call.output("y");
  const View& padded = packs ? x : y;
  const std::int64_t width = padded.strides[1];
  const std::int64_t bytes = width * size_of(x.dtype);
  for (std::int64_t token = 0; token < padded.dim(0) * padded.dim(1); ++token) {
    const std::int32_t* place =
        call.input("places").as<std::int32_t>() + token + token / padded.dim(1);
    if (place[1] > place[0]) {
      std::memcpy(element_at(y, (packs ? *place : token) * width),
                  element_at(x, (packs ? token : *place) * width), bytes);
    } else if (!packs) {
      std::memset(element_at(y, token * width), 0, bytes);
    }
  }
}

void move_on_cuda(Tactic& t, bool packs, int word_bytes) {
  constexpr int warps = 4;
  const TensorDesc x = t.input("x");
  const TensorDesc y = t.output("y");
  const Shape& padded = (packs ? x : y).shape();
  const Dim row_bytes = volume({padded.begin() + 2, padded.end()}) * size_of(x.dtype());
  if (word_bytes == 1) t.last_resort();
  t.guard(row_bytes % word_bytes == 0 && x.aligned(word_bytes) && y.aligned(word_bytes));
  t.kernel("move_tokens", packs, word_bytes)
      .source(embedded::tokens_cu)
      .grid(cdiv(padded[0] * padded[1], warps))
      .block(32, warps)
      .overlap_previous()
      .args(x, t.input("places"), y, padded[0] * padded[1], padded[1], row_bytes);
}

void declare_move(PackBuilder& pack, bool packs) {
  const Declaration op = pack.op(packs ? "pack_tokens" : "unpack_tokens")
                             .trait(Trait::bounded)
                             .trait(internal_trait)
                             .input("x")
                             .input("places", {i32});
  if (packs) op.shape_input("count");
  op.output("y")
      .shapes([packs](Signature& s) {
        const TensorDesc x = s.input("x");
        const TensorDesc places = s.input("places");
        Shape shape = packs ? s.input("count").values() : Shape{places.dim(0), places.dim(1) - 1};
        shape.insert(shape.end(), x.shape().begin() + (packs ? 2 : 1), x.shape().end());
        s.output("y", x.dtype(), shape, x.scale());
      })
      .cpu([packs](const Call& call) { move_on_cpu(call, packs); })
      .cuda("vectors", [packs](Tactic& t) { move_on_cuda(t, packs, 16); })
      .cuda("bytes", [packs](Tactic& t) { move_on_cuda(t, packs, 1); });
}

AttentionProblem describe_packed(Tactic& t) {
  const auto strides = [](const TensorDesc& tensor) {
    return Shape{tensor.stride(0), tensor.stride(1), tensor.stride(0)};
  };
  const auto taken = [&](const char* name) { return strides(t.accept(name, Strides::rows)); };
  const TensorDesc places = t.input("places");
  const Dim positions = places.dim(1) - 1;
  return {.strides = {taken("q"), taken("k"), taken("v"), strides(t.output("y"))},
          .batch = places.dim(0),
          .heads = t.input("q").dim(1),
          .queries = positions,
          .keys = positions,
          .places = places};
}

// Timing it on made-up `places` would mean nothing. So it has one tactic, which uses the best
// kernel that is sure to take its tensors.
void attend_packed(Tactic& t) {
  const Dim size = t.input("q").dim(-1);
  if (!suits_tensor_cores(size, t.architecture())) return t.guard(false);
  const AttentionProblem problem = describe_packed(t);
  if (suits_hopper_attention(t, problem, {128}).always()) {
    launch_hopper_attention(t, problem, {128});
  } else {
    launch_tiled_attention(t, problem);
  }
}

}  // namespace

void declare_token_operators(PackBuilder& pack) {
  declare_numbering(pack);
  declare_move(pack, true);
  declare_move(pack, false);
  pack.op("packed_attention")
      .trait(Trait::bounded)
      .trait(internal_trait)
      .input("q", model_floats())
      .input("k", model_floats())
      .input("v", model_floats())
      .input("places", {i32})
      .attr<bool>("causal")
      .attr<double>("scale")
      .attr<std::string>("to", "")
      .attr<double>("output_scale", 1)
      .output("y")
      .shapes([](Signature& s) {
        const auto to = s.attr<std::string>("to");
        s.output("y", to.empty() ? s.input("q").dtype() : parse_dtype(to), s.input("q").shape());
      })
      .cuda("tensor_cores", attend_packed);
}

}  // namespace opweld
