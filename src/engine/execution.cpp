#include "engine/execution.hpp"

#include <algorithm>

#include "core/convert.hpp"
#include "core/dim/dim_node.hpp"
#include "core/interruption.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"
#include "device/processors.hpp"
#include "engine/replay.hpp"
#include "engine/shapes.hpp"
#include "engine/slots.hpp"
#include "engine/staging.hpp"
#include "opweld/device.hpp"
#include "schedule/prepared_call.hpp"
#include "schedule/shape_class.hpp"

namespace opweld {
namespace {

using Buffers = std::span<const NamedBuffer>;

// The memory of the buffer at a port's position.
struct Reached {
  AddressSpan span;
  std::size_t port = 0;
};

Extents given_extents(const Port& port, const Tensor& tensor) {
  return port.operand.has_values ? shape_numbers(tensor, port.name) : tensor.shape();
}

}  // namespace

class ExecutionState {
 public:
  explicit ExecutionState(std::shared_ptr<const LoadedEngine> engine)
      : engine_(std::move(engine)),
        plan_(engine_->plan()),
        gpu_(engine_->code.gpu.get()),
        arena_(allocate_bytes(plan_.arena_bytes)),
        slots_(plan_, gpu_, regions_),
        runner_(plan_.schedule, engine_->code, std::bind_front(&ExecutionState::reserve, this)),
        replayed_steps_(plan_.schedule.replayable_steps()),
        staging_(plan_, gpu_),
        bindings_(typical_bindings(plan_)),
        given_(plan_.inputs.size()) {
    for (std::size_t i = 0; i < plan_.offsets.size(); ++i) {
      const Buffer& home =
          plan_.schedule.regions[i].kind == Region::Kind::constant ? engine_->constants : arena_;
      address_symbols_.push_back(address_symbol(static_cast<int>(i)));
      regions_.push_back(
          plan_.offsets[i] < 0 ? nullptr : static_cast<std::byte*>(home.data) + plan_.offsets[i]);
    }
    for (const Port& port : plan_.inputs) {
      if (port.fill) fill(port);
      bindings_.set(type_symbols_.emplace_back(type_symbol(port)), 0);
    }
    for (const Port& port : plan_.outputs) {
      all_outputs_.push_back(all_outputs_.size());
      omission_symbols_.push_back(port.fill ? omission_symbol(port.name) : "");
      if (port.fill) bindings_.set(omission_symbols_.back(), 0);
      has_known_shape_.push_back(
          !port.is_late && std::ranges::all_of(port.operand.shape, [&](const Dim& extent) {
            return identical(at_upper_bounds(extent, engine_->sizes), extent);
          }));
    }
    trial_ = bindings_;
    tensors_.resize(plan_.inputs.size() + plan_.outputs.size());
    listed_.reserve(tensors_.size());
    by_address_.reserve(tensors_.size());
    // For each input its extents, its type and two addresses, and for each output an address.
    key_.reserve(plan_.inputs.size() * (max_rank + 3) + plan_.outputs.size());
    if (gpu_ != nullptr && replayed_steps_ > 0)
      replay_.emplace(*gpu_, engine_->kept_graphs, key_.capacity());
  }

  void set_shapes(const std::map<std::string, Extents, std::less<>>& shapes) {
    std::fill(given_.begin(), given_.end(), std::nullopt);
    for (const auto& [name, shape] : shapes) {
      given_[input_index(*engine_, name)] = shape;
    }
    adopt_shapes();
    has_sizes_ = false;
  }

  Extents output_shape(std::string_view name) const {
    const std::size_t index = output_index(*engine_, name);
    if (output_shapes_.empty()) fail("set the inputs' shapes before asking for that of {}", name);
    return has_sizes_ ? evaluate(plan_.outputs[index].operand.shape, bindings_)
                      : output_shapes_[index];
  }

