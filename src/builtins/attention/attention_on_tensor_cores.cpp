#include "builtins/attention/attention_on_tensor_cores.hpp"

#include <bit>

#include "builtins/arrangement.hpp"
#include "core/layout.hpp"
#include "embedded/attention_on_tensor_cores.cu.hpp"
#include "kernels/sm90/wgmma.hpp"

namespace opweld {

void TensorCoreAttention::launch(Tactic& t, int block_queries, int block_keys) const {
  const TensorDesc q = t.input("q");
  const std::int64_t size = q.dim(-1).is_constant() ? q.dim(-1).value() : 0;
  // Larger tiles would not fit the registers.
  if (t.architecture() < 80 || q.dtype() == f32 || size == 0 || size % 8 != 0 ||
      size * block_keys > 8192)
    return t.guard(false);
  for (const TensorDesc& tensor : {q, t.input("k"), t.input("v"), t.output("y")})
    t.guard(tensor.aligned(16));
  for (const Shape& each : strides) {
    for (int axis = 0; axis < 3; ++axis) t.guard(each[axis] % 8 == 0);
  }
  const Dim blocks = batch * heads * cdiv(queries, block_queries);
  // Long tiles of keys make fewer waits, but leave room for fewer blocks.
  if (block_keys > 64) t.guard(blocks <= 2 * t.multiprocessors());

  const auto pitch =
      static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(std::max<std::int64_t>(2 * size, 32)));
  const std::string_view text = embedded::attention_on_tensor_cores_cu;
  const std::string source =
      t.architecture() == 90 && pitch == 2 * size && pitch <= 128
          ? "#define BY_GROUPS\n" + with_hopper_parts({{"add_scores", q.dtype(), block_keys, true},
                                                       {"add_values", q.dtype(), size, true, true}},
                                                      text)
          : with_device_parts(text);
  const bool is_biased = bias && *bias;
  const Shape bias_strides =
      is_biased ? repeating_strides(bias->shape(), bias->strides(), {batch, heads, queries, keys})
                : Shape(4);
  const bool is_by_key = is_biased && identical(bias_strides[2], 0);
  const Argument null = t.on_device(0);
  t.kernel("attention_on_tensor_cores", q.dtype(), t.output("y").dtype(),
           mask && *mask ? mask->dtype() : boolean, is_by_key, is_biased && !is_by_key,
           !identical(heads_in_group(t), 1), t.attr<bool>("causal"), size, pitch,
           block_queries / 16, block_keys)
      .source(source)
      .grid(blocks)
      .block(2 * block_queries)
      .shared_bytes(1024 + (block_queries + select(keys > block_keys, 4, 2) * block_keys) * pitch)
      .overlap_previous()
      .args(q, t.input("k"), t.input("v"), mask ? *mask : null, places ? *places : null,
            t.output("y"), strides[0], strides[1], strides[2], strides[3], heads, heads_in_group(t),
            queries, keys, bias ? *bias : null, bias_strides, t.attr("scale"),
            attention_factor(t, t.output("y").dtype()), nan_fault(t, t.output("y").dtype()));
}

}  // namespace opweld
