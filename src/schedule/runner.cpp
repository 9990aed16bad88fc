#include "schedule/runner.hpp"

#include <algorithm>
#include <cstring>

#include "core/convert.hpp"
#include "core/dim/dim_node.hpp"
#include "core/files/file.hpp"
#include "core/integer.hpp"
#include "core/interruption.hpp"
#include "core/layout.hpp"
#include "device/cpu.hpp"
#include "operator/overflow.hpp"
#include "operator/pack_tensor_map.hpp"
#include "schedule/launch.hpp"
#include "schedule/overflow_scan.hpp"

namespace opweld {
namespace {

// As in types.cuh.
struct Fault {
  std::int64_t raised;
  std::int64_t value;
};

struct Place {
  std::span<void* const> regions;
  const Bindings& bindings;
  Stream stream;
  std::int64_t version;        ///< Of the bindings, but for addresses.
  std::int64_t exact_version;  ///< Guards and launches may depend on an address's alignment too.
};

std::string message_in(const Step& step, std::string_view message) {
  if (message == overflow_refusal) {
    const auto quoted = [](const std::string& glob) { return formatted("'{}'", glob); };
    return formatted(
        "{}: {}; to keep the layer in fp32, give EngineOptions::keep the glob {}, or set "
        "EngineOptions::precision to auto",
        step, message, join(step.narrowed_layers, " and ", quoted));
  }
  return formatted("{}: {}{}", step, message,
                   step.sources.empty() ? "" : formatted(" ({})", step.sources));
}

// A kernel, and room for its arguments.
struct LoadedLaunch {
  void* kernel = nullptr;
  std::vector<std::int64_t> words;
  std::vector<void*> slots;
  LaunchShape shape;
  std::int64_t exact_version = -1;  ///< Of the bindings that the shape and the numbers are for.

  LoadedLaunch(const Launch& launch, const Code& code) {
    if (launch.is_memset()) return;
    const std::int64_t room = code.max_shared_bytes - launch.kernel.shared_bytes;
    kernel = code.gpu->kernel(code.modules.at(launch.image), launch.kernel.symbol,
                              static_cast<int>(std::min(launch.shared_bytes.max(), room)));
    const auto words_in = [](const Parameter& parameter) { return ceil_divide(parameter.size, 8); };
    for (const Parameter& parameter : launch.kernel.parameters) {
      words.resize(words.size() + words_in(parameter));
    }
    std::int64_t* next = words.data();
    for (const Parameter& parameter : launch.kernel.parameters) {
      slots.push_back(std::exchange(next, next + words_in(parameter)));
    }
  }
};

struct LoadedTactic {
  std::deque<LoadedLaunch> launches;
  std::unique_ptr<Body> body;
  std::vector<View> views;
  std::vector<Extents> values;  ///< What the views of shape inputs point to.
  std::vector<std::int64_t> numbers;
  bool prepared = false;
  bool has_work = false;
  std::int64_t version = -1;  ///< Of the bindings that all this is for.
};

}  // namespace

void Code::load(const StoredImage& image) {
  if (!modules.contains(image.digest)) modules[image.digest] = gpu->load(image.bytes);
}

Code load_code(const Schedule& schedule, Device device, const Target& target,
               std::vector<DefinitionPointer> operators) {
  Code code{gpu_of(device), target.shared_bytes, {}, std::move(operators)};
  for (const StoredImage& image : schedule.images) code.load(image);
  return code;
}

View view_of(const Operand& operand, const Bindings& bindings, void* data) {
  return {data,
          operand.dtype,
          evaluate(operand.shape, bindings),
          evaluate(operand.strides, bindings),
          operand.layout,
          static_cast<float>(operand.scale)};
}

class Runner::StepRunner {
 public:
  StepRunner(const Step& step, const Code& code, Fault* fault)
      : step_(step), code_(code), fault_(fault), pointers_(step.locations.size()) {
    for (const ResolvedTactic& tactic : step.tactics) {
      LoadedTactic& loaded = tactics_.emplace_back();
      for (const Launch& launch : tactic.launches) loaded.launches.emplace_back(launch, code);
      if (tactic.body != ResolvedTactic::Body::callback) continue;
      loaded.body = find_operator(code.operators, step.op)->open(step.request, tactic.name);
      loaded.views.resize(pointers_.size());
      loaded.values.resize(pointers_.size());
      loaded.numbers.resize(tactic.numbers.size());
    }
  }
  StepRunner(StepRunner&&) = default;
  StepRunner(const StepRunner&) = delete;

