#include "graph/constant_pool.hpp"

#include "core/digest.hpp"
#include "core/text.hpp"
#include "core/wire.hpp"

namespace opweld {
namespace {

std::string_view bytes_of_dense(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()),
          static_cast<std::size_t>(tensor.view().size() * size_of(tensor.dtype()))};
}

Tensor in_row_major(const Tensor& tensor) {
  return tensor.view().is_dense() ? tensor : tensor.converted(tensor.dtype());
}

// It reads only a corner of a weight, so that one which is unlike the others stays on disk.
std::string sample_of(const Tensor& tensor) {
  Tensor corner = tensor;
  std::int64_t room = 64;
  for (auto axis = static_cast<int>(tensor.shape().size()); axis-- > 0;) {
    const std::int64_t taken = std::min(room, tensor.shape()[axis]);
    corner = corner.slice(axis, 0, taken);
    room /= std::max<std::int64_t>(taken, 1);
  }
  return formatted("{} {}", tensor, digest_of(bytes_of_dense(in_row_major(corner))));
}

// A tied weight may have been saved once as it is, and once transposed.
bool has_same_elements(const Tensor& a, const Tensor& b) {
  return (a.data() == b.data() && a.strides() == b.strides()) ||
         bytes_of_dense(in_row_major(a)) == bytes_of_dense(in_row_major(b));
}

}  // namespace

ConstantPool::ConstantPool(const GraphData& graph) : graph_(graph) {
  for (const GraphData::Port& input : graph.inputs) inputs_.insert(input.value);
}

int ConstantPool::first_equal_to(int value) {
  const GraphData::Value& own = graph_.values[value];
  if (inputs_.contains(value) || (!own.is_constant() && !own.operand.has_values)) return value;
  Operand described = own.operand;
  described.name.clear();
  std::string key = wire::encode(described) + join(own.parts, " ", sample_of);
  for (const Tensor& part : own.parts) sampled_.add(part.buffer());
  for (auto [entry, end] = seen_.equal_range(key); entry != end; ++entry) {
    if (std::ranges::equal(graph_.values[entry->second].parts, own.parts, has_same_elements))
      return entry->second;
  }
  return seen_.emplace(std::move(key), value)->second;
}

}  // namespace opweld
