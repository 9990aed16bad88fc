#include "bindings.hpp"
#include "core/integer.hpp"
#include "core/layout.hpp"
#include "io/contents.hpp"
#include "io/model_folder.hpp"
#include "opweld/builtins.hpp"
#include "opweld/device.hpp"
#include "opweld/weights.hpp"

namespace opweld::python {
namespace {

// Adds an axis of extent 1, or removes one.
Tensor with_unit_axis(const Tensor& tensor, std::size_t axis, bool is_added) {
  Extents shape;
  Extents strides;
  for (std::size_t i = 0; i <= tensor.shape().size(); ++i) {
    if (i == axis && is_added) {
      shape.push_back(1);
      strides.push_back(0);
    }
    if (i == tensor.shape().size() || (i == axis && !is_added)) continue;
    shape.push_back(tensor.shape()[i]);
    strides.push_back(tensor.strides()[i]);
  }
  return tensor.pointer().view(shape, strides);
}

// NumPy's basic indexing.
Tensor index(Tensor tensor, nb::handle key) {
  const nb::tuple parts =
      nb::isinstance<nb::tuple>(key) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  int left = 0;
  for (const nb::handle part : parts) left += part.is_none() || part.is(nb::ellipsis()) ? 0 : 1;
  if (std::cmp_greater(left, tensor.shape().size())) {
    fail("{} indices are too many for {}", left, tensor);
  }
  int axis = 0;
  for (const nb::handle part : parts) {
    std::int64_t at = 0;
    if (part.is_none()) {
      tensor = with_unit_axis(tensor, axis++, true);
    } else if (part.is(nb::ellipsis())) {
      axis = static_cast<int>(tensor.shape().size()) - left;
    } else if (nb::isinstance<nb::slice>(part)) {
      const auto [start, stop, step, count] =
          nb::borrow<nb::slice>(part).compute(tensor.shape()[axis]);
      tensor = tensor.slice(axis++, start, stop, step);
      --left;
    } else if (!nb::isinstance<nb::bool_>(part) && nb::try_cast(part, at)) {
      const std::int64_t extent = tensor.shape()[axis];
      if (at < -extent || at >= extent) {
        fail("the index {} is outside axis {} of {}", at, axis, tensor);
      }
      tensor = with_unit_axis(
          tensor.slice(axis, floor_remainder(at, extent), floor_remainder(at, extent) + 1), axis,
          false);
      --left;
    } else {
      fail("a view takes integers, slices, None and ..., not {}", nb::inst_name(part).c_str());
    }
  }
  return tensor;
}

template <class T>
void bind_address(nb::class_<T>& type) {
  type.def_prop_ro("dtype", [](const T& self) { return long_name(self.dtype()); })
      .def_prop_ro("device", [](const T& self) { return to_string(self.buffer().device); })
      .def_prop_ro("offset", &T::offset, "Elements from the start of its buffer.")
      .def(
          "data_ptr", [](const T& self) { return reinterpret_cast<std::uintptr_t>(self.data()); },
          "The address of the first element.")
      .def(
          "reinterpret",
          [](const T& self, std::string_view dtype) {
            return self.reinterpret(parse_dtype(dtype));
          },
          "dtype"_a, "The same bytes as another type.");
}

}  // namespace

Tensor as_tensor(nb::handle array) {
  return nb::cast<Tensor>(nb::module_::import_("opweld").attr("as_tensor")(array));
}

void bind_tensors(nb::module_& module) {
  nb::class_<Tensor> tensor(
      module, "Tensor",
      "A strided view of memory that it keeps alive. `opweld.as_tensor` makes one.");
  nb::class_<Pointer> pointer(module, "Pointer", "A typed address in memory that it keeps alive.");
  bind_address(pointer);
  pointer.def("__add__", &Pointer::operator+, nb::is_operator())
      .def(
          "view",
          [](const Pointer& self, const Extents& shape, const std::optional<Extents>& strides) {
            return self.view(shape, strides.value_or(dense_strides(shape)));
          },
          "shape"_a, "strides"_a = nb::none(),
          "Any view from here that stays inside the buffer. Strides count elements.");

  bind_address(tensor);
  bind_arrays(module, tensor);
  tensor.def_prop_ro("shape", [](const Tensor& self) { return self.shape(); })
      .def_prop_ro(
          "strides", [](const Tensor& self) { return self.strides(); }, "Its strides, in elements.")
      .def_prop_ro("pointer", &Tensor::pointer, "A Pointer to the first element.")
      .def("flip", &Tensor::flip, "axis"_a, "A view with one axis reversed.")
      .def("permute", &Tensor::permute, "order"_a, "A view with the axes in this order.")
      .def("broadcast_to", &Tensor::broadcast_to, "shape"_a,
           "A view that repeats the elements, by NumPy's rule.")
      .def("reshape", &Tensor::reshape, "shape"_a,
           "A view in another shape. It raises if the strides do not allow that.")
      .def("__getitem__", index, "key"_a.none(),
           "A view, by NumPy's basic indexing: integers, slices, None and `...`.")
      .def(
          "clone", [](const Tensor& self) { return clone(self); }, ReleasesGil(),
          "A dense copy on the same device.")
      .def(
          "copy_from",
          [](const Tensor& self, nb::handle source) { copy_into(self, as_tensor(source)); },
          "source"_a, "Copies an array on the same device into this, broadcasting and converting.")
      .def(
          "to",
          [](const Tensor& self, std::string_view device) {
            return copy_to(self, find_device(device));
          },
          "device"_a, ReleasesGil(), "A copy on a device.")
      .def("__repr__", [](const Tensor& self) {
        return formatted("<opweld.Tensor {} on {}>", self, self.device());
      });

  nb::class_<Weights>(module, "Weights", "Named tensors, as a model's files hold them.")
      .def(
          "__init__",
          [](Weights* self, Tensors tensors) { new (self) Weights{std::move(tensors)}; },
          "tensors"_a)
      .def_ro("tensors", &Weights::tensors)
      .def_ro("source", &Weights::source, "The file that they are in, if any.")
      .def_ro("metadata", &Weights::metadata, "The metadata of a safetensors file.")
      .def_ro("skipped", &Weights::skipped, "The entries of a checkpoint that are not tensors.");
  module.def(
      "model_folders",
      [](const Path& path) {
        const ModelFolder folder(path);
        return std::pair(folder.encoder, folder.base());
      },
      "The folder of a model's encoder, and that of its config.json.");
  module.def("map_weights", map_weights, ReleasesGil());
  module.def(
      "read_weights", read_weights, "path"_a, ReleasesGil(),
      "Reads safetensors, a PyTorch checkpoint, .npz, an index of shards, or a folder with one.");
  module.def("write_safetensors", write_safetensors, ReleasesGil());
}

}  // namespace opweld::python
