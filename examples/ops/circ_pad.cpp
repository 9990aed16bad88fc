// An array attribute, a computed shape, tensors of any rank, and two tactics that are timed.
#include "operators.hpp"

using namespace opweld;

namespace {

using Pads = std::vector<std::int32_t>;

// What is added on one side of an axis. `pads` holds (before, after) pairs from the last axis back.
std::int64_t padding(const Pads& pads, std::size_t rank, std::size_t axis, int side) {
  const std::size_t at = 2 * (rank - 1 - axis) + side;
  return at < pads.size() ? pads[at] : 0;
}

void shapes(Signature& s) {
  const auto pads = s.attr<Pads>("pads");
  Shape shape = s.input("x").shape();
  s.require(!shape.empty() && pads.size() % 2 == 0 && pads.size() <= 2 * shape.size(),
            "pads must be (before, after) pairs for the last axes of x");
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim extent = shape[axis];
    for (const int side : {0, 1}) {
      const std::int64_t added = padding(pads, shape.size(), axis, side);
      s.require(added >= 0 && added <= extent, "each of pads must be from 0 to its extent of x");
      shape[axis] = shape[axis] + added;
    }
  }
  s.output("y", s.input("x").dtype(), shape);
}

void on_cpu(const Call& call) {
  const View& x = call.input("x");
  const View& y = call.output("y");
  const auto pads = call.attr<Pads>("pads");
  const std::size_t rank = x.shape.size();
  with_type(x.dtype, [&]<class T>(T) {
    for (std::int64_t i = 0, count = y.size(); i < count; ++i) {
      std::int64_t source = 0;
      for (std::size_t axis = 0; axis < rank; ++axis) {
        const std::int64_t index =
            i / y.strides[axis] % y.shape[axis] - padding(pads, rank, axis, 0);
        source += (index + x.shape[axis]) % x.shape[axis] * x.strides[axis];
      }
      y.as<T>()[i] = x.as<T>()[source];
    }
  });
}

// `threads` threads share each run of `run` elements of y.
void launch(Tactic& t, const Dim& run, int threads) {
  const TensorDesc x = t.input("x");
  const TensorDesc y = t.output("y");
  Shape before;
  for (int axis = 0; axis < x.rank(); ++axis) {
    before.emplace_back(padding(t.attr<Pads>("pads"), x.rank(), axis, 0));
  }
  t.kernel("circ_pad", x.dtype())
      .grid(cdiv(y.size() / max(run, 1), 256 / threads))
      .block(threads, 256 / threads)
      .args(x, y, y.size(), run, x.rank(), x.shape(), y.shape(), before);
}

}  // namespace

void declare_circ_pad(PackBuilder& pack) {
  const Dim height = Dim::symbol("height", 2, 40);
  const Dim width = Dim::symbol("width", 2, 90);
  pack.op("circ_pad")
      .doc("Pads x with its own opposite edges, as torch.nn.functional.pad's circular mode does.")
      .input("x", {f32, f16, bf16, i32})
      .attr<Pads>("pads")
      .output("y")
      .shapes(shapes)
      .cpu(on_cpu)
      .cuda("thread_per_element", [](Tactic& t) { launch(t, 1, 1); })
      .cuda("warp_per_row", [](Tactic& t) { launch(t, t.output("y").dim(-1), 32); })
      .example({{"x", {Dim::symbol("batch", 0, 3), 3, height, width}}}, {{"pads", {1, 1, 2, 0}}})
      .example({{"x", {width}}}, {{"pads", {0, 2}}});
}