  // Valid until the next call.
  Buffers listed(const Tensors& tensors) {
    listed_.clear();
    for (const auto& [name, tensor] : tensors) listed_.push_back({name, &tensor});
    return listed_;
  }

  void enqueue(Buffers buffers, Stream stream) {
    start(buffers, stream);
    for (std::size_t i = 0; i < plan_.outputs.size(); ++i) {
      const Port& port = plan_.outputs[i];
      // An output that is an input is in the caller's buffer already.
      if (port.is_late && engine_->port_positions.at(port.name) >= plan_.inputs.size())
        copy_out(port, tensors_[plan_.inputs.size() + i]);
    }
  }

  void synchronize() {
    if (key_.empty()) return;
    runner_.finish(regions_, bindings_, stream_);
    has_sizes_ = !engine_->sizes.empty() || !plan_.schedule.numbers.empty();
  }

  const Bindings& bindings() const { return bindings_; }

  void run_steps(std::size_t begin, std::size_t end, Stream stream) {
    runner_.run(regions_, bindings_, stream, begin, end);
  }

  Tensors run(const Tensors& inputs, const RunOptions& options) {
    return run_for(all_outputs_, inputs, options);
  }

  Tensors run_for(std::span<const std::size_t> wanted, const Tensors& inputs,
                  const RunOptions& options) {
    // Memory for the outputs comes from the engine's context.
    const Gpu::Scope scope(gpu_);
    finish_interrupted_run();
    read_shapes(listed(inputs), false);
    PlainRun run{wanted, options.stream, gpu_ != nullptr && are_on_host(inputs)};
    run.results.resize(plan_.outputs.size());
    for (const std::size_t i : wanted) {
      const Port& port = plan_.outputs[i];
      if (run.answers_on_host || port.is_late) continue;
      run.results[i] =
          allocate_with(options.allocate, port.operand.dtype, output_shapes_[i], engine_->device);
    }
    run.stages_small = run.answers_on_host || decide_staging(inputs, run);
    try {
      start_staged(inputs, run);
      synchronize();
    } catch (...) {
      if (gpu_ == nullptr) throw;
      stream_ = run.stream;
      // Copies may still be under way.
      if (poll_interruption()) {
        interrupted_ = std::move(run);
      } else {
        gpu_->synchronize(run.stream);
      }
      throw;
    }
    return collect(run, options.allocate);
  }

 private:
  // What one call of `run` works with.
  struct PlainRun {
    std::span<const std::size_t> wanted;
    Stream stream = nullptr;
    bool answers_on_host = false;  ///< Though the engine is on a GPU.
    bool stages_small = false;     ///< Whether small tensors go through `staging_`.
    Tensors buffers;               ///< What the steps read and write.
    /// For each output, where it lies once the stream has finished: in the caller's memory, or in
    /// pinned memory. Nothing if it is still in the execution's memory on the device.
    std::vector<std::optional<Tensor>> results;
  };

  // Notes this run's shapes and addresses, and returns whether to copy its small tensors through
  // the execution's own memory. A CUDA graph is recorded for fixed addresses, so staging pays
  // unless the caller's addresses keep coming back, or the engine has few steps.
  bool decide_staging(const Tensors& inputs, const PlainRun& run) {
    if (!replay_ || replayed_steps_ <= 2 * tensors_.size()) return false;
    ReplayKey key;
    for (const auto& [name, tensor] : inputs) {
      key.insert(key.end(), tensor.shape().begin(), tensor.shape().end());
      if (tensor.device().is_cuda()) key.push_back(reinterpret_cast<std::intptr_t>(tensor.data()));
    }
    for (const std::optional<Tensor>& result : run.results) {
      if (result) key.push_back(reinterpret_cast<std::intptr_t>(result->data()));
    }
    std::shift_right(recent_keys_.begin(), recent_keys_.end(), 1);
    recent_keys_[0] = hash_of_key(key);
    return std::ranges::count(recent_keys_, recent_keys_[0]) < 3;
  }

