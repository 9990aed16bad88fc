#include "graph/constant_pool.hpp"

#include "core/digest.hpp"
#include "core/files/file.hpp"
#include "core/text.hpp"
#include "core/wire.hpp"

namespace opweld {
namespace {

std::string_view bytes_of_dense(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()),
          static_cast<std::size_t>(tensor.view().size() * size_of(tensor.dtype()))};
}

// It reads only the start of a weight, so that one which is unlike the others stays on disk.
std::string sample_of(const Tensor& tensor) {
  constexpr std::size_t sample_bytes = 1024;
  if (!tensor.view().is_dense())
    return formatted("{} {} {}", tensor, tensor.strides(),
                     reinterpret_cast<std::uintptr_t>(tensor.data()));
  std::string sample =
      formatted("{} {}", tensor, digest_of(bytes_of_dense(tensor).substr(0, sample_bytes)));
  release_pages(tensor.buffer());
  return sample;
}

bool has_same_bytes(const Tensor& a, const Tensor& b) {
  return a.data() == b.data() || bytes_of_dense(a) == bytes_of_dense(b);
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
  for (auto [entry, end] = seen_.equal_range(key); entry != end; ++entry) {
    if (std::ranges::equal(graph_.values[entry->second].parts, own.parts, has_same_bytes))
      return entry->second;
  }
  return seen_.emplace(std::move(key), value)->second;
}

}  // namespace opweld
