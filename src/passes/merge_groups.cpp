// sm_90's GEMM takes a group of a convolution if its input channels fill whole chunks. Narrower
// groups are merged, with their filters on the diagonal of a block of zeros. Tensor cores multiply
// those zeros in less time than other kernels take without them.
#include "builtins/gemm/hopper_tiling.hpp"
#include "core/convert.hpp"
#include "graph/writer.hpp"
#include "passes/passes.hpp"
#include "passes/zero_weights.hpp"

namespace opweld {
namespace {

constexpr std::int64_t most_merged_inputs = 256;
// Groups whose channels do not fill 16 bytes are very slow apart, so those are merged even at the
// cost of many zeros.
constexpr std::int64_t most_merged_odd_groups = 64;

Tensor on_diagonals(const Tensor& filters, std::int64_t groups, std::int64_t merged) {
  Extents shape = filters.shape();
  const std::int64_t outputs = shape[0] / groups;
  const std::int64_t inputs = shape[1];
  shape[1] *= merged;
  Tensor result = zero_weights(filters.dtype(), shape);
  for (std::int64_t group = 0; group < groups; ++group) {
    const auto own = [&](const Tensor& all) {
      return all.slice(0, group * outputs, (group + 1) * outputs);
    };
    const std::int64_t first = group % merged * inputs;
    copy_elements(own(result).slice(1, first, first + inputs).view(), own(filters).view());
  }
  return result;
}

Outcome with_merged_groups(const Match& match) {
  Editor& editor = match.editor;
  const GraphData::Value weight = editor.value(match["weight"]);
  const auto groups = match.root.attributes.at("groups").as<std::int64_t>();
  const std::int64_t outputs = weight.operand.shape[0].value() / groups;
  const std::int64_t inputs = weight.operand.shape[1].value();
  if (editor.target().architecture != 90 || size_of(weight.operand.dtype) != 2 ||
      match.root.attributes.at("transposed").as<bool>() || inputs * outputs == 1)
    return {};
  const auto suits = [&](std::int64_t count) {
    return groups % count == 0 && 2 * count * inputs % chunk_bytes == 0 &&
           count * outputs % 32 == 0;
  };
  std::int64_t merged = 1;
  while (merged < groups && !suits(merged)) ++merged;
  if (merged == 1) return {};
  const bool is_odd = inputs % 8 != 0 || outputs % 8 != 0;
  if (merged * inputs > most_merged_inputs && (!is_odd || merged > most_merged_odd_groups))
    return declined("its merged groups would be too wide");
  Writer writer(editor, match.root);
  GraphData::Node convolution = match.root;
  convolution.input("weight") =
      writer.constant(on_diagonals(tensor_of(weight), groups, merged), weight.name).id();
  convolution.attributes["groups"] = groups / merged;
  editor.replace(match.root, std::move(convolution));
  return fired();
}

}  // namespace

Rules group_rules() {
  using namespace pattern;
  return {{"merge groups", op("conv2d", {{"weight", constant("weight")}}), with_merged_groups}};
}

}  // namespace opweld