  void start_staged(const Tensors& inputs, PlainRun& run) {
    for (const auto& [name, tensor] : inputs)
      run.buffers[name] = prepared(input_index(*engine_, name), tensor, run);
    for (std::size_t i = 0; i < plan_.outputs.size(); ++i) {
      const Port& port = plan_.outputs[i];
      if (port.is_late || (port.fill && std::ranges::count(run.wanted, i) == 0)) continue;
      const bool is_direct = run.results[i] && !stages(run, port.operand.dtype, output_shapes_[i]);
      run.buffers[port.name] =
          is_direct
              ? *run.results[i]
              : staging_.on_device(plan_.inputs.size() + i, port.operand.dtype, output_shapes_[i]);
    }
    start(listed(run.buffers), run.stream);
    for (const std::size_t i : run.wanted) {
      const Port& port = plan_.outputs[i];
      if (port.is_late || !stages(run, port.operand.dtype, output_shapes_[i])) continue;
      if (run.answers_on_host && has_known_shape_[i])
        run.results[i] =
            staging_.pinned(plan_.inputs.size() + i, port.operand.dtype, output_shapes_[i]);
      if (run.results[i]) copy_dense(*run.results[i], regions_[port.region], run.stream);
    }
  }

  Tensors collect(const PlainRun& run, const Allocator& allocate) {
    Tensors outputs;
    bool has_copied = false;
    for (const std::size_t i : run.wanted) {
      const Port& port = plan_.outputs[i];
      const Extents shape = output_shape(port.name);
      if (run.results[i] && !run.answers_on_host) {
        outputs[port.name] = dense_view(*run.results[i], shape);
        continue;
      }
      const Tensor& output = outputs[port.name] =
          allocate_with(allocate, port.operand.dtype, shape,
                        run.answers_on_host ? Device::cpu() : engine_->device);
      if (run.results[i]) {
        copy_bytes(nullptr, output.data(), run.results[i]->data(),
                   dense_bytes(output.dtype(), shape), nullptr);
      } else {
        copy_dense(output, regions_[port.region], run.stream);
        has_copied = true;
      }
    }
    if (has_copied && gpu_ != nullptr) gpu_->synchronize(run.stream);
    return outputs;
  }

  bool stages(const PlainRun& run, DType dtype, const Extents& shape) const {
    return run.stages_small && staging_.is_small(dtype, shape);
  }

  void copy_dense(const Tensor& to, const void* from, Stream stream) const {
    copy_bytes(gpu_, to.data(), from, dense_bytes(to.dtype(), to.shape()), stream);
  }

  void start(Buffers buffers, Stream stream) {
    read_shapes(buffers, true);
    key_.clear();
    for (std::size_t i = 0; i < plan_.inputs.size(); ++i) bind_input(i, tensors_[i]);
    for (std::size_t i = 0; i < plan_.outputs.size(); ++i)
      bind_output(i, tensors_[plan_.inputs.size() + i]);
    check_overlaps();
    has_sizes_ = false;
    stream_ = stream;

    std::optional<BusyProcessor> busy;
    if (gpu_ == nullptr) busy.emplace();
    std::size_t next = 0;
    if (gpu_ != nullptr && gpu_->is_capturing(stream)) {
      if (!engine_->capture_obstacle.empty())
        fail("this engine cannot be captured: {}", engine_->capture_obstacle);
      slots_.pin();
    } else if (replay_) {
      replay_->run(key_, stream, [this](Stream on) { run_steps(0, replayed_steps_, on); });
      next = replayed_steps_;
    }
    if (next < plan_.schedule.steps.size()) run_steps(next, SIZE_MAX, stream);
  }

  void reserve(int region, std::int64_t kept, std::int64_t bytes, Stream stream) {
    if (slots_.reserve(region, kept, bytes, stream) && replay_) replay_->forget();
  }

