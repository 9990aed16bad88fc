#include <nanobind/ndarray.h>

#include "bindings.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "device/gpu.hpp"
#include "opweld/device.hpp"
#include "opweld/weights.hpp"

namespace opweld::python {
namespace {

using Code = nb::dlpack::dtype_code;

nb::dlpack::dtype to_dlpack(DType dtype) {
  const Code code = dtype == boolean  ? Code::Bool
                    : dtype <= i64    ? Code::Int
                    : dtype <= u64    ? Code::UInt
                    : dtype == bf16   ? Code::Bfloat
                    : dtype == f8e4m3 ? Code::Float8_E4M3FN
                    : dtype == f8e5m2 ? Code::Float8_E5M2
                                      : Code::Float;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

DType from_dlpack(nb::dlpack::dtype type) {
  for (std::size_t i = 0; i < std::tuple_size_v<ElementTypes>; ++i) {
    if (to_dlpack(static_cast<DType>(i)) == type) return static_cast<DType>(i);
  }
  if (type.code == static_cast<std::uint8_t>(Code::Complex))
    fail("complex numbers are not supported; pass the real and imaginary parts");
  fail("its element type (DLPack code {}, {} bits) is not supported", int{type.code},
       int{type.bits});
}

template <class Array>
Tensor adopt_array(Array array, bool writable) {
  const int kind = array.device_type();
  const bool on_gpu = kind == nb::device::cuda::value || kind == nb::device::cuda_managed::value;
  if (!on_gpu && kind != nb::device::cpu::value && kind != nb::device::cuda_host::value) {
    fail("it is on a device (DLPack type {}) that is neither a CPU nor CUDA", kind);
  }
  const View view{const_cast<void*>(array.data()), from_dlpack(array.dtype()),
                  std::span(array.shape_ptr(), array.ndim()),
                  std::span(array.stride_ptr(), array.ndim())};
  const Device device = on_gpu ? Device::cuda(array.device_id()) : Device::cpu();
  return adopt(view, device, std::make_shared<Array>(std::move(array)), writable);
}

Tensor import_array(nb::handle source, bool writable) {
  if (nb::ndarray<> array; writable && nb::try_cast(source, array, false))
    return adopt_array(std::move(array), true);
  if (nb::ndarray<nb::ro> array; nb::try_cast(source, array, false))
    return adopt_array(std::move(array), false);
  fail("{} is not an array of numbers that DLPack or the buffer protocol can share",
       nb::inst_name(source).c_str());
}

// For `__cuda_array_interface__`.
Tensor from_pointer(std::uintptr_t address, std::string_view dtype, const Extents& shape,
                    const std::optional<Extents>& strides, bool writable, nb::object owner) {
  const View view{reinterpret_cast<void*>(address), parse_dtype(dtype), shape,
                  strides.value_or(dense_strides(shape))};
  const std::shared_ptr<void> holder(owner.release().ptr(), [](PyObject* object) {
    const nb::gil_scoped_acquire gil;
    Py_DECREF(object);
  });
  return adopt(view, Device::cuda(address == 0 ? 0 : Gpu::index_of(view.data)), holder, writable);
}

template <class... Options>
nb::object export_as(const Tensor& tensor, nb::handle owner) {
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const int kind = tensor.device().is_cuda() ? nb::device::cuda::value : nb::device::cpu::value;
  return nb::cast(nb::ndarray<nb::array_api, Options...>(
      tensor.data(), shape.size(), shape.data(), owner, tensor.strides().begin(),
      to_dlpack(tensor.dtype()), kind, tensor.device().index));
}

nb::object export_capsule(nb::pointer_and_handle<Tensor> self, const nb::kwargs& options) {
  const Tensor& tensor = *self.p;
  const nb::object stream = options.attr("pop")("stream", nb::none());
  // Work on a Tensor goes to the default stream, which DLPack calls 1; -1 asks for no waiting.
  if (tensor.device().is_cuda() && !stream.is_none() &&
      std::abs(nb::cast<std::int64_t>(stream)) != 1) {
    gpu_of(tensor.device())->synchronize(nullptr);
  }
  const nb::object array =
      tensor.buffer().writable ? export_as<>(tensor, self.h) : export_as<nb::ro>(tensor, self.h);
  return array.attr("__dlpack__")(**options);
}

}  // namespace

void bind_tensors(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor",
                     "A strided view of memory that it keeps alive. `opweld.as_tensor` makes one.")
      .def_prop_ro("dtype", [](const Tensor& self) { return to_string(self.dtype()); })
      .def_prop_ro("shape", [](const Tensor& self) { return self.shape(); })
      .def_prop_ro(
          "strides", [](const Tensor& self) { return self.strides(); }, "In elements.")
      .def_prop_ro("device", [](const Tensor& self) { return to_string(self.device()); })
      .def("data_ptr",
           [](const Tensor& self) { return reinterpret_cast<std::uintptr_t>(self.data()); })
      .def(
          "to",
          [](const Tensor& self, std::string_view device) {
            return copy_to(self, find_device(device));
          },
          "device"_a, ReleasesGil(), "A copy on a device.")
      .def("__dlpack__", export_capsule,
           nb::sig("def __dlpack__(self, **options: object) -> object"))
      .def("__dlpack_device__",
           [](const Tensor& self) {
             return Extents{
                 self.device().is_cuda() ? nb::device::cuda::value : nb::device::cpu::value,
                 self.device().index};
           })
      .def("__repr__", [](const Tensor& self) {
        return formatted("<opweld.Tensor {} on {}>", self, self.device());
      });
  module.def("import_array", import_array, "source"_a.none(), "writable"_a = true);
  module.def("from_pointer", from_pointer);
  module.def(
      "synchronize",
      [](std::string_view device, std::uintptr_t stream) {
        gpu_of(find_device(device))->synchronize(to_stream(stream));
      },
      ReleasesGil());

  nb::class_<Weights>(module, "Weights", "Named tensors, as a model's files hold them.")
      .def(
          "__init__",
          [](Weights* self, Tensors tensors) { new (self) Weights{std::move(tensors)}; },
          "tensors"_a)
      .def_ro("tensors", &Weights::tensors)
      .def_ro("metadata", &Weights::metadata);
  module.def("read_weights", read_weights, "path"_a, ReleasesGil(),
             "Maps a safetensors file, a sharded model's index, or a folder that holds either.");
  module.def("write_safetensors", write_safetensors, ReleasesGil());
}

}  // namespace opweld::python
