#include "schedule/prepared_call.hpp"

#include <algorithm>
#include <set>

#include "bundle/compile.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"
#include "opweld/device.hpp"
#include "schedule/scheduler.hpp"

namespace opweld {
namespace {

bool is_dense(const Operand& operand) {
  return same_arrangement(operand, dense_operand(operand.dtype, operand.shape));
}

const void* address_in(const Given& tensors, std::size_t index) {
  return index < tensors.size() && tensors[index] ? tensors[index]->data() : nullptr;
}

Request request_of(const Definition& definition, const CallArguments& call,
                   const ShapeClass::Fixed& fixed) {
  std::vector<Operand> operands = call.shapes.operands(fixed);
  std::vector<Operand> given(operands.begin() + std::ssize(call.inputs), operands.end());
  operands.resize(call.inputs.size());
  Request request = make_request(definition.schema(), std::move(operands), call.attributes);
  request.destinations = std::move(given);
  return request;
}

// The numbers that must be constants, if the call is to have every fast tactic that an engine would
// have for its shapes. Those are a GEMM's widths, say, but not its rows.
ShapeClass::Fixed needed_constants(const Definition& definition, const CallArguments& call,
                                   const Target& target, const Bindings& typical) {
  const auto is_at_hand = [&](const Launch& launch) {
    return launch.is_memset() || launch.binary || (!launch.source.empty() && can_compile()) ||
           definition.bundle().contains(bundle_entry(launch.entry, launch.source));
  };
  const auto fast_tactics = [&](const ShapeClass::Fixed& fixed) {
    Request request = request_of(definition, call, fixed);
    request.target = target;
    request.binds_scalars = true;
    request.set_typical(typical);
    std::set<std::string> names;
    for (const ResolvedTactic& tactic : definition.tactics(request)) {
      if (!tactic.last_resort && std::ranges::all_of(tactic.launches, is_at_hand) &&
          tactic.guard.evaluate(typical))
        names.insert(tactic.name);
    }
    return names;
  };
  ShapeClass::Fixed fixed = call.shapes.all_fixed();
  // A formula's kernels take all extents as arguments.
  if (fixed.empty() || definition.schema().is_elementwise_formula()) return {};
  const std::set<std::string> wanted = fast_tactics(fixed);
  if (std::ranges::includes(fast_tactics({}), wanted)) return {};
  for (const auto& number : call.shapes.all_fixed()) {
    fixed.erase(number.first);
    if (!std::ranges::includes(fast_tactics(fixed), wanted)) fixed.insert(number);
  }
  return fixed;
}

void check_given(const Tensor& given, const Operand& output, const Extents& shape) {
  if (given.dtype() == output.dtype && given.shape() == shape) return;
  fail("the output {} is {}{}, but was given as {}", output.name, output.dtype, shape, given);
}

}  // namespace

Tensor allocate_with(const Allocator& allocator, DType dtype, const Extents& shape, Device device) {
  if (!allocator) return allocate(dtype, shape, device);
  Tensor tensor = allocator(dtype, shape);
  if (tensor.dtype() != dtype || tensor.shape() != shape || tensor.device() != device ||
      !tensor.view().is_dense() || !tensor.buffer().writable ||
      address_bits(tensor.data()) % class_multiple != 0) {
    fail("the allocator was asked for a dense, aligned, writable {}{} on {}, but gave {} on {}",
         dtype, shape, device, tensor, tensor.device());
  }
  return tensor;
}

PreparedCall::PreparedCall(const DefinitionPointer& definition, const CallArguments& call,
                           Tuning tuning)
    : schema_(definition->schema()), is_dense_(call.style.dense) {
  const Target target = target_of(call.device);
  Bindings typical;
  const ResolvedSignature signature = about(schema_.id.name, [&] {
    // The call's own shapes make a clearer error than the class's symbols.
    const ResolvedSignature exact =
        definition->signature(request_of(*definition, call, call.shapes.all_fixed()));
    for (std::size_t i = 0; i < call.options.outputs.size(); ++i) {
      Shape bounds = exact.outputs[i].shape;
      for (Dim& extent : bounds) extent = at_upper_bounds(extent, exact.sizes);
      if (call.options.outputs[i]) {
        check_given(*call.options.outputs[i], exact.outputs[i], evaluate(bounds, {}));
      }
    }
    bind_values(call, typical);
    fixed_ = needed_constants(*definition, call, target, typical);
    return definition->signature(request_of(*definition, call, fixed_));
  });
  std::vector<Operand> operands = call.shapes.operands(fixed_);
  operands.resize(call.inputs.size() + signature.outputs.size(), absent_operand());

  const Store store;
  Scheduler scheduler(target, call.device, store, typical);
  if (tuning == Tuning::only_stored) scheduler.use_only_stored_timings();
  Task task{.definition = definition, .attributes = call.attributes, .binds_scalars = true};
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    task.inputs.push_back(place(scheduler, operands[i], address_in(call.inputs, i)));
  }
  for (std::size_t i = 0; i < signature.outputs.size(); ++i) {
    Output& output = outputs_.emplace_back(
        Output{.operand = signature.outputs[i], .alias = schema_.aliased_input(i)});
    for (const Dim& extent : output.operand.shape) {
      output.bounds.push_back(at_upper_bounds(extent, signature.sizes));
    }
    task.outputs.push_back({place_output(scheduler, task, output, operands[call.inputs.size() + i],
                                         address_in(call.options.outputs, i))});
  }
  scheduler.add(std::move(task));
  schedule_ = scheduler.finish();
  code_ = load_code(schedule_, call.device, target, scheduler.callback_operators());
}

