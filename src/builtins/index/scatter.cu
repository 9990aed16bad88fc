// A thread puts one update in its place. With JOIN defined, it combines the update with the element
// in a compare-and-swap loop on the word that holds the element.
template <bool IsLong>
struct WordOf {
  using Type = unsigned;
};
template <>
struct WordOf<true> {
  using Type = unsigned long long;
};

template <class T, class Wide, class Index, int Rank, int Axis>
__global__ void scatter(const Index* indices, const T* updates, T* y, Extents shape,
                        Extents index_strides, Extents update_strides, Extents y_strides, i64 least,
                        i64 extent, Fault* fault) {
  i64 rest = i64(blockIdx.x) * blockDim.x + threadIdx.x;
#pragma unroll
  for (int axis = Rank - 1; axis >= 0; --axis) {
    const i64 at = rest % shape[axis];
    rest /= shape[axis];
    indices += at * index_strides[axis];
    updates += at * update_strides[axis];
    if (axis != Axis) y += at * y_strides[axis];
  }
  if (rest > 0) return;
  const i64 index = *indices;
  if (index < least || index >= extent) return fault->raise(index);
  y += (index < 0 ? index + extent : index) * y_strides[Axis];
#ifdef JOIN
  using Word = typename WordOf<sizeof(T) == 8>::Type;
  const int start = reinterpret_cast<u64>(y) % sizeof(Word);
  Word* word = reinterpret_cast<Word*>(reinterpret_cast<u8*>(y) - start);
  for (Word seen = *word;;) {
    Word changed = seen;
    T element;
    memcpy(&element, reinterpret_cast<u8*>(&changed) + start, sizeof(T));
    element = convert<T>(JOIN(convert<Wide>(element), convert<Wide>(*updates)));
    memcpy(reinterpret_cast<u8*>(&changed) + start, &element, sizeof(T));
    const Word found = atomicCAS(word, seen, changed);
    if (found == seen) break;
    seen = found;
  }
#else
  *y = *updates;
#endif
}