  void copy_out(const Port& port, const Tensor* tensor) {
    if (port.fill && tensor == nullptr) return;
    const Extents shape = evaluate(port.operand.shape, bindings_);
    if (tensor == nullptr || tensor->dtype() != port.operand.dtype ||
        tensor->view().size() < volume(shape)) {
      fail("the output {} turned out to need a buffer of {}{}, but {}", port.name,
           port.operand.dtype, shape, tensor == nullptr ? "has none" : "has " + to_string(*tensor));
    }
    const Gpu::Scope scope(gpu_);
    copy_bytes(gpu_, tensor->data(), regions_[port.region], dense_bytes(tensor->dtype(), shape),
               stream_);
  }

  // The most that an output's extent can be at the current shapes.
  std::int64_t upper_bound(const Port& port, const Dim& extent) const {
    const Dim bound = at_upper_bounds(extent, engine_->sizes);
    if (!port.is_late) return bound.evaluate(bindings_);
    return substitute(bound,
                      [&](const Dim& symbol) {
                        return plan_.schedule.is_number(symbol) ? symbol
                                                                : symbol.evaluate(bindings_);
                      })
        .max();
  }

  Buffer allocate_bytes(std::int64_t bytes) const {
    return gpu_ != nullptr ? gpu_->allocate(bytes) : allocate_host(bytes);
  }

  void finish_interrupted_run() {
    if (!interrupted_) return;
    gpu_->synchronize_interruptibly(stream_);
    runner_.take_fault();
    interrupted_.reset();
  }

  // The buffer is filled with one value, so it serves every shape.
  void fill(const Port& port) {
    const std::int64_t bytes = plan_.schedule.regions[port.filled].bytes.max();
    const Buffer host = gpu_ != nullptr ? allocate_host(bytes) : Buffer{regions_[port.filled]};
    double value = port.fill.value_or(0);
    convert_run({host.data, port.operand.dtype}, {&value, f64, 0},
                bytes / size_of(port.operand.dtype));
    if (gpu_ == nullptr) return;
    gpu_->copy(regions_[port.filled], host.data, bytes, nullptr);
    gpu_->synchronize(nullptr);
  }

  void read_shapes(Buffers buffers, bool has_outputs) {
    std::ranges::fill(tensors_, nullptr);
    for (const auto& [name, tensor] : buffers) {
      const auto found = engine_->port_positions.find(name);
      const bool is_known = has_outputs && found != engine_->port_positions.end();
      tensors_[is_known ? found->second : input_index(*engine_, name)] = tensor;
    }
    for (std::size_t i = 0; i < given_.size(); ++i) {
      const Port& port = plan_.inputs[i];
      const Tensor* tensor = tensors_[i];
      if (tensor != nullptr && !port.operand.has_values) type_index(port, *tensor);
      given_[i] = tensor != nullptr ? std::optional(given_extents(port, *tensor)) : std::nullopt;
    }
    adopt_shapes();
  }

  void adopt_shapes() {
    if (given_ == shapes_ && !output_shapes_.empty()) return;
    trial_ = bindings_;
    bind_shapes(*engine_, given_, trial_);
    std::swap(bindings_, trial_);
    shapes_ = given_;
    has_sizes_ = false;
    output_shapes_.assign(plan_.outputs.size(), {});
    for (std::size_t i = 0; i < output_shapes_.size(); ++i) {
      for (const Dim& extent : plan_.outputs[i].operand.shape) {
        output_shapes_[i].push_back(upper_bound(plan_.outputs[i], extent));
      }
    }
  }

  void check_buffer(const Port& port, const Tensor& tensor) const {
    if (tensor.device() != engine_->device) {
      fail("{} is on {}, but the engine is on {}", port.name, tensor.device(), engine_->device);
    }
    if (!tensor.view().is_dense() || !is_aligned(tensor)) {
      fail("{} must be dense and aligned to its elements, but is {} with strides {}", port.name,
           tensor, tensor.strides());
    }
  }

