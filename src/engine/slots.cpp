#include "engine/slots.hpp"

#include "core/memory.hpp"
#include "core/text.hpp"

namespace opweld {

Slots::Slots(const Plan& plan, const Gpu* gpu, std::vector<void*>& regions)
    : plan_(plan),
      gpu_(gpu),
      regions_(regions),
      slot_of_(plan.offsets.size(), -1),
      buffers_(plan.slots.size()) {
  for (int slot = 0; slot < std::ssize(plan.slots); ++slot) {
    for (const int region : plan.slots[slot].items) slot_of_[region] = slot;
  }
}

bool Slots::reserve(int region, std::int64_t kept, std::int64_t bytes, Stream stream) {
  Buffer& buffer = buffers_.at(slot_of_[region]);
  if (buffer.data != nullptr && bytes <= buffer.bytes) return false;
  if (gpu_ != nullptr && gpu_->is_capturing(stream))
    fail("its memory follows the shapes, so run it once at these before capturing it");

  // It grows by more than is needed, so that slowly growing shapes do not allocate at every run.
  const std::int64_t room = std::max({bytes, buffer.bytes + buffer.bytes / 2, buffer_alignment});
  if (gpu_ != nullptr) gpu_->synchronize(stream);
  if (is_pinned_) outgrown_.push_back(buffer);
  if (kept == 0) buffer = {};
  const Buffer old =
      std::exchange(buffer, gpu_ != nullptr ? gpu_->allocate(room) : allocate_host(room));
  if (old.data != nullptr) {
    copy_bytes(gpu_, buffer.data, old.data, std::min(kept, old.bytes), stream);
    if (gpu_ != nullptr) gpu_->synchronize(stream);
  }
  for (const int each : plan_.slots[slot_of_[region]].items) regions_[each] = buffer.data;
  return true;
}

}  // namespace opweld
