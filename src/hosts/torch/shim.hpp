// The functions of PyTorch's stable C shim, from the PyTorch that the process has loaded.
#pragma once

#include <array>

#include "device/library.hpp"

namespace opweld::torch {

/// An argument or a result: a number's bits, or a handle that its receiver owns.
using StackValue = std::uint64_t;
using Handle = void*;
/// It finds its arguments on the stack, and leaves its results there.
using BoxedKernel = void (*)(StackValue* stack, std::uint64_t arguments, std::uint64_t results);

class Shim {
  template <class... Parameters>
  using Function = std::int32_t (*)(Parameters...);

  Library::Symbol required(const char* name) const { return cpu_.symbol(name); }
  Library::Symbol optional(const char* name) const { return {cpu_.find(name)}; }

  Shim();
  Library cpu_;

 public:
  /// Throws unless PyTorch 2.9 or later is loaded.
  static const Shim& get();

  /// Throws unless `status` is success. PyTorch keeps the reason to itself.
  static void check(std::int32_t status, const char* action);

  /// The tensor behind a handle, which must outlive it.
  Tensor borrow(Handle tensor) const;
  Handle empty(DType dtype, const Extents& shape, Device device) const;
  Stream current_stream(Device device) const;

  /// Throws PyTorch's own exception, as a kernel must.
  void (*const raise_unless)(bool, const char*, const char*, std::uint32_t,
                             const char*) = required("aoti_torch_check");
  const Function<const char*, const char*, std::uint32_t, Handle*> open_definitions =
      required("aoti_torch_library_init_fragment");
  const Function<const char*, const char*, const char*, std::uint32_t, Handle*> open_kernels =
      required("aoti_torch_library_init_impl");
  const Function<Handle, const char*> define = required("aoti_torch_library_def");
  const Function<Handle, const char*, BoxedKernel> implement = required("aoti_torch_library_impl");
  const Function<Handle> delete_tensor = required("aoti_torch_delete_tensor_object");
  const Function<Handle, std::int64_t, const std::int64_t*, const std::int64_t*, std::int64_t,
                 Handle*>
      reinterpret = required("aoti_torch__reinterpret_tensor");

  const Function<Handle, Handle, std::int32_t> copy = required("aoti_torch_copy_");

  // PyTorch 2.9 has none of these.
  const Function<Handle, const char*, BoxedKernel, std::uint64_t> implement_for_version =
      optional("torch_library_impl");
  const Function<Handle, std::size_t*> list_size = optional("torch_list_size");
  const Function<Handle, std::size_t, StackValue*> list_item = optional("torch_list_get_item");
  const Function<Handle> delete_list = optional("torch_delete_list");
  const Function<Handle, std::size_t*> string_length = optional("torch_string_length");
  const Function<Handle, const char**> string_data = optional("torch_string_c_str");
  const Function<Handle> delete_string = optional("torch_delete_string");
  /// Where it is missing, `delete` frees an optional's box.
  const Function<StackValue*> delete_box = optional("torch_delete_stable_ivalue");

 private:
  const Function<Handle, void**> data_ = required("aoti_torch_get_data_ptr");
  const Function<Handle, std::int64_t*> rank_ = required("aoti_torch_get_dim");
  const Function<Handle, std::int64_t**> sizes_ = required("aoti_torch_get_sizes");
  const Function<Handle, std::int64_t**> strides_ = required("aoti_torch_get_strides");
  const Function<Handle, std::int32_t*> dtype_ = required("aoti_torch_get_dtype");
  const Function<Handle, std::int32_t*> layout_ = required("aoti_torch_get_layout");
  const Function<Handle, std::int32_t*> device_type_ = required("aoti_torch_get_device_type");
  const Function<Handle, std::int32_t*> device_index_ = required("aoti_torch_get_device_index");
  const Function<std::int64_t, const std::int64_t*, const std::int64_t*, std::int32_t, std::int32_t,
                 std::int32_t, Handle*>
      empty_ = required("aoti_torch_empty_strided");

  std::array<std::int32_t, std::tuple_size_v<ElementTypes>> dtypes_{};
  std::int32_t cpu_type_ = 0;
  std::int32_t cuda_type_ = 0;
  std::int32_t strided_ = 0;
};

}  // namespace opweld::torch