  void bind(int region, void* address) {
    regions_[region] = address;
    bindings_.set(address_symbols_[region], address_bits(address));
    key_.push_back(reinterpret_cast<std::intptr_t>(address));
  }

  void bind_input(std::size_t index, const Tensor* tensor) {
    const Port& port = plan_.inputs[index];
    if (const std::optional<Extents>& shape = shapes_[index]) {
      key_.insert(key_.end(), shape->begin(), shape->end());
    }
    if (port.operand.has_values) return;
    const std::size_t type = tensor != nullptr ? type_index(port, *tensor) : 0;
    if (tensor != nullptr) check_buffer(port, *tensor);
    bindings_.set(type_symbols_[index], static_cast<std::int64_t>(type));
    key_.push_back(tensor != nullptr ? static_cast<std::int64_t>(type) : -1);
    if (type > 0) bind(port.alternatives[type - 1].region, tensor->data());
    void* address = type > 0            ? regions_[port.staging]
                    : tensor != nullptr ? tensor->data()
                                        : regions_[port.filled];
    bind(port.region, address);
  }

  void bind_output(std::size_t index, const Tensor* tensor) {
    const Port& port = plan_.outputs[index];
    if (port.fill)
      bindings_.set(omission_symbols_[index], !port.is_late && tensor == nullptr ? 1 : 0);
    if (port.is_late && tensor == nullptr) return key_.push_back(0);
    if (port.fill && tensor == nullptr) return bind(port.region, regions_[port.filled]);
    if (!port.is_late && (tensor == nullptr || tensor->dtype() != port.operand.dtype ||
                          tensor->shape() != output_shapes_[index])) {
      fail("the output {} needs a buffer of {}{}, but {}", port.name, port.operand.dtype,
           output_shapes_[index], tensor == nullptr ? "has none" : "has " + to_string(*tensor));
    }
    check_buffer(port, *tensor);
    if (!tensor->buffer().writable) fail("the buffer of the output {} is read-only", port.name);
    if (port.is_late) return key_.push_back(0);
    bind(port.region, tensor->data());
  }

  // In the order of their addresses, a buffer need only be compared with the earlier input and the
  // earlier output that reach furthest.
  void check_overlaps() {
    const std::size_t inputs = plan_.inputs.size();
    by_address_.clear();
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      const Tensor* tensor = tensors_[i];
      if (tensor == nullptr || tensor->device() != engine_->device || tensor->view().size() == 0)
        continue;
      by_address_.push_back({span_of(*tensor), i});
    }
    std::ranges::sort(by_address_, {}, [](const Reached& each) { return each.span.first; });
    std::array<Reached, 2> furthest{};
    for (const Reached& each : by_address_) {
      const bool is_output = each.port >= inputs;
      for (const Reached& earlier : std::span(furthest).last(is_output ? 2 : 1)) {
        if (each.span.first >= earlier.span.second) continue;
        const auto [other, output] = std::minmax(each.port, earlier.port);
        fail("the output {} shares memory with {}", plan_.outputs[output - inputs].name,
             (other < inputs ? plan_.inputs[other] : plan_.outputs[other - inputs]).name);
      }
      Reached& own = furthest[is_output ? 1 : 0];
      if (each.span.second > own.span.second) own = each;
    }
  }

