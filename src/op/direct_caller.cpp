#include "op/direct_caller.hpp"

#include <algorithm>

#include "core/digest.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"
#include "op/scheduler.hpp"
#include "op/shape_class.hpp"
#include "opweld/device.hpp"

namespace opweld {
namespace {

using Inputs = std::vector<std::optional<Tensor>>;

// A process that sweeps an attribute would otherwise keep a schedule for each value.
constexpr std::size_t max_classes = 256;

bool has_memory(const Schema& schema, const Inputs& inputs, std::size_t position) {
  return inputs[position] && schema.input_at(position).kind != InputSchema::Kind::shape;
}

Device common_device(const Schema& schema, const Inputs& inputs, Device otherwise) {
  std::optional<std::size_t> first;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!has_memory(schema, inputs, i)) continue;
    if (!first) first = i;
    if (inputs[i]->device() != inputs[*first]->device()) {
      fail("{} is on {}, but {} is on {}", schema.input_at(i).name, inputs[i]->device(),
           schema.input_at(*first).name, inputs[*first]->device());
    }
    if (!is_aligned(*inputs[i])) {
      fail("{} is not aligned to the size of its elements", schema.input_at(i).name);
    }
  }
  return first ? inputs[*first]->device() : otherwise;
}

// A schedule cannot see that two of the caller's tensors share memory.
void check_overwritten(const Schema& schema, const Inputs& inputs) {
  for (std::size_t output = 0; output < schema.outputs.size(); ++output) {
    const int position = schema.aliased_input(output);
    if (position < 0 || std::cmp_greater_equal(position, inputs.size()) || !inputs[position])
      continue;
    const Tensor& changed = *inputs[position];
    const std::string& name = schema.inputs[position].name;
    if (!changed.buffer().writable) fail("{} is changed in place, but it is read-only", name);
    if (overlaps_itself(changed.view()))
      fail("{} is changed in place, but its elements overlap", name);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (std::cmp_equal(i, position) || !has_memory(schema, inputs, i) ||
          !may_overlap(changed, *inputs[i]))
        continue;
      fail("{} is changed in place, but {} shares its memory; pass a copy", name,
           schema.input_at(i).name);
    }
  }
}

}  // namespace

Tensor allocate_with(const Allocator& allocator, DType dtype, const Extents& shape, Device device) {
  if (!allocator) return allocate(dtype, shape, device);
  Tensor tensor = allocator(dtype, shape);
  if (tensor.dtype() != dtype || tensor.shape() != shape || tensor.device() != device ||
      !tensor.view().is_dense() || !tensor.buffer().writable) {
    fail("the allocator was asked for a dense, writable {}{} on {}, but gave {} on {}", dtype,
         shape, device, tensor, tensor.device());
  }
  return tensor;
}

