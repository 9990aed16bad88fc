#include "hosts/hosted.hpp"

#include "core/layout.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"
#include "device/gpu.hpp"
#include "schedule/direct_caller.hpp"

namespace opweld {
namespace {

// Between dense tensors of one size on one device.
void copy_dense(const Tensor& to, const Tensor& from, Stream stream) {
  if (to.data() == from.data()) return;
  copy_bytes(gpu_of(to.device()).get(), to.data(), from.data(), dense_bytes(to.dtype(), to.shape()),
             stream);
}

HostedOperator::Input hosted_kind(InputSchema::Kind kind) {
  using Input = HostedOperator::Input;
  if (kind == InputSchema::Kind::shape) return Input::shape;
  if (kind == InputSchema::Kind::variadic) return Input::variadic;
  return kind == InputSchema::Kind::optional ? Input::optional : Input::tensor;
}

}  // namespace

HostedOperator::HostedOperator(Operator hosted)
    : op(std::move(hosted)),
      space(schema().id.space()),
      name(schema().id.short_name()),
      version(std::to_string(op.version())),
      attributes(node_attributes(schema())) {
  for (const TacticName& tactic : schema().tactics)
    runs_on_cuda |= tactic.device != Device::Kind::cpu;
  for (const InputSchema& input : schema().inputs) inputs.push_back(hosted_kind(input.kind));
}

const Schema& HostedOperator::schema() const { return definition_of(op)->schema(); }

NodeSettings HostedOperator::settings(Attributes given) const {
  return about(op.name(), [&] { return from_node(schema(), std::move(given)); });
}

std::vector<TensorType> HostedOperator::infer(const NodeSettings& settings,
                                              const std::vector<TensorType>& given) const {
  return about(op.name(), [&] {
    std::vector<Operand> operands;
    for (const TensorType& input : given) {
      const std::size_t at = operands.size();
      operands.push_back(settings.omits(at) ? absent_operand()
                                            : dense_operand(input.dtype, input.shape));
      if (schema().input_at(at).kind != InputSchema::Kind::shape) continue;
      Shape numbers;
      for (std::int64_t i = 0;
           i < std::min<std::int64_t>(volume(input.shape).value(), max_rank + 1); ++i) {
        numbers.push_back(Dim::symbol(formatted("?{}_{}", at, i), -Dim::unbounded));
      }
      operands.back() = shape_operand(numbers);
    }
    Request request = make_request(schema(), std::move(operands), settings.attributes);
    request.scope.push_back('?');
    std::vector<TensorType> outputs;
    for (const Operand& output : definition_of(op)->signature(request).outputs) {
      outputs.push_back({output.dtype, output.shape});
    }
    return outputs;
  });
}

struct HostCall::Outputs {
  struct Output {
    DType dtype;
    Extents bounds;
    bool is_fixed;  ///< Whether its shape is its bounds.
  };

  std::vector<std::pair<DType, Extents>> key;
  std::vector<Output> items;
};

HostCall::HostCall(const HostedOperator& hosted, NodeSettings settings, bool at_bounds)
    : hosted_(hosted), settings_(std::move(settings)), at_bounds_(at_bounds) {}

std::shared_ptr<const HostCall::Outputs> HostCall::outputs_for(const Given& inputs) {
  const Schema& schema = hosted_.schema();
  Outputs outputs;
  for (const std::optional<Tensor>& input : inputs) {
    const InputSchema& declared = schema.input_at(outputs.key.size());
    const bool is_shape = input && declared.kind == InputSchema::Kind::shape;
    outputs.key.emplace_back(input ? input->dtype() : f32,
                             is_shape ? shape_numbers(*input, declared.name)
                             : input  ? input->shape()
                                      : Extents{-1});
  }
  const std::lock_guard lock(mutex_);
  if (last_ && last_->key == outputs.key) return last_;
  const Given none;
  const ResolvedSignature signature =
      definition_of(hosted_.op)
          ->signature(make_request(schema, ShapeClass(schema, inputs, none).exact_operands(),
                                   settings_.attributes));
  for (const Operand& output : signature.outputs) {
    Extents bounds;
    for (const Dim& extent : output.shape)
      bounds.push_back(at_upper_bounds(extent, signature.sizes).value());
    outputs.items.push_back({output.dtype, bounds, at_bounds_ || is_constant(output.shape)});
  }
  return last_ = std::make_shared<const Outputs>(std::move(outputs));
}

void HostCall::run(Given inputs, Device device, Stream stream, const Allocate& allocate) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (settings_.omits(i)) inputs[i].reset();
  }
  const auto outputs = about(hosted_.schema().id.name, [&] { return outputs_for(inputs); });
  CallOptions options{.stream = stream, .device = device};
  for (std::size_t i = 0; i < outputs->items.size(); ++i) {
    const auto& [dtype, bounds, is_fixed] = outputs->items[i];
    const Tensor memory =
        is_fixed ? allocate(i, dtype, bounds) : allocate_on(device, stream, dtype, bounds);
    const int alias = hosted_.schema().aliased_input(i);
    options.outputs.push_back(alias < 0 ? std::optional(memory) : std::nullopt);
    if (alias < 0) continue;
    copy_dense(memory, inputs.at(alias).value(), stream);
    inputs[alias] = dense_view(memory, inputs[alias]->shape());
  }
  const std::vector<Tensor> results =
      state_of(hosted_.op).call(inputs, settings_.attributes, options, {.at_bounds = at_bounds_});
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (outputs->items[i].is_fixed) continue;
    copy_dense(allocate(i, results[i].dtype(), results[i].shape()), results[i], stream);
  }
}

Tensor borrow(const void* data, DType dtype, const Extents& shape, Device device) {
  return {{const_cast<void*>(data), dense_bytes(dtype, shape), device}, dtype, shape};
}

Device current_gpu() { return Device::cuda(Gpu::current_index()); }

}  // namespace opweld
