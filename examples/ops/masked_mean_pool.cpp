// Attributes, constraints between inputs, and a CPU body that uses the host's threads.
#include <cmath>

#include "operators.hpp"

using namespace opweld;

namespace {

void pool_row(const Call& call, std::int64_t row) {
  const View& x = call.input("x");
  const View& mask = call.input("mask");
  const std::int64_t tokens = x.dim(1);
  const std::int64_t width = x.dim(2);
  std::vector<float> sums(width);
  float count = 0;
  with_type(x.dtype, [&]<class T>(T) {
    for (std::int64_t token = row * tokens; token < (row + 1) * tokens; ++token) {
      if (mask.get(token) == 0) continue;
      const T* values = x.as<T>() + token * width;
      for (std::int64_t i = 0; i < width; ++i) sums[i] += static_cast<float>(values[i]);
      ++count;
    }
  });
  double squares = 0;
  for (float& sum : sums) {
    sum /= std::max(count, 1.0F);
    squares += double{sum} * sum;
  }
  const double scale = call.attr<bool>("normalize") ? 1 / std::max(std::sqrt(squares), 1e-12) : 1;
  const View& y = call.output("y");
  for (std::int64_t i = 0; i < width; ++i) y.set(row * width + i, sums[i] * scale);
}

// `lanes` elements move in each access.
void launch(Tactic& t, int lanes) {
  const TensorDesc x = t.input("x");
  const TensorDesc mask = t.input("mask");
  t.guard(x.dim(2) % lanes == 0 && x.aligned(lanes * size_of(x.dtype())));
  t.kernel("masked_mean_pool", x.dtype(), mask.dtype(), lanes)
      .grid(x.dim(0))
      .block(64, 16)
      .overlap_previous()
      .args(x, mask, t.output("y"), t.workspace(4 * x.dim(0) * x.dim(2)), x.dim(1), x.dim(2),
            t.attr("normalize"));
}

}  // namespace

void declare_masked_mean_pool(PackBuilder& pack) {
  const Dim batch = Dim::symbol("batch", 0, 5);
  const Dim tokens = Dim::symbol("tokens", 0, 70);
  pack.op("masked_mean_pool")
      .doc("The mean of the tokens whose mask is not 0, scaled to length 1 if `normalize`.")
      .input("x", {f32, f16, bf16})
      .input("mask", {i32, i64})
      .attr<bool>("normalize", true)
      .output("y")
      .shapes([](Signature& s) {
        const TensorDesc x = s.input("x");
        s.require(x.rank() == 3, "x must be [batch, tokens, width]");
        s.require(s.input("mask").shape() == Shape{x.dim(0), x.dim(1)}, "mask does not fit x");
        s.output("y", x.dtype(), {x.dim(0), x.dim(2)});
      })
      .cpu([](const Call& call) {
        call.parallel_for(call.input("x").dim(0), 1, [&](std::int64_t begin, std::int64_t end) {
          for (std::int64_t row = begin; row < end; ++row) pool_row(call, row);
        });
      })
      .cuda("vectors",
            [](Tactic& t) { launch(t, static_cast<int>(16 / size_of(t.input("x").dtype()))); })
      .cuda("elements", [](Tactic& t) { launch(t, 1); })
      .example(
          {{"x", {batch, tokens, Dim::symbol("width", 0, 600)}}, {"mask", {batch, tokens}, 0, 1}})
      .example({{"x", {batch, tokens, 384}}, {"mask", {batch, tokens}, 0, 1}},
               {{"normalize", false}});
}