  // An input as `enqueue` needs it.
  Tensor prepared(std::size_t index, const Tensor& tensor, const PlainRun& run) {
    if (plan_.inputs[index].operand.has_values) return tensor;
    const DType dtype = tensor.dtype();
    if (tensor.device().is_cuda()) {
      if (tensor.device() != engine_->device) return tensor;
      const bool is_dense = tensor.view().is_dense();
      if (is_dense && !(stages(run, dtype, tensor.shape()) && is_aligned(tensor))) return tensor;
      Tensor staged = staging_.on_device(index, dtype, tensor.shape());
      if (is_dense) {
        copy_dense(staged, tensor.data(), run.stream);
      } else {
        copy_into(staged, tensor, run.stream);
      }
      return staged;
    }
    Tensor dense = tensor;
    if (run.answers_on_host && stages(run, dtype, tensor.shape())) {
      dense = staging_.pinned(index, dtype, tensor.shape());
      copy_elements(dense.view(), tensor.view());
    } else if (!tensor.view().is_dense() || !is_aligned(tensor)) {
      dense = tensor.converted(dtype);
    }
    if (gpu_ == nullptr) return dense;
    Tensor staged = staging_.on_device(index, dtype, tensor.shape());
    copy_dense(staged, dense.data(), run.stream);
    return staged;
  }

  std::shared_ptr<const LoadedEngine> engine_;
  const Plan& plan_;
  const Gpu* gpu_;
  Buffer arena_;
  std::vector<void*> regions_;
  Slots slots_;
  Runner runner_;
  std::size_t replayed_steps_;
  std::optional<ReplayCache> replay_;
  std::vector<std::string> address_symbols_;   ///< For each region.
  std::vector<std::string> type_symbols_;      ///< For each input.
  std::vector<std::string> omission_symbols_;  ///< For each output.
  Staging staging_;
  std::vector<std::size_t> all_outputs_;
  std::vector<bool> has_known_shape_;  ///< For each output, whether the inputs' shapes tell it.
  std::array<std::size_t, 8> recent_keys_{};  ///< Hashes of the callers' shapes and addresses.

  GivenShapes shapes_;
  Bindings bindings_;
  std::vector<Extents> output_shapes_;  ///< At their upper bounds; empty until shapes are set.
  bool has_sizes_ = false;  ///< Whether `bindings_` has the last run's data-dependent extents.
  Stream stream_ = nullptr;
  std::optional<PlainRun> interrupted_;  ///< A run that was left going on the GPU.

  // Kept only so that their memory is used again.
  std::vector<NamedBuffer> listed_;
  std::vector<const Tensor*> tensors_;  ///< By the port's position.
  std::vector<Reached> by_address_;
  GivenShapes given_;
  Bindings trial_;
  ReplayKey key_;
};

Execution::Execution(std::shared_ptr<const LoadedEngine> engine)
    : state_(std::make_unique<ExecutionState>(std::move(engine))) {}
Execution::Execution(Execution&&) noexcept = default;
Execution& Execution::operator=(Execution&&) noexcept = default;
Execution::~Execution() = default;

void Execution::set_shapes(const std::map<std::string, Extents, std::less<>>& shapes) {
  state_->set_shapes(shapes);
}
Extents Execution::output_shape(std::string_view name) const { return state_->output_shape(name); }
void Execution::enqueue(const Tensors& buffers, Stream stream) {
  state_->enqueue(state_->listed(buffers), stream);
}
void Execution::synchronize() { state_->synchronize(); }
Tensors Execution::run(const Tensors& inputs, const RunOptions& options) {
  return state_->run(inputs, options);
}

void enqueue(Execution& execution, Buffers buffers, Stream stream) {
  state_of(execution).enqueue(buffers, stream);
}

const Bindings& bindings_of(Execution& execution) { return state_of(execution).bindings(); }

Tensors run_for(Execution& execution, std::span<const std::size_t> outputs, const Tensors& inputs,
                const RunOptions& options) {
  return state_of(execution).run_for(outputs, inputs, options);
}

bool are_on_host(const Tensors& tensors) {
  return std::ranges::none_of(tensors,
                              [](const auto& entry) { return entry.second.device().is_cuda(); });
}

void run_steps(Execution& execution, std::size_t begin, std::size_t end, Stream stream) {
  state_of(execution).run_steps(begin, end, stream);
}

}  // namespace opweld
