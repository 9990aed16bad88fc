// A thread takes `N` neighbouring elements.
template <class T, class Result, int Size, int N, bool Aligned>
__global__ void hadamard(const T* x, Result* y, i64 rows, const void* counted_rows, i64 width,
                         float factor, Fault* nan) {
  const i64 start = thread_index<i64>() * N;
  wait_for_previous_kernel();
  release_next_kernel();
  if (start >= row_count(rows, counted_rows) * width) return;
  Vector<T, N> given;
  if (Aligned) given = load<N>(x + start);
  float values[N];
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = float(Aligned ? given[i] : x[start + i]);
  const auto result = rotated<Result, Size>(values, factor, nan);
#pragma unroll
  for (int i = 0; i < N && !Aligned; ++i) y[start + i] = result[i];
  if (Aligned) store(y + start, result);
}
