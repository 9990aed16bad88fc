#include "opweld/builtins.hpp"

#include "builtins/builtins.hpp"
#include "core/version.hpp"
#include "operator/definition.hpp"
#include "opweld/device.hpp"

namespace opweld {

const Pack& builtins() {
  const auto declare = [](PackBuilder& pack) {
    declare_attention(pack);
    declare_channel_norms(pack);
    declare_concat(pack);
    declare_convolution(pack);
    declare_cumsum(pack);
    declare_elementwise(pack);
    declare_gather(pack);
    declare_hadamard(pack);
    declare_layer_norm(pack);
    declare_linear(pack);
    declare_matmul(pack);
    declare_pad(pack);
    declare_pool(pack);
    declare_quantization(pack);
    declare_reduce(pack);
    declare_resize(pack);
    declare_softmax(pack);
    declare_views(pack);
  };
  // Never destroyed: it may hold GPU code, and the driver may be gone by then.
  static const Pack& pack =
      *new Pack("opweld", declare_operators("opweld", declare, std::string(source_digest())));
  return pack;
}

Tensor clone(const Tensor& tensor, Stream stream) {
  Tensor copy = allocate(tensor.dtype(), tensor.shape(), tensor.device());
  copy_into(copy, tensor, stream);
  return copy;
}

void copy_into(const Tensor& to, const Tensor& from, Stream stream) {
  builtins().op("cast")({from.broadcast_to(to.shape())}, {{"to", to_string(to.dtype())}},
                        {.stream = stream, .outputs = {to}});
}

}  // namespace opweld
