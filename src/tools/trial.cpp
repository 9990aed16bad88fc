#include "tools/trial.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "core/convert.hpp"
#include "core/files/file.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"
#include "opweld/device.hpp"

namespace opweld {
namespace {

constexpr std::int64_t guard_bytes = 4096;
// Setting this much memory takes any GPU over 10 microseconds.
constexpr std::int64_t delay_bytes = std::int64_t{64} << 20;

// How many such memsets keep the GPU busy while the host enqueues the tactic, which is slow from
// Python.
std::int64_t delay_rounds(const std::function<void()>& enqueue) {
  const auto start = std::chrono::steady_clock::now();
  enqueue();
  const auto taken = std::chrono::steady_clock::now() - start;
  return std::clamp<std::int64_t>(taken / std::chrono::microseconds(2), 32, 1000);
}

}  // namespace

// Each region, with guard bytes on both sides.
struct Trial::Memory {
  Bindings bindings;
  std::vector<Tensor> blocks;
  std::vector<std::int64_t> starts;
  std::vector<void*> regions;
  std::map<std::size_t, std::string> inputs;  ///< Their blocks, as they must stay.

  std::int64_t size(std::size_t region) const {
    return blocks[region].shape()[0] - starts[region] - guard_bytes;
  }
};

Trial::Trial(const DefinitionPointer& definition, const Request& request, const std::string& tactic,
             Device device, const Bindings& typical, const Store& store)
    : device_(device), ports_(request.inputs), inputs_(request.inputs.size()) {
  const Target target = target_of(device);
  Scheduler scheduler(target, device, store, typical);
  Task task{.definition = definition,
            .attributes = by_name(request.attributes),
            .only_tactics = {tactic}};
  for (const Operand& input : request.inputs) {
    task.inputs.push_back(scheduler.place(input, Region::Kind::external));
  }
  const ResolvedSignature signature = definition->signature(request);
  for (const Operand& output : signature.outputs) {
    ports_.push_back(output);
    task.outputs.push_back(
        {scheduler.place(dense_operand(output.dtype, output.shape), Region::Kind::external)});
  }
  scheduler.add(std::move(task));
  schedule_ = scheduler.finish();
  code_ = load_code(schedule_, device, target, scheduler.callback_operators());
  if (code_.gpu) stream_ = code_.gpu->new_stream();
}

Bindings Trial::with_addresses(const Setup& setup) const {
  Bindings bindings = setup.bindings;
  for (std::size_t i = 0; i < ports_.size(); ++i) {
    bindings.set(address_symbol(static_cast<int>(i)),
                 setup.misaligned ? size_of(ports_[i].dtype) : 0);
  }
  return bindings;
}

bool Trial::applies(const Setup& setup) const {
  const Bindings bindings = with_addresses(setup);
  return std::all_of(
             schedule_.constraints.begin(), schedule_.constraints.end(),
             [&](const Constraint& constraint) { return constraint.holds.evaluate(bindings); }) &&
         std::all_of(schedule_.steps.begin(), schedule_.steps.end(), [&](const Step& step) {
           return !step.awaited.empty() || step.tactics.back().guard.evaluate(bindings);
         });
}

bool Trial::is_capturable() const {
  return code_.gpu && std::all_of(schedule_.steps.begin(), schedule_.steps.end(),
                                  [](const Step& step) { return step.capture_obstacle().empty(); });
}

Trial::Memory Trial::allocate_memory(const Setup& setup) const {
  Memory memory{with_addresses(setup)};
  for (std::size_t i = 0; i < schedule_.regions.size(); ++i) {
    const std::int64_t start =
        guard_bytes + (setup.misaligned && i < ports_.size() ? size_of(ports_[i].dtype) : 0);
    const std::int64_t bytes = schedule_.regions[i].bytes.evaluate(memory.bindings);
    const Tensor host = Tensor::empty(u8, {start + bytes + guard_bytes});
    std::memset(host.data(), setup.poison_of(i), host.buffer().bytes);
    if (i < inputs_ && setup.inputs[i].view().size() > 0) {
      copy_elements(view_of(ports_[i], memory.bindings, host.view().as<std::uint8_t>() + start),
                    setup.inputs[i].view());
      memory.inputs[i] = text_of(host.buffer());
    }
    memory.blocks.push_back(code_.gpu ? copy_to(host, device_, stream_.get()) : host);
    memory.starts.push_back(start);
    memory.regions.push_back(memory.blocks.back().view().as<std::uint8_t>() + start);
  }
  return memory;
}

void Trial::poison(const Memory& memory, const Setup& setup) const {
  for (std::size_t i = inputs_; i < memory.regions.size(); ++i) {
    code_.gpu->fill(memory.regions[i], setup.poison_of(i), memory.size(i), stream_.get());
  }
}

std::string Trial::region_name(std::size_t region) const {
  if (region < ports_.size()) return ports_[region].name;
  for (const Step& step : schedule_.steps) {
    if (std::cmp_equal(step.workspace, region)) return "the workspace";
    for (std::size_t i = 0;
         i < step.locations.size() && !step.op.name.starts_with("opweld::reformat"); ++i) {
      if (std::cmp_equal(step.locations[i].region, region)) return step.tactics[0].operands[i].name;
    }
  }
  return "a temporary";
}

void Trial::check_bounds(const Memory& memory, const Setup& setup) const {
  for (std::size_t i = 0; i < memory.blocks.size(); ++i) {
    const Tensor block = copy_to(memory.blocks[i], Device::cpu(), stream_.get());
    const std::string_view bytes = text_of(block.buffer());
    const auto poison = static_cast<char>(setup.poison_of(i));
    const std::size_t before = bytes.substr(0, memory.starts[i]).find_first_not_of(poison);
    const std::size_t after = bytes.substr(bytes.size() - guard_bytes).find_last_not_of(poison);
    if (before != std::string_view::npos) {
      fail("underrun: it wrote {} bytes before the start of {}", memory.starts[i] - before,
           region_name(i));
    }
    if (after != std::string_view::npos) {
      fail("overrun: it wrote {} bytes past the end of {}", after + 1, region_name(i));
    }
    if (memory.inputs.contains(i) && bytes != memory.inputs.at(i)) {
      fail("it changed the input {}", region_name(i));
    }
  }
}

std::vector<Tensor> Trial::run(const Setup& setup) {
  Memory memory = allocate_memory(setup);
  Runner runner(schedule_, code_);
  const auto enqueue = [&] { runner.run(memory.regions, memory.bindings, stream_.get()); };
  enqueue();
  if (setup.mode != Mode::plain) {
    // That run has prepared everything, so the next one is enqueued at once.
    const Gpu& gpu = *code_.gpu;
    const Handle graph =
        setup.mode == Mode::captured ? gpu.capture(stream_.get(), enqueue) : nullptr;
    const std::int64_t rounds = graph ? 0 : delay_rounds(enqueue);
    const Buffer delay = gpu.allocate(graph ? 0 : delay_bytes);
    gpu.synchronize(nullptr);
    for (std::int64_t round = 0; round < rounds; ++round) {
      gpu.fill(delay.data, 0, delay.bytes, stream_.get());
    }
    poison(memory, setup);
    if (graph) {
      gpu.replay(graph, stream_.get());
    } else {
      enqueue();
    }
    gpu.synchronize(stream_.get());
  }
  if (code_.gpu) code_.gpu->synchronize(nullptr);
  runner.finish(memory.regions, memory.bindings, stream_.get());
  check_bounds(memory, setup);

  std::vector<Tensor> outputs;
  for (std::size_t i = inputs_; i < ports_.size(); ++i) {
    const Tensor output(part_of(memory.blocks[i].buffer(), memory.starts[i], memory.size(i)),
                        ports_[i].dtype, evaluate(ports_[i].shape, memory.bindings));
    outputs.push_back(code_.gpu ? copy_to(output, Device::cpu(), stream_.get()) : output);
  }
  return outputs;
}

void Trial::check_reads(Setup setup) {
  const auto result_bytes = [&] {
    std::string bytes;
    for (const Tensor& output : run(setup)) {
      bytes += text_of(output.buffer()).substr(0, dense_bytes(output.dtype(), output.shape()));
    }
    return bytes;
  };
  const std::string usual = result_bytes();
  // If the result differs between two identical runs, a later difference would prove nothing.
  if (result_bytes() != usual) return;
  for (std::size_t i = 0; i < schedule_.regions.size(); ++i) {
    const bool is_output = i >= inputs_ && i < ports_.size();
    setup.zeroed = static_cast<int>(i);
    if (is_output || result_bytes() == usual) continue;
    if (i < inputs_) fail("it reads outside {}", region_name(i));
    if (std::ranges::count(schedule_.steps, setup.zeroed, &Step::workspace) > 0) {
      fail("it reads a part of the workspace that it has not written");
    }
  }
}

double Trial::time(const Setup& setup) {
  Memory memory = allocate_memory(setup);
  Runner runner(schedule_, code_);
  return measure(code_.gpu.get(), stream_.get(), is_capturable(),
                 [&] { runner.run(memory.regions, memory.bindings, stream_.get()); });
}

}  // namespace opweld
