#include "schedule/direct_caller.hpp"

#include <algorithm>

#include "core/digest.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"
#include "schedule/reformat.hpp"

namespace opweld {
namespace {

// A process that sweeps an attribute would otherwise keep a schedule for each value.
constexpr std::size_t max_classes = 256;

// Calls `visit(name, tensor)` for each input, and then each output, that has memory.
template <class Visit>
void for_each_tensor(const Schema& schema, const Given& inputs, const Given& outputs,
                     const Visit& visit) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] && schema.input_at(i).kind != InputSchema::Kind::shape) {
      visit(schema.input_at(i).name, *inputs[i]);
    }
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i]) visit(schema.outputs[i].name, *outputs[i]);
  }
}

Device common_device(const Schema& schema, const Given& inputs, const CallOptions& options) {
  const std::string* first = nullptr;
  Device device = options.device;
  for_each_tensor(schema, inputs, options.outputs,
                  [&](const std::string& name, const Tensor& tensor) {
                    if (first == nullptr) {
                      std::tie(first, device) = std::pair(&name, tensor.device());
                    }
                    if (tensor.device() != device) {
                      fail("{} is on {}, but {} is on {}", name, tensor.device(), *first, device);
                    }
                    if (!is_aligned(tensor)) {
                      fail("{} is not aligned to the size of its elements", name);
                    }
                  });
  return device;
}

// Whether an output that was given must be computed elsewhere first, because it overlaps an input.
// A schedule cannot see that two of the caller's tensors share memory.
bool check_written(const Schema& schema, const Given& inputs, const Given& outputs) {
  bool overlaps_input = false;
  for (std::size_t i = 0; i < schema.outputs.size(); ++i) {
    const int alias = schema.aliased_input(i);
    const bool is_given = i < outputs.size() && outputs[i];
    if (is_given && alias >= 0) {
      fail("{} is in place, so its memory cannot be given", schema.outputs[i].name);
    }
    if (!is_given &&
        (alias < 0 || std::cmp_greater_equal(alias, inputs.size()) || !inputs[alias])) {
      continue;
    }
    const Tensor& written = is_given ? *outputs[i] : *inputs[alias];
    const auto refuse = [&](const std::string& reason) {
      fail("{} is {}, but {}", is_given ? schema.outputs[i].name : schema.outputs[i].like,
           is_given ? "an output" : "changed in place", reason);
    };
    if (!written.buffer().writable) refuse("it is read-only");
    if (overlaps_itself(written.view())) refuse("its elements overlap");
    const Given none;
    for_each_tensor(schema, is_given ? none : inputs, outputs,
                    [&](const std::string& name, const Tensor& other) {
                      if (&other != &written && may_overlap(written, other)) {
                        refuse(name + " shares its memory");
                      }
                    });
    for_each_tensor(schema, inputs, {}, [&](const std::string&, const Tensor& input) {
      // A formula reads each element before it writes it.
      const bool is_same = schema.is_pointwise && input.data() == written.data() &&
                           input.shape() == written.shape() &&
                           input.strides() == written.strides() &&
                           size_of(input.dtype()) == size_of(written.dtype());
      overlaps_input |= is_given && !is_same && may_overlap(written, input);
    });
  }
  return overlaps_input;
}

}  // namespace

DirectCaller::DirectCaller(DefinitionPointer definition) : definition_(std::move(definition)) {}

std::vector<Tensor> DirectCaller::call(const Given& inputs, const Attributes& attributes,
                                       const CallOptions& options, CallStyle style) {
  const Schema& schema = definition_->schema();
  Device device;
  bool overlaps = false;
  ShapeClass shapes = about(schema.id.name, [&] {
    if (options.outputs.size() > schema.outputs.size()) {
      fail("it has {} outputs, but {} were given", schema.outputs.size(), options.outputs.size());
    }
    device = common_device(schema, inputs, options);
    overlaps = check_written(schema, inputs, options.outputs);
    return ShapeClass(schema, inputs, options.outputs);
  });
  if (overlaps) return call_through_copies(inputs, attributes, options, device);

  std::string key = shapes.take_key();
  key += bytes_of(device);
  key += style.dense ? 'd' : '-';
  if (device.is_cuda()) key += bytes_of(Gpu::current_context());
  for (const auto& [name, value] : attributes) {
    const std::size_t position =
        about(schema.id.name, [&name = name, &schema] { return schema.attribute_position(name); });
    key += bytes_of(position);
    if (schema.is_run_time_scalar(position)) continue;
    key += {static_cast<char>(value.kind), static_cast<char>(value.dtype)};
    key.append(bytes_of(value.data.size())).append(value.data);
  }
  const CallArguments arguments{shapes, inputs, attributes, options, device, style};
  std::unique_lock lock(mutex_);
  const std::shared_ptr<PreparedCall> prepared = find(key, shapes);
  lock.unlock();
  if (prepared) return prepared->run(arguments);
  const auto gpu = gpu_of(device);
  if (!gpu || !gpu->is_capturing(options.stream)) {
    return prepare(std::move(key), arguments, PreparedCall::Tuning::on_device)->run(arguments);
  }
  // Timing tactics would invalidate the caller's CUDA graph capture. The next call outside a
  // capture still tunes.
  std::vector<Tensor> results;
  gpu->beside_capture([&] {
    results =
        prepare(key + "untuned", arguments, PreparedCall::Tuning::only_stored)->run(arguments);
  });
  return results;
}

std::shared_ptr<PreparedCall> DirectCaller::find(const std::string& key,
                                                 const ShapeClass& shapes) const {
  for (auto [entry, end] = prepared_.equal_range(key); entry != end; ++entry) {
    if (entry->second->serves(shapes)) return entry->second;
  }
  return nullptr;
}

std::shared_ptr<PreparedCall> DirectCaller::prepare(std::string key, const CallArguments& arguments,
                                                    PreparedCall::Tuning tuning) {
  const std::lock_guard lock(mutex_);
  if (auto found = find(key, arguments.shapes)) return found;
  auto prepared = std::make_shared<PreparedCall>(definition_, arguments, tuning);
  const auto spare = std::find_if(prepared_.begin(), prepared_.end(),
                                  [](const auto& entry) { return !entry.second->was_captured(); });
  if (prepared_.size() >= max_classes && spare != prepared_.end()) prepared_.erase(spare);
  return prepared_.emplace(std::move(key), std::move(prepared))->second;
}

std::vector<Tensor> DirectCaller::call_through_copies(const Given& inputs,
                                                      const Attributes& attributes,
                                                      const CallOptions& options, Device device) {
  // Never destroyed: it may hold GPU code, and the driver may be gone by then.
  static DirectCaller& copier = *new DirectCaller(reformat_operator());
  CallOptions staged = options;
  for (std::optional<Tensor>& output : staged.outputs) {
    if (output) output = allocate_on(device, options.stream, output->dtype(), output->shape());
  }
  std::vector<Tensor> results = call(inputs, attributes, staged);
  for (std::size_t i = 0; i < options.outputs.size(); ++i) {
    if (!options.outputs[i]) continue;
    const Tensor& given = *options.outputs[i];
    const Tensor target = results[i].shape() == given.shape()
                              ? given
                              : given.reshape({given.view().size()})
                                    .slice(0, 0, results[i].view().size())
                                    .reshape(results[i].shape());
    const Tensor strides = Tensor::of<std::int64_t>(
        {std::ssize(target.strides())}, {target.strides().begin(), target.strides().end()});
    results[i] =
        copier.call({results[i], strides}, {}, {.stream = options.stream, .outputs = {target}})[0];
  }
  return results;
}

}  // namespace opweld