  void run(const Place& place) {
    if (chosen_for_ != place.exact_version) choose(place);
    const ResolvedTactic& tactic = step_.tactics[chosen_];
    LoadedTactic& loaded = tactics_[chosen_];
    locate(tactic, place);
    if (loaded.body) call(tactic, loaded, place);
    for (std::size_t i = 0; i < tactic.launches.size(); ++i) {
      launch(tactic.launches[i], loaded.launches[i], place);
    }
    if (tactic.can_fault()) faulting_ = &tactic;
  }

  // The message of a fault that was raised, which is then cleared.
  std::string take_fault() {
    const std::int64_t raised = faulting_ != nullptr ? std::exchange(fault_->raised, 0) : 0;
    if (raised == 0) return "";
    return fault_message(raised == 1 ? faulting_->fault : faulting_->later_faults.at(raised - 2),
                         fault_->value);
  }

 private:
  void choose(const Place& place) {
    const ResolvedTactic* found = step_.tactic_at(place.bindings);
    if (found == nullptr) {
      fail("no tactic takes these shapes and addresses: {}",
           join(step_.tactics, "; ",
                [](const auto& t) { return formatted("{} needs {}", t.name, t.guard); }));
    }
    chosen_ = found - step_.tactics.data();
    chosen_for_ = place.exact_version;
  }

  void locate(const ResolvedTactic& tactic, const Place& place) {
    for (std::size_t i = 0; i < pointers_.size(); ++i) {
      const Location& location = step_.locations[i];
      auto* base =
          location.region < 0 ? nullptr : static_cast<std::byte*>(place.regions[location.region]);
      pointers_[i] = base == nullptr ? nullptr : base + location.offset.evaluate(place.bindings);
    }
    // An in-place body always finds its input in its output.
    for (std::size_t i = 0; i < step_.aliases.size(); ++i) {
      if (step_.aliases[i] < 0) continue;
      const std::size_t output = pointers_.size() - step_.aliases.size() + i;
      void* input = std::exchange(pointers_[step_.aliases[i]], pointers_[output]);
      if (input == pointers_[output]) continue;
      const std::int64_t bytes = stored_bytes(tactic.operands[output]).evaluate(place.bindings);
      copy_bytes(code_.gpu.get(), pointers_[output], input, bytes, place.stream);
    }
  }

  void* workspace(const Place& place) const {
    return step_.workspace < 0 ? nullptr : place.regions[step_.workspace];
  }

  void describe(const ResolvedTactic& tactic, LoadedTactic& loaded, const Place& place) const {
    loaded.version = -1;
    loaded.has_work = false;
    for (std::size_t i = 0; i < pointers_.size(); ++i) {
      const Operand& operand = tactic.operands[i];
      View view = view_of(operand, place.bindings, pointers_[i]);
      if (operand.has_values) {
        const Extents values = evaluate(operand.values, place.bindings);
        loaded.prepared &= values == loaded.values[i];
        loaded.values[i] = values;
        view.data = &loaded.values[i][0];
      }
      loaded.prepared &=
          view.shape == loaded.views[i].shape && view.strides == loaded.views[i].strides;
      loaded.views[i] = view;
      loaded.has_work |= i + step_.aliases.size() >= pointers_.size() && view.size() > 0;
    }
    for (std::size_t i = 0; i < loaded.numbers.size() && loaded.has_work; ++i) {
      loaded.numbers[i] = tactic.numbers[i].evaluate(place.bindings);
    }
    loaded.version = place.version;
  }

  void call(const ResolvedTactic& tactic, LoadedTactic& loaded, const Place& place) {
    if (loaded.version != place.version) describe(tactic, loaded, place);
    if (!loaded.has_work) return;
    for (std::size_t i = 0; i < pointers_.size(); ++i) {
      if (!tactic.operands[i].has_values) loaded.views[i].data = pointers_[i];
    }
    const Frame frame{loaded.views, workspace(place), place.stream, run_in_parallel,
                      loaded.numbers.data()};
    if (!loaded.prepared) loaded.body->prepare(frame, tactic.choice);
    loaded.prepared = true;
    loaded.body->run(frame);
    if (!code_.gpu && step_.request.refuses_overflow && !tactic.checks_overflow)
      scan_for_overflow(step_, loaded.views);
  }

