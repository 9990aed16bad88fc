#include "core/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "core/convert.hpp"
#include "core/integer.hpp"
#include "core/internals.hpp"
#include "core/layout.hpp"

namespace opweld {

Buffer allocate_host(std::int64_t bytes) {
  const std::int64_t padded = round_up(std::max<std::int64_t>(bytes, 1), buffer_alignment);
  // Large pages take far fewer faults to touch for the first time.
  constexpr std::int64_t page = 2 << 20;
  const bool is_large = padded >= 4 * page;
  void* data = is_large ? std::aligned_alloc(page, round_up(padded, page))
                        : std::aligned_alloc(buffer_alignment, padded);
  if (is_large && data != nullptr) ::madvise(data, padded / page * page, MADV_HUGEPAGE);
  if (data == nullptr) fail("out of memory: could not allocate {} bytes on the host", bytes);
  return {data, bytes, Device::cpu(), std::shared_ptr<void>(data, std::free)};
}

Reach reach_of(const Extents& shape, const Extents& strides) {
  if (volume(shape) == 0) return {};
  Reach reach{0, 1};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t span = checked_multiply(shape[axis] - 1, strides[axis]);
    reach = {checked_add(reach.begin, std::min<std::int64_t>(span, 0)),
             checked_add(reach.end, std::max<std::int64_t>(span, 0))};
  }
  return reach;
}

std::int64_t dense_bytes(DType dtype, const Extents& shape) {
  return checked_multiply(volume(shape), size_of(dtype));
}

Tensor adopt(const View& view, Device device, std::shared_ptr<void> owner, bool writable) {
  const Reach reach = reach_of(view.shape, view.strides);
  const std::int64_t bytes = checked_multiply(reach.end - reach.begin, size_of(view.dtype));
  return from_state<Tensor>(
      Buffer{element_at(view, reach.begin), bytes, device, std::move(owner), writable},
      View{view.data, view.dtype, view.shape, view.strides});
}

Tensor dense_view(const Tensor& tensor, const Extents& shape) {
  return {tensor.buffer(), tensor.dtype(), shape, dense_strides(shape), tensor.offset()};
}

bool overlaps_itself(const View& view) {
  if (view.is_dense()) return false;
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] > 1) axes.emplace_back(std::abs(view.strides[axis]), view.shape[axis]);
  }
  std::sort(axes.begin(), axes.end());
  std::int64_t covered = 1;
  bool is_nested = true;
  for (const auto& [stride, extent] : axes) {
    is_nested &= stride >= covered;
    covered += stride * (extent - 1);
  }
  if (is_nested) return false;
  if (covered < view.size() || view.size() > 1 << 20) return true;
  std::vector<std::int64_t> offsets;
  Extents index = first_index(view.shape);
  do {
    offsets.push_back(view.offset(index));
  } while (advance(index, view.shape));
  std::sort(offsets.begin(), offsets.end());
  return std::adjacent_find(offsets.begin(), offsets.end()) != offsets.end();
}

AddressSpan span_of(const Tensor& tensor) {
  const Reach reach = reach_of(tensor.shape(), tensor.strides());
  return {reinterpret_cast<std::uintptr_t>(element_at(tensor.view(), reach.begin)),
          reinterpret_cast<std::uintptr_t>(element_at(tensor.view(), reach.end))};
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  const auto [a_begin, a_end] = span_of(a);
  const auto [b_begin, b_end] = span_of(b);
  return a.device() == b.device() && std::max(a_begin, b_begin) < std::min(a_end, b_end);
}

}  // namespace opweld
