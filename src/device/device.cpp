#include "opweld/device.hpp"

#include "core/convert.hpp"
#include "core/memory.hpp"
#include "device/gpu.hpp"

namespace opweld {

void copy_bytes(const Gpu* gpu, void* to, const void* from, std::int64_t bytes, Stream stream) {
  if (gpu != nullptr) return gpu->copy(to, from, bytes, stream);
  if (bytes > 0) std::memcpy(to, from, bytes);
}

Tensor allocate(DType dtype, const Extents& shape, Device device) {
  if (!device.is_cuda()) return Tensor::empty(dtype, shape);
  return {Gpu::open(device.index)->allocate(dense_bytes(dtype, shape)), dtype, shape};
}

Tensor allocate_on(Device device, Stream stream, DType dtype, const Extents& shape) {
  if (!device.is_cuda()) return Tensor::empty(dtype, shape);
  return {gpu_of(device)->allocate_on(stream, dense_bytes(dtype, shape)), dtype, shape};
}

Tensor copy_to(const Tensor& tensor, Device device, Stream stream) {
  const bool from_host = !tensor.device().is_cuda();
  if (from_host && !device.is_cuda()) return tensor.converted(tensor.dtype());
  const Tensor source =
      from_host && !tensor.view().is_dense() ? tensor.converted(tensor.dtype()) : tensor;
  // All the memory from the tensor's lowest element to its highest is copied, gaps included.
  const Reach reach = reach_of(source.shape(), source.strides());
  const Tensor span = allocate(source.dtype(), {reach.end - reach.begin}, device);
  const auto gpu = gpu_of(from_host ? device : source.device());
  gpu->copy(span.data(), element_at(source.view(), reach.begin), span.buffer().bytes, stream);
  gpu->synchronize(stream);
  const Tensor copy(span.buffer(), source.dtype(), source.shape(), source.strides(), -reach.begin);
  return device.is_cuda() || copy.view().is_dense() ? copy : copy.converted(copy.dtype());
}

}  // namespace opweld