  void* pointer(const ArgumentData& argument, const Place& place) const {
    if (argument.kind == ArgumentData::Kind::tensor) return pointers_.at(argument.position);
    if (argument.kind == ArgumentData::Kind::fault) return fault_;
    if (argument.kind == ArgumentData::Kind::workspace) {
      auto* start = static_cast<std::byte*>(workspace(place));
      return start == nullptr ? nullptr : start + argument.numbers.at(0).evaluate(place.bindings);
    }
    for (const PlacedSize& placed : step_.sizes) {
      if (symbol_name(placed.size.symbol) == argument.text) return place.regions[placed.region];
    }
    return nullptr;
  }

  void launch(const Launch& launch, LoadedLaunch& loaded, const Place& place) const {
    const std::vector<ArgumentData>& arguments = launch.arguments;
    if (launch.is_memset()) {
      const auto number = [&](int i) {
        return arguments.at(i).numbers.at(0).evaluate(place.bindings);
      };
      if (number(1) < 0) fail("it sets {} bytes", number(1));
      return code_.gpu->fill(pointer(arguments[0], place), number(2), number(1), place.stream);
    }
    const bool has_numbers = std::exchange(loaded.exact_version, -1) == place.exact_version;
    if (!has_numbers)
      loaded.shape = evaluate_launch(launch, place.bindings, code_.max_shared_bytes);
    if (loaded.shape.grid[0] == 0) return;
    const Locate locate = [&](const ArgumentData& argument) { return pointer(argument, place); };
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (has_numbers && arguments[i].kind <= ArgumentData::Kind::integers) continue;
      try {
        if (arguments[i].kind == ArgumentData::Kind::tensor_map) {
          pack_tensor_map(arguments[i], place.bindings, *code_.gpu,
                          pointers_.at(arguments[i].position), loaded.slots[i]);
        } else {
          pack_argument(arguments[i], launch.kernel.parameters[i], place.bindings, locate,
                        loaded.slots[i]);
        }
      } catch (const Error& error) {
        fail("argument {} of {}: {}", i + 1, launch.entry, error.what());
      }
    }
    loaded.exact_version = place.exact_version;
    code_.gpu->launch(loaded.kernel, loaded.shape, loaded.slots.data(), place.stream);
  }

  const Step& step_;
  const Code& code_;
  Fault* fault_;
  const ResolvedTactic* faulting_ = nullptr;
  std::vector<void*> pointers_;
  std::deque<LoadedTactic> tactics_;
  std::size_t chosen_ = 0;
  std::int64_t chosen_for_ = -1;  ///< An exact version.
};

Runner::Runner(const Schedule& schedule, const Code& code, Reserve reserve, const Buffer& spare)
    : schedule_(schedule),
      code_(code),
      reserve_(std::move(reserve)),
      prepared_for_(schedule.steps.size(), -1) {
  const Gpu::Scope scope(code.gpu.get());
  const auto has_fault = [](const Step& step) {
    return std::ranges::any_of(step.tactics, &ResolvedTactic::can_fault);
  };
  const std::int64_t count = std::count_if(schedule.steps.begin(), schedule.steps.end(), has_fault);
  if (count > 0 && code.gpu) {
    const std::int64_t bytes = count * std::int64_t{sizeof(Fault)};
    faults_ = bytes <= spare.bytes ? part_of(spare, 0, bytes) : code.gpu->allocate_mapped(bytes);
    std::memset(faults_.data, 0, faults_.bytes);
  }
  auto* next = static_cast<Fault*>(faults_.data);
  steps_.reserve(schedule.steps.size());
  for (const Step& step : schedule.steps) {
    Fault* fault = next != nullptr && has_fault(step) ? next++ : nullptr;
    about(step, [&] { steps_.emplace_back(step, code, fault); });
    assigned_.reserve(step.assignments.size());
  }
}

Runner::~Runner() = default;

