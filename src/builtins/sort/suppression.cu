// A block takes one class of one image, and a thread one box of each 256 in their order. Each is
// compared with the boxes chosen so far, and then with each survivor before it among the 256.

bool boxes_overlap(float4 a, float4 b, float limit) {
  const float common =
      fmaxf(fminf(a.z, b.z) - fmaxf(a.x, b.x), 0) * fmaxf(fminf(a.w, b.w) - fmaxf(a.y, b.y), 0);
  // With no fused operations, a ratio that equals the limit does so here as on the CPU.
  const auto area = [](float4 box) { return __fmul_rn(box.z - box.x, box.w - box.y); };
  return common > 0 && common / __fsub_rn(area(a) + area(b), common) > limit;
}

__global__ void suppress(const float* boxes, const float* scores, const i64* order,
                         const i64* limit, const float* overlap, const float* threshold, bool* kept,
                         float4* chosen, i64 classes, i64 count) {
  constexpr int threads = 256;
  __shared__ int next;
  const i64 line = blockIdx.x * count;
  boxes += blockIdx.x / classes * count * 4;
  chosen += line;
  i64 taken = 0;
  for (i64 first = 0; first < count && taken < *limit; first += threads) {
    const i64 index = first + threadIdx.x < count ? order[line + first + threadIdx.x] : -1;
    bool survives = index >= 0 && index < count && !(scores[line + index] <= *threshold);
    if (!__syncthreads_or(survives)) return;
    const float* corners = boxes + 4 * (survives ? index : 0);
    const float4 box{fminf(corners[0], corners[2]), fminf(corners[1], corners[3]),
                     fmaxf(corners[0], corners[2]), fmaxf(corners[1], corners[3])};
    for (i64 i = 0; i < taken && survives; ++i) survives = !boxes_overlap(box, chosen[i], *overlap);
    while (taken < *limit) {
      if (threadIdx.x == 0) next = threads;
      if (!__syncthreads_or(survives)) break;
      if (survives) atomicMin(&next, threadIdx.x);
      __syncthreads();
      if (next == threadIdx.x) {
        chosen[taken] = box;
        kept[line + index] = true;
        survives = false;
      }
      __syncthreads();
      survives = survives && !boxes_overlap(box, chosen[taken], *overlap);
      ++taken;
    }
  }
}