void PreparedCall::bind_values(const CallArguments& call, Bindings& bindings) const {
  call.shapes.bind(bindings);
  for (std::size_t i = 0; i < schema_.attributes.size(); ++i) {
    if (!schema_.is_run_time_scalar(i)) continue;
    const NamedAttribute& declared = schema_.attributes[i];
    const auto given = call.attributes.find(declared.name);
    bindings.set(scalar_symbol(i),
                 bits_of(given == call.attributes.end()
                             ? declared.value
                             : given->second.converted(declared.value.kind, declared.value.dtype)));
  }
}

Placed PreparedCall::place(Scheduler& scheduler, const Operand& operand, const void* address) {
  Placed placed = scheduler.place(operand, Region::Kind::external);
  addresses_.push_back(address_symbol(placed.location.region));
  if (address_bits(address) % class_multiple == 0) {
    placed.operand.address =
        Dim::symbol(addresses_.back(), 0, buffer_alignment - 1, class_multiple);
  }
  return placed;
}

Placed PreparedCall::place_output(Scheduler& scheduler, const Task& task, Output& output,
                                  const Operand& given, const void* address) {
  Placed placed =
      place(scheduler, dense_operand(output.operand.dtype, output.operand.shape), address);
  Operand& operand = placed.operand;
  if (output.alias >= 0) {
    const Operand& input = task.inputs[output.alias].operand;
    operand.address = input.address;
    if (identical(input.shape, operand.shape)) operand.strides = input.strides;
  } else if (given.present) {
    if (!is_dense(given)) operand.strides = given.strides;
  } else if (schema_.is_pointwise && !is_dense_) {
    const auto model =
        std::find_if(task.inputs.begin(), task.inputs.end(), [&](const Placed& input) {
          const Shape& strides = input.operand.strides;
          return identical(input.operand.shape, operand.shape) &&
                 std::none_of(strides.begin(), strides.end(),
                              [](const Dim& stride) { return identical(stride, 0); });
        });
    if (model == task.inputs.end() || is_dense(model->operand)) return placed;
    const std::vector<int> order = axis_order(model->operand.strides);
    operand.strides = output.operand.strides = ordered_strides(operand.shape, order);
    for (const int axis : order) output.order.push_back(axis);
  }
  return placed;
}

