#include <algorithm>
#include <array>
#include <cmath>

#include "core/convert.hpp"
#include "core/files/file.hpp"
#include "core/interruption.hpp"
#include "core/text.hpp"
#include "passes/passes.hpp"

namespace opweld {
namespace {

// Whether a finite element of `tensor` is infinite in `dtype`. Wide holds the elements exactly.
template <class Wide>
bool overflows(const Tensor& tensor, DType dtype) {
  // Halfway from the type's largest number to the next power of two.
  const auto limit = static_cast<Wide>(dtype == f16    ? 0x1.ffep15
                                       : dtype == bf16 ? 0x1.ffp127
                                                       : 0x1.ffffffp127);
  const Tensor dense = tensor.view().is_dense() ? tensor : tensor.converted(tensor.dtype());
  std::array<Wide, 4096> piece{};
  int found = 0;
  for (std::int64_t start = 0; start < dense.view().size(); start += std::ssize(piece)) {
    convert_run({piece.data(), dtype_of<Wide>()}, {element_at(dense.view(), start), dense.dtype()},
                std::min(std::ssize(piece), dense.view().size() - start));
    for (const Wide value : piece) {
      found |= static_cast<int>(std::abs(value) >= limit) & static_cast<int>(!std::isinf(value));
    }
  }
  release_pages(tensor.buffer());
  return found != 0;
}

bool overflows(const GraphData::Value& constant) {
  const DType dtype = constant.operand.dtype;
  if (dtype != f16 && dtype != bf16 && dtype != f32) return false;
  return std::ranges::any_of(constant.parts, [&](const Tensor& part) {
    check_interruption();
    if (part.dtype() == f64) return overflows<double>(part, dtype);
    const bool is_wider = part.dtype() == f32 || (part.dtype() == bf16 && dtype == f16);
    return is_wider && dtype != f32 && overflows<float>(part, dtype);
  });
}

}  // namespace

void find_overflows(GraphData& graph) {
  std::set<int> used;
  for (const GraphData::Node& node : graph.nodes)
    used.insert(node.inputs.begin(), node.inputs.end());
  for (const GraphData::Port& output : graph.outputs) used.insert(output.value);
  for (const int value : used) {
    if (value < 0 || !overflows(graph.values[value])) continue;
    const DType dtype = graph.values[value].operand.dtype;
    graph.warnings.insert(formatted("{} has values too large for {}, which become infinite; use {}",
                                    graph.values[value].name, dtype,
                                    dtype == f16 ? "bf16 or fp32" : "a wider type"));
  }
}

}  // namespace opweld
