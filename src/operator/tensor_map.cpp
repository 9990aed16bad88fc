#include "operator/tensor_map.hpp"

#include "core/text.hpp"

namespace opweld {

// The numbers are the four lists, one after another. With windows there are 14, as no rank has
// without.
Argument TensorMap::of(const TensorDesc& tensor) const {
  ArgumentData data = ArgumentData::of(tensor);
  data.kind = Argument::Kind::tensor_map;
  for (const Shape* part : {&extents, &strides, &box, &windows})
    data.numbers.insert(data.numbers.end(), part->begin(), part->end());
  return data.to_argument();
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
