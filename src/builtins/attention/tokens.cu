// One block of 1024 threads goes through `places` in rounds. A thread takes 16 neighbours.
template <class Mask>
__global__ __launch_bounds__(1024) void number_tokens(const Mask* mask, int* count, int* places,
                                                      int batch, int positions) {
  __shared__ int warp_counts[32];
  release_next_kernel();
  wait_for_previous_kernel();
  const int total = batch * (positions + 1);
  const int lane = threadIdx.x % 32;
  int earlier = 0;
  for (int round = 0; round < total; round += 16 * 1024) {
    // A warp's 512 places are read and written 32 at a time.
    const int first = round + threadIdx.x / 32 * 512 + lane;
    u32 real[16];
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const u32 at = first + 32 * i, row = at / (positions + 1);
      real[i] = at < total && at - row * (positions + 1) < positions && mask[at - row] != 0;
    }
    int own = 0;
#pragma unroll
    for (int i = 0; i < 16; ++i) own += __popc(real[i] = __ballot_sync(~0u, real[i]));
    if (lane == 0) warp_counts[threadIdx.x / 32] = own;
    __syncthreads();
    int place = earlier;
    for (int warp = 0; warp < 32; ++warp) {
      place += warp < threadIdx.x / 32 ? warp_counts[warp] : 0;
      earlier += warp_counts[warp];
    }
#pragma unroll
    for (int i = 0; i < 16; place += __popc(real[i++])) {
      if (first + 32 * i < total)
        places[first + 32 * i] = place + __popc(real[i] & (1u << lane) - 1);
    }
    __syncthreads();
  }
  if (threadIdx.x == 0) *count = earlier;
}

// A warp moves one token's row, `Bytes` to a lane at a time.
template <bool Packs, int Bytes>
__global__ void move_tokens(const void* x, const int* places, void* y, int tokens, int positions,
                            i64 row_bytes) {
  const i64 token = i64(blockIdx.x) * blockDim.y + threadIdx.y;
  release_next_kernel();
  wait_for_previous_kernel();
  if (token >= tokens) return;
  places += token + int(token) / positions;
  const bool is_real = places[1] > places[0];
  if (Packs && !is_real) return;
  const u8* from = static_cast<const u8*>(x) + (Packs ? token : places[0]) * row_bytes;
  u8* to = static_cast<u8*>(y) + (Packs ? places[0] : token) * row_bytes;
#pragma unroll 4
  for (i64 i = threadIdx.x * Bytes; i < row_bytes; i += 32 * Bytes)
    store(to + i, is_real ? load<Bytes>(from + i) : Vector<u8, Bytes>{});
}
