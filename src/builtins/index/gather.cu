// A thread copies `Bytes` bytes of one looked-up row, or writes zeros if its index is out of range.
template <class Index, int Bytes>
__global__ void gather(const void* table, const Index* indices, void* out, i64 total, i64 count,
                       i64 rows, i64 row_words, Fault* fault) {
  using Word = Vector<u8, Bytes>;
  const i64 word = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (word >= total) return;
  const i64 row = word / row_words;
  wait_for_previous_kernel();
  release_next_kernel();
  const i64 index = indices[row % count];
  Word value{};
  if (index >= 0 && index < rows) {
    value = static_cast<const Word*>(
        table)[(row / count * rows + index) * row_words + word % row_words];
  } else {
    fault->raise(index);
  }
  static_cast<Word*>(out)[word] = value;
}
