// The C API's tensors and options, checked and in opweld's own types.
#pragma once

#include "core/text.hpp"
#include "opweld/batcher.hpp"
#include "opweld/c_api.h"

namespace opweld::c_api {

template <class T>
T* non_null(T* pointer, const char* name) {
  if (pointer == nullptr) fail("{} is null", name);
  return pointer;
}

template <class T>
std::span<T> array_at(T* first, std::int32_t count, const char* name) {
  if (count < 0) fail("the number of {} is {}", name, count);
  return {count == 0 ? first : non_null(first, name), static_cast<std::size_t>(count)};
}

using NamedTensors = std::span<const opweld_named_tensor>;

/// Views of the caller's memory.
Tensors borrowed(NamedTensors tensors);
/// As `Execution::set_shapes` takes them. Only a shape input needs any memory.
std::map<std::string, Extents, std::less<>> shapes_in(NamedTensors tensors, const Engine& engine);

struct CallDeleter {
  void operator()(DLManagedTensor* tensor) const { tensor->deleter(tensor); }
};
using Exported = std::unique_ptr<DLManagedTensor, CallDeleter>;
Exported exported(const Tensor& tensor);

EngineOptions engine_options(std::span<const opweld_option> given);
BatcherOptions batcher_options(std::span<const opweld_option> given);

}  // namespace opweld::c_api
