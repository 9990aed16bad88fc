// Other libraries' arrays as Tensors, and Tensors as theirs.
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "device/gpu.hpp"
#include "dlpack.hpp"
#include "opweld/device.hpp"

namespace opweld::python {
namespace {

// DLPack's and the CUDA array interface's number for the default stream, where a Tensor's work
// goes.
constexpr int default_stream = 1;

template <class Array>
Tensor adopt_array(Array array, bool writable) {
  const View view{const_cast<void*>(array.data()), from_dlpack(array.dtype()),
                  std::span(array.shape_ptr(), array.ndim()),
                  std::span(array.stride_ptr(), array.ndim())};
  const Device device = from_dlpack(nb::dlpack::device{array.device_type(), array.device_id()});
  return adopt(view, device, std::make_shared<Array>(std::move(array)), writable);
}

Tensor import_array(nb::handle source, bool writable) {
  if (nb::ndarray<> array; writable && nb::try_cast(source, array, false)) {
    return adopt_array(std::move(array), true);
  }
  if (nb::ndarray<nb::ro> array; nb::try_cast(source, array, false)) {
    return adopt_array(std::move(array), false);
  }
  fail("{} is not an array of numbers that DLPack or the buffer protocol can share",
       nb::inst_name(source).c_str());
}

// For `__cuda_array_interface__`.
Tensor from_pointer(std::uintptr_t address, std::string_view dtype, const Extents& shape,
                    const std::optional<Extents>& strides, bool writable, nb::object owner) {
  const View view{reinterpret_cast<void*>(address), parse_dtype(dtype), shape,
                  strides.value_or(dense_strides(shape))};
  return adopt(view, Device::cuda(address == 0 ? 0 : Gpu::index_of(view.data)),
               share(std::move(owner)), writable);
}

// The stride of an axis that has one element is never used, so it is exported as positive: some
// libraries crash on any negative stride.
Extents exported_strides(const Tensor& tensor) {
  Extents strides = tensor.strides();
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (tensor.shape()[axis] <= 1 || tensor.view().size() == 0) {
      strides[axis] = std::abs(strides[axis]);
    }
  }
  return strides;
}

template <class... Options>
nb::object export_as(const Tensor& tensor, const Extents& strides, nb::handle owner) {
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::dlpack::device device = to_dlpack(tensor.device());
  return nb::cast(nb::ndarray<nb::array_api, Options...>(
      tensor.data(), shape.size(), shape.data(), owner, strides.begin(), to_dlpack(tensor.dtype()),
      device.device_type, device.device_id));
}

nb::object export_capsule(nb::pointer_and_handle<Tensor> self, const nb::kwargs& options) {
  const Tensor& tensor = *self.p;
  const Extents strides = exported_strides(tensor);
  if (std::any_of(strides.begin(), strides.end(), [](std::int64_t stride) { return stride < 0; })) {
    fail(
        "{} has the negative strides {}, which PyTorch and JAX cannot take through DLPack; clone() "
        "it, or use "
        "numpy.asarray or cupy.asarray",
        tensor, strides);
  }
  const nb::object stream = options.attr("pop")("stream", nb::none());
  // -1 asks for no waiting.
  if (tensor.device().is_cuda() && !stream.is_none() &&
      std::abs(nb::cast<std::int64_t>(stream)) != default_stream) {
    gpu_of(tensor.device())->synchronize(nullptr);
  }
  const nb::object array = tensor.buffer().writable ? export_as<>(tensor, strides, self.h)
                                                    : export_as<nb::ro>(tensor, strides, self.h);
  return array.attr("__dlpack__")(**options);
}

// NumPy's array interface, and CUDA's.
nb::dict array_interface(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (dtype == bf16 || dtype > f64) {
    fail("NumPy and the array interfaces have no {}; cast it, or use DLPack", long_name(dtype));
  }
  Extents bytes = exported_strides(tensor);
  for (std::size_t axis = 0; axis < bytes.size(); ++axis) bytes[axis] *= size_of(dtype);
  const bool has_address = tensor.view().size() > 0 || !tensor.device().is_cuda();
  nb::dict interface;
  interface["version"] = 3;
  interface["shape"] = tensor.shape();
  interface["strides"] = bytes;
  interface["typestr"] =
      formatted("{}{}{}", size_of(dtype) == 1 ? '|' : '<', long_name(dtype)[0], size_of(dtype));
  interface["data"] = nb::make_tuple(
      has_address ? reinterpret_cast<std::uintptr_t>(tensor.data()) : 0, !tensor.buffer().writable);
  if (tensor.device().is_cuda()) interface["stream"] = default_stream;
  return interface;
}

}  // namespace

void bind_arrays(nb::module_& module, nb::class_<Tensor>& tensor) {
  tensor
      .def("__dlpack__", export_capsule,
           nb::sig("def __dlpack__(self, **options: object) -> typing.Any"))
      .def("__dlpack_device__",
           [](const Tensor& self) {
             return std::pair(to_dlpack(self.device()).device_type, self.device().index);
           })
      .def_prop_ro("__array_interface__",
                   [](const Tensor& self) {
                     if (self.device().is_cuda()) {
                       fail("{} is on {}; NumPy needs its .to('cpu')", self, self.device());
                     }
                     return array_interface(self);
                   })
      .def_prop_ro("__cuda_array_interface__", [](const Tensor& self) {
        if (!self.device().is_cuda()) {
          throw nb::attribute_error("a Tensor on the CPU has no __cuda_array_interface__");
        }
        return array_interface(self);
      });
  module.def("import_array", import_array, "source"_a.none(), "writable"_a = true);
  module.def("from_pointer", from_pointer);
  module.def(
      "synchronize",
      [](std::string_view device, std::uintptr_t stream) {
        gpu_of(find_device(device))->synchronize(to_stream(stream));
      },
      ReleasesGil());
}

}  // namespace opweld::python
