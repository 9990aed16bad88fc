// Host memory, and the bytes that a view reaches.
#pragma once

#include "opweld/tensor.hpp"

namespace opweld {

/// Every buffer that opweld allocates or lays out starts at a multiple of this.
inline constexpr std::int64_t buffer_alignment = 256;

/// What tells how an address is aligned.
inline std::int64_t address_bits(const void* address) {
  return static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(address) % buffer_alignment);
}

/// Whether its elements lie at multiples of their size.
inline bool is_aligned(const Tensor& tensor) {
  return (address_bits(tensor.data()) & (size_of(tensor.dtype()) - 1)) == 0;
}

/// Aligned host memory, not initialised.
Buffer allocate_host(std::int64_t bytes);

/// Element offsets from a view's first element: `begin` is its lowest, `end` one past its highest.
struct Reach {
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

Reach reach_of(const Extents& shape, const Extents& strides);

/// Bytes in a dense tensor. Throws on overflow.
std::int64_t dense_bytes(DType dtype, const Extents& shape);

/// A tensor over just the memory that `view` reaches, which `owner` keeps valid.
Tensor adopt(const View& view, Device device, std::shared_ptr<void> owner, bool writable = true);

/// The start of a dense tensor's memory, as a dense tensor of another shape.
Tensor dense_view(const Tensor& tensor, const Extents& shape);

/// Whether two indices name one element. A large view with tangled strides is taken to overlap.
bool overlaps_itself(const View& view);

/// Whether the spans of memory that two tensors reach have a byte in common.
bool may_overlap(const Tensor& a, const Tensor& b);

/// The address of a tensor's lowest byte, and the one after its highest.
using AddressSpan = std::pair<std::uintptr_t, std::uintptr_t>;
AddressSpan span_of(const Tensor& tensor);

}  // namespace opweld
