// A convolution's rows are the windows of x, which is channels-last. Pairs are for down and across.
struct Windows {
  i64 channels, taps_across, x[2], y[2], stride[2], padding[2], dilation[2];

  // Null in the padding.
  const u8* at(const u8* images, u32 pixel, u32 column) const {
    const u32 line = pixel / u32(y[1]), tap = column / u32(channels);
    const int down = line % u32(y[0]) * int(stride[0]) + tap / u32(taps_across) * int(dilation[0]) -
                     int(padding[0]);
    const int across = pixel % u32(y[1]) * int(stride[1]) +
                       tap % u32(taps_across) * int(dilation[1]) - int(padding[1]);
    if (u32(down) >= u32(x[0]) || u32(across) >= u32(x[1])) return nullptr;
    return images + ((line / u32(y[0]) * x[0] + down) * x[1] + across) * channels +
           column % u32(channels);
  }
};

// Starts copying 64 bytes of each of `Rows` rows to shared memory, with zeros past the matrix.
template <int Rows>
void start_rows(u8 (&tile)[Rows][80], const u8* matrix, i64 first_row, i64 rows, int depth,
                int first, const Windows* windows = nullptr) {
#pragma unroll
  for (int i = threadIdx.x; i < Rows * 4; i += 256) {
    const i64 row = first_row + i / 4;
    const int column = first + i % 4 * 16;
    const u8* from =
        windows != nullptr ? windows->at(matrix, row, column) : matrix + row * depth + column;
    const bool inside = row < rows && column < depth && from != nullptr;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                     shared_address(&tile[i / 4][i % 4 * 16])),
                 "l"(inside ? from : matrix), "r"(inside ? 16 : 0)
                 : "memory");
  }
}

void load_fragments(u32 (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

void multiply_add(int (&sum)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

#if __CUDA_ARCH__ >= 890
void multiply_add(float (&sum)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
#endif

// A block of 2 x 4 warps computes a square tile of y, `Side` wide, from two buffers of 64 bytes of
// each row, whose extra 16 put neighbouring rows in different banks. A lane holds rows lane / 4 and
// lane / 4 + 8 of each 16, and in each 8 columns the two from lane % 4 * 2.
template <class Sum, class Addend, int Side, bool HasWindows>
__global__ __launch_bounds__(256) void eight_bit_gemm(const u8* x, const u8* weight,
                                                      const float* scale, const Addend* bias,
                                                      Epilogue epilogue, i64 rows,
                                                      const void* counted_rows, int columns,
                                                      int depth, int scale_stride,
                                                      const Windows windows) {
  constexpr int high = Side / 32, wide = Side / 64;  // A warp's 16 x 16 pieces.
  __shared__ alignas(16) u8 x_tiles[2][Side][80];
  __shared__ alignas(16) u8 weight_tiles[2][Side][80];
  const u32 column_tiles = (columns + Side - 1) / Side;
  const i64 first_row = i64(blockIdx.x / column_tiles) * Side;
  const int first_column = blockIdx.x % column_tiles * Side;
  const int lane = threadIdx.x % 32;
  const int warp_row = threadIdx.x / 128 * (Side / 2);
  const int warp_column = threadIdx.x / 32 % 4 * (Side / 4);
  const auto start = [&](int first) {
    start_rows(x_tiles[first / 64 % 2], x, first_row, rows, depth, first,
               HasWindows ? &windows : nullptr);
    start_rows(weight_tiles[first / 64 % 2], weight, first_column, columns, depth, first);
  };
  wait_for_previous_kernel();
  release_next_kernel();
  rows = row_count(rows, counted_rows);
  if (first_row >= rows) return;

  Sum sums[high][2 * wide][4] = {};
  start(0);
  for (int first = 0; first < depth; first += 64) {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
    if (first + 64 < depth) start(first + 64);
#pragma unroll
    for (int k = 0; k < 64; k += 32) {
      u32 b[wide][4];
#pragma unroll
      for (int j = 0; j < wide; ++j)
        load_fragments(b[j], &weight_tiles[first / 64 % 2][warp_column + 16 * j + lane % 8 +
                                                           lane / 16 * 8][k + lane / 8 % 2 * 16]);
#pragma unroll
      for (int i = 0; i < high; ++i) {
        u32 a[4];
        load_fragments(a,
                       &x_tiles[first / 64 % 2][warp_row + 16 * i + lane % 16][k + lane / 16 * 16]);
#pragma unroll
        for (int j = 0; j < 2 * wide; ++j)
          multiply_add(sums[i][j], a, b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
      }
    }
  }

#pragma unroll
  for (int j = 0; j < 2 * wide; ++j) {
    const int column = first_column + warp_column + 8 * j + lane % 4 * 2;
    if (column >= columns) continue;
    const float scales[2] = {scale[column * scale_stride], scale[(column + 1) * scale_stride]};
    const float shifts[2] = {bias ? float(bias[column]) : 0, bias ? float(bias[column + 1]) : 0};
#pragma unroll
    for (int i = 0; i < 2 * high; ++i) {
      const i64 row = first_row + warp_row + 8 * i + lane / 4;
      float pair[2];
      for (int c = 0; c < 2; ++c) pair[c] = sums[i / 2][j][i % 2 * 2 + c] * scales[c] + shifts[c];
      if (row < rows) epilogue.store<2>(row, column, pair, pair);
    }
  }
}
