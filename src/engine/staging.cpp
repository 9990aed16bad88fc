#include "engine/staging.hpp"

#include "core/memory.hpp"

namespace opweld {
namespace {

std::int64_t small_bytes_for(const Plan& plan) {
  constexpr std::int64_t for_all_ports = 16 << 20;
  return for_all_ports /
         std::max<std::int64_t>(std::ssize(plan.inputs) + std::ssize(plan.outputs), 4);
}

template <class Allocate>
Tensor tensor_in(Buffer& buffer, std::int64_t least_bytes, DType dtype, const Extents& shape,
                 const Allocate& allocate) {
  const std::int64_t bytes = dense_bytes(dtype, shape);
  if (buffer.data == nullptr || buffer.bytes < bytes)
    buffer = allocate(std::max({bytes, 2 * buffer.bytes, least_bytes, buffer_alignment}));
  return {buffer, dtype, shape};
}

}  // namespace

Staging::Staging(const Plan& plan, const Gpu* gpu)
    : gpu_(gpu), small_bytes_(small_bytes_for(plan)) {
  for (const std::vector<Port>* ports : {&plan.inputs, &plan.outputs}) {
    for (const Port& port : *ports) {
      const std::int64_t most =
          port.region < 0 ? 0 : plan.schedule.regions[port.region].bytes.max();
      rooms_.push_back({std::min(most, small_bytes_)});
    }
  }
}

bool Staging::is_small(DType dtype, const Extents& shape) const {
  return dense_bytes(dtype, shape) <= small_bytes_;
}

Tensor Staging::on_device(std::size_t position, DType dtype, const Extents& shape) {
  Room& room = rooms_[position];
  return tensor_in(room.on_device, room.first_bytes, dtype, shape, [&](std::int64_t bytes) {
    return gpu_ != nullptr ? gpu_->allocate(bytes) : allocate_host(bytes);
  });
}

Tensor Staging::pinned(std::size_t position, DType dtype, const Extents& shape) {
  Room& room = rooms_[position];
  return tensor_in(room.pinned, room.first_bytes, dtype, shape,
                   [&](std::int64_t bytes) { return gpu_->allocate_mapped(bytes); });
}

}  // namespace opweld
