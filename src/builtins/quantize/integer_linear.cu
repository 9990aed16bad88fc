// A block makes 64 x 64 sums, and each of its four warps 32 x 32. A sum does not depend on the
// order of its terms, so a lane loads 16 adjacent bytes of a row, and they serve two instructions
// as they lie.

uint4 load_or_zeros(const i8* matrix, i64 row, i64 rows, i64 at, i64 depth) {
  return row < rows && at < depth ? *reinterpret_cast<const uint4*>(matrix + row * depth + at)
                                  : uint4{};
}

void multiply_add(int (&sums)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

__global__ __launch_bounds__(128) void integer_linear(const i8* x, const i8* weight, int* y,
                                                      i64 rows, i64 columns, i64 depth) {
  const i64 across = (columns + 63) / 64;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const i64 row = blockIdx.x / across * 64 + warp / 2 * 32 + lane / 4;
  const i64 column = blockIdx.x % across * 64 + warp % 2 * 32;
  int sums[2][4][4] = {};
  for (i64 first = 0; first < depth; first += 64) {
    uint4 a[4], b[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      a[i] = load_or_zeros(x, row + 8 * i, rows, first + lane % 4 * 16, depth);
      b[i] =
          load_or_zeros(weight, column + lane / 4 + 8 * i, columns, first + lane % 4 * 16, depth);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const uint4 top = a[i / 4 * 2], bottom = a[i / 4 * 2 + 1], side = b[i % 4];
      multiply_add(sums[i / 4][i % 4], top.x, bottom.x, top.y, bottom.y, side.x, side.y);
      multiply_add(sums[i / 4][i % 4], top.z, bottom.z, top.w, bottom.w, side.z, side.w);
    }
  }
#pragma unroll
  for (int i = 0; i < 32; ++i) {
    const i64 own_row = row + i / 16 * 16 + i / 2 % 2 * 8,
              own_column = column + i / 4 % 4 * 8 + lane % 4 * 2 + i % 2;
    if (own_row < rows && own_column < columns)
      y[own_row * columns + own_column] = sums[i / 16][i / 4 % 4][i % 4];
  }
}