void Runner::run(std::span<void* const> regions, Bindings& bindings, Stream stream,
                 std::size_t begin, std::size_t end) {
  const Gpu::Scope scope(code_.gpu.get());
  notice_changes(bindings);
  for (std::size_t i = begin; i < std::min(end, steps_.size()); ++i) {
    const Step& step = schedule_.steps[i];
    if (!code_.gpu || step.jump >= 0) check_interruption();
    try {
      if (!step.runs.evaluate(bindings)) continue;
      for (const PlacedSize& size : step.awaited) read_size(size, regions, bindings, stream);
      if (!step.awaited.empty()) notice_changes(bindings);
      if (prepared_for_[i] != version_) prepare(step, bindings, stream);
      prepared_for_[i] = version_;
      steps_[i].run({regions, bindings, stream, version_, exact_version_});
      assign(step, bindings);
    } catch (const Error& error) {
      // An earlier fault may have left the number that this step refuses.
      const std::string fault = abandon(stream);
      throw Error(fault.empty() ? message_in(step, error.what()) : fault);
    }
    if (step.jump >= 0) i = step.jump - 1;
  }
}

void Runner::notice_changes(const Bindings& bindings) {
  if (seen_.size() != bindings.values().size()) {
    seen_.resize(bindings.values().size());
    ++version_;
    ++exact_version_;
  }
  for (std::size_t i = 0; i < seen_.size(); ++i) {
    const auto& [name, value] = bindings.values()[i];
    if (std::exchange(seen_[i], value) == value) continue;
    ++exact_version_;
    if (!is_address_symbol(name)) ++version_;
  }
}

void Runner::prepare(const Step& step, const Bindings& bindings, Stream stream) const {
  for (const Constraint& constraint : step.constraints) {
    if (!constraint.holds.evaluate(bindings)) throw Error(constraint.violation(&bindings));
  }
  for (const Reservation& each : step.reservations) {
    const std::int64_t offset = each.offset.evaluate(bindings);
    reserve_(each.region, offset, checked_add(offset, each.bytes.evaluate(bindings)), stream);
  }
}

void Runner::assign(const Step& step, Bindings& bindings) {
  assigned_.clear();
  for (const Assignment& each : step.assignments)
    assigned_.push_back(each.value.evaluate(bindings));
  for (std::size_t i = 0; i < assigned_.size(); ++i)
    bindings.set(symbol_name(step.assignments[i].symbol), assigned_[i]);
  if (!assigned_.empty()) notice_changes(bindings);
}

// Leaves nothing in flight and no fault raised, so that the next run starts clean. Returns the
// fault.
std::string Runner::abandon(Stream stream) try {
  if (!code_.gpu || code_.gpu->is_capturing(stream)) return "";
  code_.gpu->synchronize(stream);
  return take_fault();
} catch (const Error&) {
  // The error that stopped the run is the one to report.
  return "";
}

std::string Runner::take_fault() {
  const std::span faults(static_cast<const Fault*>(faults_.data), faults_.bytes / sizeof(Fault));
  if (std::ranges::none_of(faults, &Fault::raised)) return "";
  std::string earliest;
  for (std::size_t i = steps_.size(); i-- > 0;) {
    if (const std::string message = steps_[i].take_fault(); !message.empty()) {
      earliest = message_in(schedule_.steps[i], message);
    }
  }
  return earliest;
}

void Runner::finish(std::span<void* const> regions, Bindings& bindings, Stream stream) {
  if (code_.gpu) code_.gpu->synchronize_interruptibly(stream);
  if (const std::string fault = take_fault(); !fault.empty()) throw Error(fault);
  for (const PlacedSize& size : schedule_.sizes) read_size(size, regions, bindings, stream);
}

void Runner::read_size(const PlacedSize& placed, std::span<void* const> regions, Bindings& bindings,
                       Stream stream) const {
  void* source = static_cast<std::byte*>(regions[placed.region]) + placed.offset.evaluate(bindings);
  std::int64_t staged = 0;
  if (code_.gpu) {
    code_.gpu->copy(&staged, std::exchange(source, &staged), size_of(placed.dtype), stream);
    code_.gpu->synchronize(stream);
  }
  std::int64_t value = 0;
  convert_run({&value, i64}, {source, placed.dtype}, 1);
  const std::int64_t upper = placed.size.upper.evaluate(bindings);
  const std::int64_t least = placed.size.symbol.min();
  if (value < least || value > upper) {
    fail("the size {} was written as {}, outside {}..{}", placed.size.symbol, value, least, upper);
  }
  bindings.set(symbol_name(placed.size.symbol), value);
}

}  // namespace opweld
