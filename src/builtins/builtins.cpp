#include "opweld/builtins.hpp"

#include "builtins/builtins.hpp"
#include "core/version.hpp"
#include "operator/builders.hpp"
#include "operator/definition.hpp"
#include "opweld/device.hpp"
#include "schedule/reformat.hpp"

namespace opweld {

const std::vector<DefinitionPointer>& own_operators() {
  const auto declare = [](PackBuilder& pack) {
    declare_attention(pack);
    declare_arange(pack);
    declare_bitcast(pack);
    declare_channel_norms(pack);
    declare_control_flow(pack);
    declare_einsum(pack);
    declare_integer_linear(pack);
    declare_random(pack);
    declare_sampling(pack);
    declare_scatter(pack);
    declare_sort(pack);
    declare_suppression(pack);
    declare_concat(pack);
    declare_convolution(pack);
    declare_cumsum(pack);
    declare_elementwise(pack);
    declare_fused(pack);
    declare_gather(pack);
    declare_hadamard(pack);
    declare_layer_norm(pack);
    declare_linear(pack);
    declare_matmul(pack);
    declare_normed_linear(pack);
    declare_pad(pack);
    declare_pool(pack);
    declare_quantization(pack);
    declare_quantized_gemms(pack);
    declare_reduce(pack);
    declare_resize(pack);
    declare_softmax(pack);
    declare_token_operators(pack);
    declare_views(pack);
  };
  // Never destroyed: they may hold GPU code, and the driver may be gone by then.
  static const auto& operators = *new std::vector([&] {
    std::vector<DefinitionPointer> all =
        declare_operators("opweld", declare, std::string(source_digest()));
    all.insert(all.end(), {reformat_operator(), write_shape_operator()});
    return all;
  }());
  return operators;
}

const DefinitionPointer& own_operator(std::string_view name) {
  return find_operator(own_operators(), {"opweld::" + std::string(name)});
}

Declaration with_stated_types(const Declaration& declaration) {
  state_of(declaration).schema.keeps_types = true;
  return declaration;
}

const Pack& builtins() {
  static const Pack& pack = *new Pack([] {
    std::vector<DefinitionPointer> listed = own_operators();
    std::erase_if(listed,
                  [](const DefinitionPointer& op) { return op->schema().has(internal_trait); });
    return from_state<Pack>("opweld", listed);
  }());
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
