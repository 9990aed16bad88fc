// Operators that use what the built-ins do: indices, an epilogue and a tensor map.
#include <opweld/epilogue.hpp>
#include <opweld/formula.hpp>
#include <opweld/tensor_map.hpp>

using namespace opweld;

namespace {

void declare_roll(PackBuilder& pack) {
  pack.op("roll")
      .input("x")
      .attr<int>("shift", 1)
      .output_like("y", "x")
      .formula([](Indices& f) {
        const Shape at = f.over(f.output_shape("y"));
        Shape from = at;
        from.back() = (at.back() - f.attr<int>("shift")) % f.input("x").dim(-1);
        f.store("y", at, f.load("x", from));
      })
      .example({{"x", {3, 8}}});
}

void outer_on_cpu(Tactic& t) {
  t.callback([epilogue = Epilogue(t)](const Call& call) {
    const View& b = call.input("b");
    const std::int64_t columns = call.output("y").dim(1);
    std::vector<float> row(b.size());
    for (std::int64_t i = 0; i < call.input("a").size(); ++i) {
      for (std::int64_t j = 0; j < b.size(); ++j)
        row[j] = static_cast<float>(call.input("a").get(i) * b.get(j));
      epilogue.store(call, i, 0, columns, row.data(), row.data() + b.size() - columns);
    }
  });
}

constexpr const char* outer_kernel = R"(
__global__ void outer(const float* a, const float* b, Epilogue epilogue, int columns) {
  for (int j = threadIdx.x; j < columns; j += blockDim.x) {
    const float value = a[blockIdx.x] * b[j];
    const float pair = Epilogue::is_paired ? a[blockIdx.x] * b[j + columns] : 0;
    epilogue.store<1>(blockIdx.x, j, &value, &pair);
  }
})";

void outer_on_cuda(Tactic& t) {
  const Epilogue epilogue(t);
  t.kernel("outer")
      .source(epilogue.source(t, 1) + outer_kernel)
      .grid(t.input("a").size())
      .block(64)
      .args(t.input("a"), t.input("b"), epilogue.argument(), t.output("y").dim(1));
}

void declare_outer(PackBuilder& pack) {
  pack.op("outer")
      .trait(Trait::absorbs_epilogue)
      .input("a", {f32})
      .input("b", {f32})
      .output("y")
      .shapes([](Signature& s) {
        s.output("y", f32, {s.input("a").size(), s.input("b").size()});
      })
      .cpu("rows", outer_on_cpu)
      .cuda("rows", outer_on_cuda)
      .example({{"a", {3}}, {"b", {70}}});
}

// A block fetches 8 rows of 32 floats. The swizzle is by chunks of 16 bytes.
constexpr const char* copy_kernel = R"(
struct alignas(64) Map { char bytes[128]; };
__global__ void copy_by_tiles(const __grid_constant__ Map map, float* y, int rows) {
  __shared__ alignas(1024) float tile[8][32];
  __shared__ unsigned long long done;
  const unsigned barrier = __cvta_generic_to_shared(&done), to = __cvta_generic_to_shared(tile);
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;"
                 "mbarrier.arrive.expect_tx.shared.b64 _, [%0], 1024;"
                 "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%1], [%2, {0, %3}], [%0];"
                 :: "r"(barrier), "r"(to), "l"(&map), "r"(8 * blockIdx.x) : "memory");
  }
  __syncthreads();
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], 0;"
               " @!p bra again; }" :: "r"(barrier) : "memory");
  const int row = threadIdx.x / 32, column = threadIdx.x % 32;
  if (8 * blockIdx.x + row < rows) y[blockIdx.x * 256 + threadIdx.x] = tile[row][column ^ 4 * row];
})";

void copy_on_hopper(Tactic& t) {
  const TensorDesc x = t.input("x");
  t.guard(t.architecture() == 90 && x.aligned(16));
  const TileMap map{.row_bytes = 128,
                    .axes = {{.extent = x.dim(0), .stride_bytes = 128, .box = 8}}};
  t.kernel("copy_by_tiles")
      .source(copy_kernel)
      .grid(cdiv(x.dim(0), 8))
      .block(256)
      .args(map.of(x), t.output("y"), x.dim(0));
}

void declare_copy_rows(PackBuilder& pack) {
  pack.op("copy_rows")
      .input("x", {f32})
      .output_like("y", "x")
      .shapes([](Signature& s) {
        s.require(s.input("x").rank() == 2 && s.input("x").dim(1) == 32, "x must be [rows, 32]");
      })
      .cuda("tiles", copy_on_hopper)
      .example({{"x", {20, 32}}});
}

}  // namespace

OPWELD_PACK(fusing, pack) {
  declare_roll(pack);
  declare_outer(pack);
  declare_copy_rows(pack);
}
