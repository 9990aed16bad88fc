// Strided views that keep their memory alive.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "opweld/view.hpp"

namespace opweld {

/// Where memory lives and operators run.
struct Device {
  /// The sort of device.
  enum class Kind : std::int32_t { cpu, cuda };
  Kind kind = Kind::cpu;
  int index = 0;

  /// The CPU, or a GPU by its index.
  static Device cpu() { return {}; }
  static Device cuda(int index = 0) { return {Kind::cuda, index}; }
  /// Whether it is a GPU.
  bool is_cuda() const { return kind == Kind::cuda; }
  bool operator==(const Device&) const = default;
};

/// "cpu" or "cuda:0".
std::string to_string(const Device& device);

/// A `cudaStream_t` or `CUstream`. Null is the default stream; the CPU ignores it.
using Stream = void*;

/// A run of bytes on a device.
struct Buffer {
  void* data = nullptr;
  std::int64_t bytes = 0;
  Device device;
  std::shared_ptr<void> owner;  ///< Keeps `data` valid; empty if the caller does that.
  bool writable = true;
};

class Tensor;

/// An address inside a Buffer, with an element type. It keeps the buffer alive.
class Pointer {
 public:
  /// Points `offset` elements into a buffer. Throws if it is outside the buffer.
  Pointer(Buffer buffer, DType dtype, std::int64_t offset = 0);

  /// The address, the element type, the offset in elements, and the buffer.
  void* data() const;
  DType dtype() const { return dtype_; }
  std::int64_t offset() const { return offset_; }
  const Buffer& buffer() const { return buffer_; }

  /// Moves by some elements. Throws if that leaves the buffer.
  Pointer operator+(std::int64_t elements) const;
  /// The same address as another type. Throws if it is not aligned for that.
  Pointer reinterpret(DType dtype) const;
  /// Any view from here. Throws if it would reach outside the buffer.
  Tensor view(const Extents& shape, const Extents& strides) const;

 private:
  Buffer buffer_;
  DType dtype_;
  std::int64_t offset_;
};

/// A View inside a Buffer. Copies of a Tensor share its memory.
class Tensor {
 public:
  /// A tensor with no elements.
  Tensor() : view_{nullptr, f32, {0}, {1}} {}
  /// A dense view from the start of `buffer`. Throws if it would reach outside.
  Tensor(Buffer buffer, DType dtype, const Extents& shape);
  /// Any view; strides and offset count elements. Throws if it would reach outside.
  Tensor(Buffer buffer, DType dtype, const Extents& shape, const Extents& strides,
         std::int64_t offset = 0);

  /// Dense host memory, not initialised.
  static Tensor empty(DType dtype, const Extents& shape);
  /// A dense host copy of `values`.
  template <class T>
  static Tensor of(const Extents& shape, const std::vector<T>& values) {
    Tensor tensor = empty(dtype_of<T>(), shape);
    tensor.expect_size(values.size());
    std::copy(values.begin(), values.end(), tensor.view_.as<T>());
    return tensor;
  }

  /// Its parts. Strides count elements.
  const View& view() const { return view_; }
  const Buffer& buffer() const { return buffer_; }
  void* data() const { return view_.data; }
  DType dtype() const { return view_.dtype; }
  const Extents& shape() const { return view_.shape; }
  const Extents& strides() const { return view_.strides; }
  Device device() const { return buffer_.device; }
  /// Elements from the start of the buffer to `data()`.
  std::int64_t offset() const;

  /// A pointer to the first element.
  Pointer pointer() const { return {buffer_, dtype(), offset()}; }

  /// Other views of the same memory. Negative axes count from the end.
  Tensor flip(int axis) const;
  Tensor permute(const Extents& order) const;
  /// A view of one axis from `start` up to but not including `stop`, which for a negative step may
  /// be -1.
  Tensor slice(int axis, std::int64_t start, std::int64_t stop, std::int64_t step = 1) const;
  /// A view that repeats the elements, by NumPy's rule.
  Tensor broadcast_to(const Extents& shape) const;
  /// A view in another shape. Throws if the strides do not allow it.
  Tensor reshape(const Extents& shape) const;
  /// The same bytes as another type. For another size, the last axis must be contiguous.
  Tensor reinterpret(DType dtype) const;

  /// A dense host copy of a host tensor, converted to `dtype`.
  Tensor converted(DType dtype) const;
  /// The elements of a host tensor in row-major order, converted to `T`.
  template <class T>
  std::vector<T> to_vector() const {
    const Tensor dense = converted(dtype_of<T>());
    return {dense.view_.as<T>(), dense.view_.as<T>() + dense.view_.size()};
  }

 private:
  friend struct Internals;
  /// For a view that is known to lie within the buffer.
  Tensor(Buffer&& buffer, const View& view);
  void expect_size(std::size_t count) const;

  Buffer buffer_;
  View view_;
};

/// As `f16[4,16,384]`.
std::string to_string(const Tensor& tensor);

/// Tensors by name.
using Tensors = std::map<std::string, Tensor, std::less<>>;

}  // namespace opweld
