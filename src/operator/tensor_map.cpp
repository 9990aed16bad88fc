#include "opweld/tensor_map.hpp"

#include "core/text.hpp"
#include "operator/pack_tensor_map.hpp"

namespace opweld {

namespace {

// The numbers are a TensorMapShape's four lists, one after another. An im2col map has 14 numbers, a
// count that no tiled map has, so the count tells the two apart.
Argument tensor_map_of(const TensorDesc& tensor, std::initializer_list<Shape> lists) {
  ArgumentData data = ArgumentData::of(tensor);
  data.kind = ArgumentData::Kind::tensor_map;
  for (const Shape& list : lists) data.numbers.insert(data.numbers.end(), list.begin(), list.end());
  return data.to_argument();
}

}  // namespace

Argument TileMap::of(const TensorDesc& tensor) const {
  if (axes.empty() || axes.size() > 4)
    fail("a tensor map has 2 to 5 axes, not {}", axes.size() + 1);
  Shape extents{row_bytes};
  Shape strides;
  Shape box;
  for (const Axis& axis : axes) {
    extents.push_back(axis.extent);
    strides.push_back(axis.stride_bytes);
    box.push_back(axis.box);
  }
  return tensor_map_of(tensor, {extents, strides, box});
}

Argument WindowMap::of(const TensorDesc& tensor) const {
  const Dim line = width.extent * pixel_bytes;
  return tensor_map_of(tensor, {{pixel_bytes, width.extent, height.extent, images},
                                {pixel_bytes, line, line * height.extent},
                                {box_pixels},
                                {width.first_corner, height.first_corner, width.last_corner,
                                 height.last_corner, width.step, height.step}});
}

void pack_tensor_map(const ArgumentData& argument, const Bindings& bindings, const Gpu& gpu,
                     void* address, void* slot) {
  std::array<std::int64_t, 14> numbers{};
  const std::size_t count = argument.numbers.size();
  const bool has_windows = count == numbers.size();
  if (!has_windows && (count < 4 || count > numbers.size() || count % 3 != 1))
    fail("a tensor map cannot have {} numbers", count);
  for (std::size_t i = 0; i < count; ++i) numbers[i] = argument.numbers[i].evaluate(bindings);
  const std::size_t rank = has_windows ? 4 : (count + 2) / 3;
  const std::size_t box = has_windows ? 1 : rank - 1;
  const auto all = std::span(numbers).first(count);
  gpu.encode_tensor_map(slot, address,
                        {all.first(rank), all.subspan(rank, rank - 1),
                         all.subspan(2 * rank - 1, box), all.subspan(2 * rank - 1 + box)});
}

}  // namespace opweld
