#include "schedule/tuner.hpp"

#include <algorithm>
#include <chrono>
#include <random>

#include "core/convert.hpp"
#include "core/digest.hpp"
#include "core/dim/dim_node.hpp"
#include "core/integer.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "device/cpu.hpp"
#include "opweld/device.hpp"

namespace opweld {
namespace {

constexpr int trials = 4;
// For the trials of one tactic. A long run is steady by itself.
constexpr double most_microseconds = 15'000;
// Over any real time, yet small enough that the cost of a copy still adds to it.
constexpr double untimed_microseconds = 1e12;

// Bytes before and from an operand's first element.
Reach byte_reach(const Operand& operand, const Bindings& bindings) {
  const View view = view_of(operand, bindings, nullptr);
  const Reach reach =
      operand.layout == Layout::linear
          ? reach_of(view.shape, view.strides)
          : Reach{0, stored_volume(operand.shape, operand.layout).evaluate(bindings)};
  return {round_up(-reach.begin * size_of(view.dtype), buffer_alignment),
          round_up(reach.end * size_of(view.dtype) + buffer_alignment, buffer_alignment)};
}

}  // namespace

double time_once(const Gpu* gpu, Stream stream, const std::function<void()>& run) {
  if (gpu != nullptr) return gpu->time(stream, run);
  const auto start = std::chrono::steady_clock::now();
  run();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

double measure(const Gpu* gpu, Stream stream, bool capturable, const std::function<void()>& run) {
  run();
  const double estimate = time_once(gpu, stream, run);
  // Enough calls in a trial to hide the timer's resolution and a graph's own launch.
  const int calls = static_cast<int>(std::clamp(300 / std::max(estimate, 1.0), 1.0, 20.0));
  std::function<void()> trial = [&] {
    for (int i = 0; i < calls; ++i) run();
  };
  if (gpu != nullptr && capturable) {
    trial = [gpu, stream, graph = gpu->capture(stream, trial)] { gpu->replay(graph, stream); };
  }
  double best = estimate;
  for (int i = 1; i <= trials && i * estimate < most_microseconds; ++i) {
    best = std::min(best, time_once(gpu, stream, trial) / calls);
  }
  return best;
}

Tuner::Tuner(Device device, Target target, const Store& store)
    : device_(device),
      target_(std::move(target)),
      store_(store),
      code_{gpu_of(device), target_.shared_bytes},
      stream_(code_.gpu ? code_.gpu->new_stream() : nullptr) {}

Timing Tuner::time(Step step, const DefinitionPointer& definition,
                   const std::vector<StoredImage>& images, const Bindings& typical,
                   bool only_to_choose) {
  const ResolvedTactic& tactic = step.tactics.at(0);
  if (only_to_choose && !step.has_callback()) return {};
  const std::string key = key_of(step, *definition, typical);
  if (known_.contains(key)) return known_[key];

  const Gpu::Scope scope(code_.gpu.get());
  std::vector<std::string> candidates;
  if (step.has_callback()) {
    std::vector<View> views;
    for (const Operand& operand : tactic.operands) {
      views.push_back(view_of(operand, typical, nullptr));
    }
    candidates = definition->open(step.request, tactic.name)
                     ->candidates({views, nullptr, stream_.get(), run_in_parallel});
  }
  if (candidates.empty()) candidates.emplace_back();
  if (only_to_choose && candidates.size() == 1) return {0, candidates[0]};

  const bool is_stored = !definition->digest().empty();
  if (const auto entry = is_stored ? store_.find(Store::Kind::timings, key) : std::nullopt) {
    const auto stored = wire::decode<Timing>(text_of(*entry));
    if (std::count(candidates.begin(), candidates.end(), stored.choice) > 0) {
      return known_[key] = stored;
    }
  }
  if (!may_run_) return {untimed_microseconds, candidates[0]};
  code_.operators = {definition};
  for (const StoredImage& image : images) {
    const auto is_used = [&](const Launch& launch) { return launch.image == image.digest; };
    if (std::any_of(tactic.launches.begin(), tactic.launches.end(), is_used)) code_.load(image);
  }
  const Timing best = time_candidates(std::move(step), std::move(candidates), typical);
  if (is_stored && std::isfinite(best.microseconds)) {
    store_.put(Store::Kind::timings, key, [&](const Sink& sink) { sink(wire::encode(best)); });
  }
  return known_[key] = best;
}

// Everything that the time depends on, and nothing that only tells one layer from another.
std::string Tuner::key_of(Step step, const Definition& definition, const Bindings& typical) const {
  Hasher key;
  key.add(wire::encode(target_)).add(code_.gpu ? Gpu::driver_version() : thread_count());
  key.add(definition.digest()).add(wire::encode(step.op));
  key.add(wire::encode(wire::List<NamedAttribute>{std::move(step.request.attributes)}));
  if (step.request.epilogue) key.add(wire::encode(*step.request.epilogue));
  const ResolvedTactic& tactic = step.tactics[0];
  key.add(tactic.name);
  for (const Launch& launch : tactic.launches) key.add(launch.image).add(launch.entry);
  for (const Operand& operand : tactic.operands) {
    const View view = view_of(operand, typical, nullptr);
    key.add(formatted("{} {} {} {} {} {}", operand.present, view, view.strides, view.layout,
                      evaluate(operand.values, typical),
                      operand.address.evaluate(typical) % buffer_alignment));
  }
  return key.digest();
}

Timing Tuner::time_candidates(Step step, std::vector<std::string> candidates, Bindings bindings) {
  std::vector<Buffer> owners;
  const std::vector<void*> regions = place(step, bindings, owners);
  Schedule schedule{.steps = {std::move(step)}};
  const bool capturable = schedule.steps[0].capture_obstacle().empty();
  if (code_.gpu && faults_.data == nullptr) faults_ = code_.gpu->allocate_mapped(buffer_alignment);
  std::optional<Timing> best;
  std::string refusal;
  for (std::string& candidate : candidates) {
    try {
      schedule.steps[0].tactics[0].choice = candidate;
      Runner runner(schedule, code_, {}, faults_);
      const double time = measure(code_.gpu.get(), stream_.get(), capturable,
                                  [&] { runner.run(regions, bindings, stream_.get()); });
      if (!best || time < best->microseconds) best = {time, std::move(candidate)};
    } catch (const Error& error) {
      // This throws if it is the device that has failed, and not the candidate.
      if (code_.gpu) code_.gpu->synchronize(stream_.get());
      refusal = error.what();
    }
  }
  if (best) return *best;
  // A body may refuse made-up data and still be right for real data.
  warn(formatted("the tactic {} could not be timed: {}", schedule.steps[0].tactics[0].name,
                 refusal));
  return {HUGE_VAL};
}

// Gives the step regions of its own: inputs in shared noise, the rest in new memory.
std::vector<void*> Tuner::place(Step& step, const Bindings& bindings, std::vector<Buffer>& owners) {
  std::vector<void*> regions;
  const auto add = [&](void* memory) {
    regions.push_back(memory);
    return static_cast<int>(regions.size()) - 1;
  };
  const auto fresh = [&](const Tensor& tensor) {
    return owners.emplace_back(tensor.buffer()).data;
  };
  const std::vector<Operand>& operands = step.tactics[0].operands;
  const std::size_t inputs = operands.size() - step.aliases.size();
  std::map<DType, std::int64_t> used;
  step.locations.assign(operands.size(), {});
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i].present || operands[i].has_values) continue;
    const Reach reach = byte_reach(operands[i], bindings);
    const std::int64_t start =
        reach.begin + operands[i].address.evaluate(bindings) % buffer_alignment;
    if (i < inputs) {
      step.locations[i] = {add(nullptr), used[operands[i].dtype] + start};
      used[operands[i].dtype] += reach.begin + reach.end;
    } else {
      step.locations[i] = {add(fresh(allocate(u8, {reach.begin + reach.end}, device_))), start};
      if (step.aliases[i - inputs] >= 0) {
        step.locations[step.aliases[i - inputs]] = step.locations[i];
      }
    }
  }
  for (std::size_t i = 0; i < inputs; ++i) {
    const int region = step.locations[i].region;
    if (region < 0 || regions[region] != nullptr) continue;
    regions[region] = noise(operands[i].dtype, used[operands[i].dtype]);
  }
  step.workspace =
      add(fresh(allocate(u8, {step.tactics[0].workspace.evaluate(bindings)}, device_)));
  for (PlacedSize& placed : step.sizes) {
    const Tensor value = Tensor::of<std::int64_t>({}, {placed.size.symbol.evaluate(bindings)});
    placed.region = add(fresh(copy_to(value.converted(placed.dtype), device_, stream_.get())));
  }
  step.awaited.clear();
  step.runs = true;
  // The noise may overflow, which on the CPU would end the run.
  step.request.refuses_overflow &= device_.is_cuda();
  return regions;
}

// Floats in -1..1. Integers are 0 or 1, which most operators take as an index, a mask or a count.
void* Tuner::noise(DType dtype, std::int64_t bytes) {
  Buffer& buffer = noise_[dtype];
  if (buffer.bytes >= bytes) return buffer.data;
  constexpr std::int64_t period = 1 << 16;
  const Tensor block = Tensor::empty(dtype, {period});
  std::minstd_rand random(1);
  for (std::int64_t i = 0; i < period; ++i) {
    const double value = std::uniform_real_distribution(-1.0, 1.0)(random);
    block.view().set(i, is_float(dtype) ? value : value > -0.9 ? 1 : 0);
  }
  const Tensor repeated(block.buffer(), dtype, {ceil_divide(bytes, block.buffer().bytes), period},
                        {0, 1});
  buffer = copy_to(repeated, device_, stream_.get()).buffer();
  return buffer.data;
}

}  // namespace opweld
