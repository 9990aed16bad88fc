// CPU bodies compute in f32. This gives them any float tensor in that type.
#pragma once

#include <vector>

#include "core/convert.hpp"

namespace opweld {

/// A matrix inside a view as f32: the view's own memory if it is f32, else a copy in `scratch`.
class Floats {
 public:
  /// Rows are `row_stride` elements apart, from `offset`.
  Floats(const View& view, std::int64_t offset, std::int64_t rows, std::int64_t columns,
         std::int64_t row_stride, std::vector<float>& scratch)
      : source_{element_at(view, offset), view.dtype, row_stride}, rows_(rows), columns_(columns) {
    if (view.dtype != f32 && std::ssize(scratch) < rows * columns) scratch.resize(rows * columns);
    data = view.dtype == f32 ? static_cast<float*>(source_.data) : scratch.data();
    stride = view.dtype == f32 ? row_stride : columns;
  }

  /// Fills the copy from the view.
  const Floats& load() const {
    for (std::int64_t row = 0; row < rows_ && data != source_.data; ++row)
      convert_run({data + row * stride, f32}, source_row(row), columns_);
    return *this;
  }

  /// Writes the copy to the view.
  void store() const {
    for (std::int64_t row = 0; row < rows_ && data != source_.data; ++row)
      convert_run(source_row(row), {data + row * stride, f32}, columns_);
  }

  float* data;
  std::int64_t stride;

 private:
  Run source_row(std::int64_t row) const {
    return {static_cast<std::byte*>(source_.data) + row * source_.stride * size_of(source_.dtype),
            source_.dtype};
  }

  Run source_;
  std::int64_t rows_;
  std::int64_t columns_;
};

/// `count` adjacent elements of a view, read as f32.
inline const float* read_floats(const View& view, std::int64_t offset, std::int64_t count,
                                std::vector<float>& scratch) {
  return Floats(view, offset, 1, count, count, scratch).load().data;
}

}  // namespace opweld
