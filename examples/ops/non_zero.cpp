// An output whose size depends on the data, from three kernels that share a workspace.
#include "operators.hpp"

using namespace opweld;

namespace {

void on_cpu(const Call& call) {
  const View& x = call.input("x");
  auto* next = call.output("indices").as<std::int64_t>();
  std::int64_t count = 0;
  for (std::int64_t i = 0, size = x.size(); i < size; ++i) {
    if (x.get(i) == 0) continue;
    for (std::size_t axis = 0; axis < x.shape.size(); ++axis) {
      *next++ = i / x.strides[axis] % x.shape[axis];
    }
    ++count;
  }
  *call.output("count").as<std::int64_t>() = count;
}

void scan(Tactic& t) {
  const TensorDesc x = t.input("x");
  const Dim blocks = cdiv(x.size(), 1024);
  const Argument counts = t.workspace(8 * blocks);
  t.kernel("count_non_zero", x.dtype()).grid(blocks).block(1024).args(x, x.size(), counts);
  // Its grid is never empty, so the count is written for an empty x too.
  t.kernel("scan_counts").grid(1).block(1024).args(counts, blocks, t.output("count"));
  t.kernel("write_indices", x.dtype())
      .grid(blocks)
      .block(1024)
      .args(x, x.size(), counts, x.rank(), x.shape(), t.output("indices"));
}

}  // namespace

void declare_non_zero(PackBuilder& pack) {
  pack.op("non_zero")
      .doc(
          "The indices of the elements that are not 0, in row-major order, as torch.nonzero gives.")
      .input("x", {f32, f16, bf16, i32, i64, boolean})
      .output("indices")
      .output("count")
      .shapes([](Signature& s) {
        const TensorDesc x = s.input("x");
        const Dim count = s.size_output("count", x.size(), x.size() / 2);
        s.output("indices", i64, {count, x.rank()});
      })
      .cpu(on_cpu)
      .cuda("scan", scan)
      .example({{"x", {Dim::symbol("rows", 0, 90), Dim::symbol("columns", 0, 130)}, -1, 1}})
      .example({{"x", {Dim::symbol("size", 0, 1'100'000)}, -1, 1}});
}
