#include "hosts/torch/shim.hpp"

#include <dlfcn.h>

#include <algorithm>

#include "core/dtype_names.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"

namespace opweld::torch {
namespace {

Library loaded(const char* file) {
  if (::dlopen(file, RTLD_LAZY | RTLD_NOLOAD) == nullptr)
    fail("the process has not loaded PyTorch's {}", file);
  return Library::open("PyTorch", {file}, "");
}

Library new_enough(Library library) {
  if (library.find("aoti_torch_get_current_device_index") != nullptr) return library;
  fail("a pack needs PyTorch 2.9 or later");
}

}  // namespace

Shim::Shim() : cpu_(new_enough(loaded("libtorch_cpu.so"))) {
  const auto constant = [&](const std::string& name) {
    return cpu_.get<std::int32_t()>(("aoti_torch_" + name).c_str())();
  };
  for (std::size_t i = 0; i < dtypes_.size(); ++i)
    dtypes_[i] = constant(formatted("dtype_{}", long_name(static_cast<DType>(i))));
  cpu_type_ = constant("device_type_cpu");
  cuda_type_ = constant("device_type_cuda");
  strided_ = constant("layout_strided");
}

const Shim& Shim::get() {
  static const Shim shim;
  return shim;
}

void Shim::check(std::int32_t status, const char* action) {
  if (status != 0) fail("PyTorch could not {}", action);
}

Tensor Shim::borrow(Handle tensor) const {
  void* data = nullptr;
  std::int64_t rank = 0;
  std::int64_t* sizes = nullptr;
  std::int64_t* strides = nullptr;
  std::int32_t dtype = 0;
  std::int32_t device_type = 0;
  std::int32_t index = 0;
  std::int32_t layout = 0;
  check(device_type_(tensor, &device_type) | device_index_(tensor, &index) |
            dtype_(tensor, &dtype) | layout_(tensor, &layout),
        "describe a tensor");
  if (layout != strided_) fail("it is not strided; call to_dense() on it");
  if (device_type != cpu_type_ && device_type != cuda_type_)
    fail("it is on neither the CPU nor CUDA");
  const auto* known = std::find(dtypes_.begin(), dtypes_.end(), dtype);
  if (known == dtypes_.end())
    fail("its element type (PyTorch's number {}) is not supported", dtype);
  check(rank_(tensor, &rank) | sizes_(tensor, &sizes) | strides_(tensor, &strides) |
            data_(tensor, &data),
        "give the memory of a tensor");
  return adopt(
      {data, static_cast<DType>(known - dtypes_.begin()),
       std::span<const std::int64_t>(sizes, rank), std::span<const std::int64_t>(strides, rank)},
      device_type == cuda_type_ ? Device::cuda(index) : Device::cpu(), nullptr);
}

Handle Shim::empty(DType dtype, const Extents& shape, Device device) const {
  Handle tensor = nullptr;
  const Extents strides = dense_strides(shape);
  if (empty_(std::ssize(shape), shape.begin(), strides.begin(),
             dtypes_[static_cast<std::size_t>(dtype)], device.is_cuda() ? cuda_type_ : cpu_type_,
             device.is_cuda() ? device.index : -1, &tensor) != 0) {
    fail("PyTorch could not allocate {}{} on {}; it may be out of memory", dtype, shape, device);
  }
  return tensor;
}

Stream Shim::current_stream(Device device) const {
  if (!device.is_cuda()) return nullptr;
  static const auto current =
      loaded("libtorch_cuda.so")
          .get<std::int32_t(std::int32_t, Stream*)>("aoti_torch_get_current_cuda_stream");
  Stream stream = nullptr;
  check(current(device.index, &stream), "give its current stream");
  return stream;
}

}  // namespace opweld::torch