Tensor PreparedCall::memory_for(std::size_t index, const CallArguments& call,
                                const Bindings& bindings) const {
  const Output& output = outputs_[index];
  const Extents shape = evaluate(output.bounds, bindings);
  if (index < call.options.outputs.size() && call.options.outputs[index]) {
    check_given(*call.options.outputs[index], output.operand, shape);
    if (!schedule_.sizes.empty() && !call.options.outputs[index]->view().is_dense()) {
      fail("the shape of {} depends on the data, so its memory must be dense", output.operand.name);
    }
    return *call.options.outputs[index];
  }
  if (output.alias >= 0) {
    const Tensor& input = *call.inputs[output.alias];
    if (shape == input.shape()) return input;
    if (!input.view().is_dense()) {
      fail("{} with strides {} cannot be viewed as {}", input, input.strides(), shape);
    }
    return dense_view(input, shape);
  }
  if (output.order.empty()) {
    return allocate_with(call.options.allocate, output.operand.dtype, shape, call.device);
  }
  Extents stored;
  for (const std::int64_t axis : output.order) stored.push_back(shape[axis]);
  const Tensor memory =
      allocate_with(call.options.allocate, output.operand.dtype, stored, call.device);
  return memory.pointer().view(shape, evaluate(output.operand.strides, bindings));
}

std::unique_ptr<PreparedCall::Context> PreparedCall::take_context() {
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) {
    auto context = std::make_unique<Context>(schedule_, code_);
    // Its regions start as null, and `run` binds only the alignments that change.
    for (const std::string& address : addresses_) context->bindings.set(address, 0);
    return context;
  }
  std::unique_ptr<Context> context = std::move(idle_.back());
  idle_.pop_back();
  return context;
}

std::vector<Tensor> PreparedCall::run(const CallArguments& call) {
  std::unique_ptr<Context> context = take_context();
  Bindings& bindings = context->bindings;
  Stream stream = call.options.stream;
  const bool is_captured = code_.gpu && code_.gpu->is_capturing(stream);
  const bool reads_sizes = !schedule_.sizes.empty() && !call.style.at_bounds;
  about(schema_.id.name, [&] { bind_values(call, bindings); });
  schedule_.check_constraints(bindings);
  std::vector<Tensor> outputs;
  about(schema_.id.name, [&] {
    if (is_captured && reads_sizes) {
      fail("the shape of its result depends on the data, so a call cannot be captured");
    }
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      outputs.push_back(memory_for(i, call, bindings));
    }
  });

  std::vector<Buffer> temporaries;
  for (std::size_t i = 0; i < schedule_.regions.size(); ++i) {
    void*& address = context->regions[i];
    if (i < addresses_.size()) {
      const std::int64_t bits = address_bits(address);
      address = i >= call.inputs.size() ? outputs[i - call.inputs.size()].data()
                : call.inputs[i]        ? call.inputs[i]->data()
                                        : nullptr;
      if (address_bits(address) != bits) bindings.set(addresses_[i], address_bits(address));
    } else {
      const std::int64_t bytes = schedule_.regions[i].bytes.evaluate(bindings);
      address = temporaries
                    .emplace_back(code_.gpu ? code_.gpu->allocate_on(stream, bytes)
                                            : allocate_host(bytes))
                    .data;
    }
  }
  context->runner.run(context->regions, bindings, stream);
  const bool reads_back = reads_sizes || context->runner.can_fault();
  if (reads_back && !is_captured) context->runner.finish(context->regions, bindings, stream);
  for (std::size_t i = 0; i < outputs.size() && reads_sizes; ++i) {
    const Extents shape = evaluate(outputs_[i].operand.shape, bindings);
    if (shape != outputs[i].shape()) outputs[i] = dense_view(outputs[i], shape);
  }
  if (is_captured) was_captured_ = true;
  const std::lock_guard lock(mutex_);
  (reads_back && is_captured ? captured_ : idle_).push_back(std::move(context));
  return outputs;
}

}  // namespace opweld
