// A thread takes `N` neighbouring elements, and mixes them with each other and then with those of
// the lanes that have the rest of their run. It adds in the order that the CPU does.
template <class T, class Result, int Size, int N, bool Aligned>
__global__ void hadamard(const T* x, Result* y, i64 rows, const void* counted_rows, i64 width,
                         float factor) {
  const i64 start = thread_index<i64>() * N;
  wait_for_previous_kernel();
  release_next_kernel();
  if (start >= row_count(rows, counted_rows) * width) return;
  Vector<T, N> given;
  if (Aligned) given = load<N>(x + start);
  float values[N];
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = float(Aligned ? given[i] : x[start + i]);

#pragma unroll
  for (int step = 1; step < Size; step *= 2) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (step >= N) {
        const float other = __shfl_xor_sync(~0u, values[i], step / N);
        values[i] = other + (threadIdx.x & step / N ? -values[i] : values[i]);
      } else if ((i & step) == 0) {
        const float difference = values[i] - values[i + step];
        values[i] += values[i + step];
        values[i + step] = difference;
      }
    }
  }

  Vector<Result, N> result;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if constexpr (sizeof(Result) == 1) {
      result[i] = max(min(__float2int_rn(values[i] * factor), 127), -128);
    } else {
      result[i] = Result(values[i] * factor);
    }
    if (!Aligned) y[start + i] = result[i];
  }
  if (Aligned) store(y + start, result);
}