// The schedule of one class. The tensor at position i is in region i.
class DirectCaller::Prepared {
 public:
  Prepared(const DefinitionPointer& definition, const std::vector<Operand>& operands,
           const Attributes& attributes, const Bindings& typical, Device device)
      : schema_(definition->schema()), device_(device) {
    const Store store;
    const Target target = target_of(device);
    Scheduler scheduler(target, device, store, typical);
    Task task{.definition = definition, .attributes = attributes};
    for (const Operand& operand : operands) task.inputs.push_back(place(scheduler, operand));
    outputs_ = about(definition->name(), [&] {
                 return definition->signature(make_request(schema_, operands, attributes));
               }).outputs;
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      task.outputs.push_back({place_output(scheduler, task, i)});
    }
    scheduler.add(std::move(task));
    schedule_ = scheduler.finish();
    code_ = load_code(schedule_, device, target, scheduler.callback_operators());
    for (const PlacedSize& placed : schedule_.sizes) sizes_.push_back(placed.size);
  }

  std::vector<Tensor> run(const ShapeClass& shapes, const Inputs& inputs,
                          const CallOptions& options) {
    std::unique_ptr<Context> context = take_context();
    Bindings& bindings = context->bindings;
    shapes.bind(bindings);
    schedule_.check_constraints(bindings);

    std::vector<Tensor> outputs = allocate_outputs(inputs, bindings, options);
    std::vector<Buffer> temporaries;
    for (std::size_t i = 0; i < schedule_.regions.size(); ++i) {
      void*& address = context->regions[i];
      if (i >= inputs.size() + outputs.size()) {
        const std::int64_t bytes = schedule_.regions[i].bytes.evaluate(bindings);
        temporaries.push_back(code_.gpu ? code_.gpu->allocate_on(options.stream, bytes)
                                        : allocate_host(bytes));
        address = temporaries.back().data;
        continue;
      }
      address = i >= inputs.size() ? outputs[i - inputs.size()].data()
                : inputs[i]        ? inputs[i]->data()
                                   : nullptr;
      bindings.set(addresses_[i], address_bits(address));
    }
    context->runner.run(context->regions, bindings, options.stream);
    if (context->runner.needs_finish()) {
      if (!code_.gpu || !code_.gpu->is_capturing(options.stream)) {
        context->runner.finish(context->regions, bindings, options.stream);
      } else if (!sizes_.empty()) {
        fail("{}: the shape of its result depends on the data, so a call cannot be captured",
             schema_.id.name);
      }
    }
    for (std::size_t i = 0; i < outputs.size() && !sizes_.empty(); ++i) {
      const Extents shape = evaluate(outputs_[i].shape, bindings);
      if (shape != outputs[i].shape()) outputs[i] = dense_view(outputs[i], shape);
    }
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(context));
    return outputs;
  }

 private:
  struct Context {
    Context(const Schedule& schedule, const Code& code)
        : runner(schedule, code), regions(schedule.regions.size()) {}
    Runner runner;
    std::vector<void*> regions;
    Bindings bindings;
  };

  Placed place(Scheduler& scheduler, const Operand& operand) {
    addresses_.push_back(address_symbol(static_cast<int>(addresses_.size())));
    return scheduler.place(operand, Region::Kind::external);
  }

  // An in-place output is given its input's memory, and so its strides and address.
  Placed place_output(Scheduler& scheduler, const Task& task, std::size_t index) {
    Placed output = place(scheduler, dense_operand(outputs_[index].dtype, outputs_[index].shape));
    if (const int alias = schema_.aliased_input(index); alias >= 0) {
      const Operand& input = task.inputs[alias].operand;
      output.operand.address = input.address;
      if (identical(input.shape, output.operand.shape)) output.operand.strides = input.strides;
    }
    return output;
  }

  std::unique_ptr<Context> take_context() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) return std::make_unique<Context>(schedule_, code_);
    std::unique_ptr<Context> context = std::move(idle_.back());
    idle_.pop_back();
    return context;
  }

  std::vector<Tensor> allocate_outputs(const Inputs& inputs, const Bindings& bindings,
                                       const CallOptions& options) const {
    std::vector<Tensor> outputs;
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      Extents shape;
      for (const Dim& extent : outputs_[i].shape)
        shape.push_back(at_upper_bounds(extent, sizes_).evaluate(bindings));
      const int alias = schema_.aliased_input(i);
      if (alias >= 0 && inputs[alias]->view().is_dense()) {
        outputs.push_back(dense_view(*inputs[alias], shape));
      } else if (alias >= 0) {
        if (shape != inputs[alias]->shape()) {
          fail("{}: {} with strides {} cannot be viewed as {}", schema_.id.name, *inputs[alias],
               inputs[alias]->strides(), shape);
        }
        outputs.push_back(*inputs[alias]);
      } else {
        outputs.push_back(allocate_with(options.allocate, outputs_[i].dtype, shape, device_));
      }
    }
    return outputs;
  }

  const Schema& schema_;
  Device device_;
  Schedule schedule_;
  Code code_;
  std::vector<Operand> outputs_;
  std::vector<Size> sizes_;
  std::vector<std::string> addresses_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Context>> idle_;
};

DirectCaller::DirectCaller(DefinitionPointer definition) : definition_(std::move(definition)) {}

DirectCaller::~DirectCaller() = default;

std::vector<Tensor> DirectCaller::call(const Inputs& inputs, const Attributes& attributes,
                                       const CallOptions& options) {
  const Schema& schema = definition_->schema();
  Device device;
  const ShapeClass shapes = about(definition_->name(), [&] {
    device = common_device(schema, inputs, options.device);
    check_overwritten(schema, inputs);
    return ShapeClass(schema, inputs);
  });
  std::string key = shapes.key();
  key += bytes_of(device.is_cuda() ? gpu_of(device)->context() : nullptr);
  for (const auto& [name, value] : attributes) key += wire::encode(NamedAttribute{name, value});

  std::unique_lock lock(mutex_);
  auto found = prepared_.find(key);
  if (found == prepared_.end()) {
    // The call's own shapes make a clearer error than the class's symbols.
    about(definition_->name(), [&] {
      definition_->signature(make_request(schema, shapes.exact_operands(), attributes));
    });
    Bindings typical;
    shapes.bind(typical);
    auto prepared =
        std::make_shared<Prepared>(definition_, shapes.operands(), attributes, typical, device);
    if (prepared_.size() == max_classes) prepared_.erase(prepared_.begin());
    found = prepared_.emplace(std::move(key), std::move(prepared)).first;
  }
  const std::shared_ptr<Prepared> prepared = found->second;
  lock.unlock();
  return prepared->run(shapes, inputs, options);
}

}  // namespace opweld
