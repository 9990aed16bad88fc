// How a Scheduler picks a step's tactics.
#include <algorithm>
#include <limits>
#include <numeric>

#include "bundle/compile.hpp"
#include "core/digest.hpp"
#include "core/dim/tautology.hpp"
#include "core/layout.hpp"
#include "core/text.hpp"
#include "schedule/launch.hpp"
#include "schedule/overflow_scan.hpp"
#include "schedule/scheduler.hpp"

namespace opweld {
namespace {

constexpr double never_timed = std::numeric_limits<double>::infinity();

bool interchangeable(const ResolvedTactic& a, const ResolvedTactic& b) {
  return std::equal(a.operands.begin(), a.operands.end(), b.operands.begin(), same_arrangement);
}

struct Chain {
  std::vector<ResolvedTactic> tactics;
  Condition covered = false;  ///< Within the class of sizes.
};

// The tactic at `best`, then those that take over where the guards before them fail. One that does
// not take the typical shapes was written for others, so it goes before those that lost there.
Chain with_fallbacks(const std::vector<ResolvedTactic>& ranked, std::size_t best,
                     const Bindings& typical, const SizeClass& sizes) {
  std::vector<std::size_t> order(ranked.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_partition(order.begin(), order.end(), [&](std::size_t i) {
    return !ranked[i].last_resort && !ranked[i].guard.evaluate(typical);
  });
  Chain chain{{ranked[best]}, sizes.within(ranked[best].guard)};
  for (const std::size_t i : order) {
    if (chain.covered.always()) break;
    const Condition wider = chain.covered || sizes.within(ranked[i].guard);
    const auto has_its_guard = [&](const ResolvedTactic& earlier) {
      return identical(earlier.guard.indicator(), ranked[i].guard.indicator());
    };
    if (!interchangeable(ranked[best], ranked[i]) ||
        identical(wider.indicator(), chain.covered.indicator()) ||
        std::ranges::any_of(chain.tactics, has_its_guard)) {
      continue;
    }
    chain.tactics.push_back(ranked[i]);
    chain.covered = is_tautology(wider) ? Condition(true) : wider;
  }
  return chain;
}

// The best chain that takes every shape; if there is none, the best.
std::vector<ResolvedTactic> best_chain(const std::vector<ResolvedTactic>& ranked,
                                       const Bindings& typical, const SizeClass& sizes) {
  for (std::size_t i = 0; i < ranked.size(); ++i) {
    Chain chain = with_fallbacks(ranked, i, typical, sizes);
    if (chain.covered.always()) return std::move(chain.tactics);
  }
  return with_fallbacks(ranked, 0, typical, sizes).tactics;
}

std::vector<ResolvedTactic> those_named(const std::vector<ResolvedTactic>& tactics,
                                        const std::vector<std::string>& names) {
  std::vector<ResolvedTactic> named;
  for (const std::string& name : names) {
    std::copy_if(tactics.begin(), tactics.end(), std::back_inserter(named),
                 [&](const ResolvedTactic& tactic) { return tactic.name == name; });
  }
  return named;
}

bool needs_compiler(const Launch& launch, const Bundle& bundle) {
  return !launch.source.empty() && !bundle.contains(bundle_entry(launch.entry, launch.source));
}

// Where there is no compiler, a pack still has the tactics whose kernels it carries.
void keep_runnable(std::vector<ResolvedTactic>& tactics, const Bundle& bundle) {
  const auto is_source = [&](const ResolvedTactic& tactic) {
    return std::ranges::any_of(
        tactic.launches, [&](const Launch& launch) { return needs_compiler(launch, bundle); });
  };
  const auto count = std::ranges::count_if(tactics, is_source);
  if (count > 0 && count < std::ssize(tactics) && !can_compile()) std::erase_if(tactics, is_source);
}

}  // namespace

std::vector<ResolvedTactic> Scheduler::choose(const Task& task, const Step& step) {
  std::vector<ResolvedTactic> tactics = task.definition->tactics(step.request);
  if (!task.only_tactics.empty()) tactics = those_named(tactics, task.only_tactics);
  if (target_.is_cuda()) {
    for (ResolvedTactic& tactic : tactics) add_overflow_scan(tactic, step.request, step.aliases);
  }
  if (precedent_) {
    std::vector<ResolvedTactic> chain = precedent_->chain_for(step, tactics);
    for (ResolvedTactic& tactic : chain) compile(tactic, *task.definition, step);
    if (!chain.empty()) return chain;
  }
  keep_runnable(tactics, task.definition->bundle());
  if (tactics.empty()) {
    fail("it has no tactic for {} that takes {}", target_.identity.at(0).value,
         join(step.request.inputs, ", ",
              [](const Operand& o) { return formatted("{}: {}", o.name, o); }));
  }
  if (tactics[0].body == ResolvedTactic::Body::view) return {tactics[0]};

  const auto competes = [&](const ResolvedTactic& tactic) {
    return !tactic.last_resort && is_plausible(step, tactic) && tactic.guard.evaluate(typical_);
  };
  if (wanted_) {
    const auto others = std::stable_partition(tactics.begin(), tactics.end(), competes);
    return list_kernels(tactics, others - tactics.begin(), task.definition->bundle());
  }
  const bool alone = std::count_if(tactics.begin(), tactics.end(), competes) < 2;
  if (!alone) note_departure(step);
  std::vector<std::tuple<double, bool, std::size_t>> costs;
  for (std::size_t i = 0; i < tactics.size(); ++i) {
    ResolvedTactic& tactic = tactics[i];
    if (competes(tactic) || !tuner_) compile(tactic, *task.definition, step);
    const double cost = !competes(tactic) ? never_timed
                        : tuner_          ? cost_of(task, step, tactic, alone)
                                          : 0;
    costs.emplace_back(cost, tactic.last_resort, i);
  }
  std::sort(costs.begin(), costs.end());
  std::vector<ResolvedTactic> ranked;
  for (const auto& [cost, last_resort, index] : costs) ranked.push_back(std::move(tactics[index]));
  std::vector<ResolvedTactic> chain = best_chain(ranked, typical_, class_);
  for (ResolvedTactic& tactic : chain) compile(tactic, *task.definition, step);
  return chain;
}

// Any of the first `competitors` may win, and then needs its fallbacks. The first stands in for it.
std::vector<ResolvedTactic> Scheduler::list_kernels(const std::vector<ResolvedTactic>& tactics,
                                                    std::size_t competitors,
                                                    const Bundle& bundle) const {
  for (std::size_t i = 0; i == 0 || i < competitors; ++i) {
    for (const ResolvedTactic& tactic : with_fallbacks(tactics, i, typical_, class_).tactics) {
      for (const Launch& launch : tactic.launches) {
        if (needs_compiler(launch, bundle)) wanted_(launch);
      }
    }
  }
  return best_chain(tactics, typical_, class_);
}

// The typical value of a number that comes from the data is a guess, at which a step may make no
// sense, or may need far more memory than it ever will.
bool Scheduler::is_plausible(const Step& step, const ResolvedTactic& tactic) const {
  if (schedule_.numbers.empty() && condition_.always()) return true;
  constexpr double most_elements = 1 << 26;
  const auto has_extents = [&](const Operand& operand) {
    double elements = 1;
    for (const Dim& extent : operand.shape) {
      if (extent.evaluate(typical_) < 0) return false;
      elements *= static_cast<double>(extent.evaluate(typical_));
    }
    return elements <= most_elements || !schedule_.mentions_number(volume(operand.shape));
  };
  return std::ranges::all_of(tactic.operands, has_extents) &&
         std::ranges::all_of(step.constraints,
                             [&](const Constraint& rule) { return rule.holds.evaluate(typical_); });
}

double Scheduler::cost_of(const Task& task, const Step& step, ResolvedTactic& tactic, bool alone) {
  Step trial = step;
  trial.tactics = {tactic};
  const Timing timing =
      tuner_->time(std::move(trial), task.definition, schedule_.images, typical_, alone);
  tactic.choice = timing.choice;
  if (alone) return timing.microseconds;

  double cost = timing.microseconds;
  for (std::size_t i = 0; i < task.inputs.size(); ++i) {
    const Operand& given = step.request.inputs[i];
    if (!given.is_constant && !reads_in_place(given, tactic.operands[i])) {
      cost += copy_cost(given, tactic.operands[i]);
    }
  }
  for (std::size_t i = 0; i < task.outputs.size(); ++i) {
    const Operand& made = tactic.operands[task.inputs.size() + i];
    const Task::Output& output = task.outputs[i];
    const bool is_taken =
        output.destination
            ? same_arrangement(made, output.destination->operand)
            : made.layout == Layout::linear ||
                  std::count(output.layouts.begin(), output.layouts.end(), made.layout) > 0;
    if (!is_taken && !made.has_values) {
      cost += copy_cost(made, dense_operand(made.dtype, made.shape));
    }
  }
  return cost;
}

double Scheduler::copy_cost(const Operand& from, const Operand& to) {
  // No pack carries the kernels that copy.
  if (target_.is_cuda() && !can_compile()) return std::numeric_limits<double>::max() / 1024;
  Task task = copy_task({from, {0}}, to);
  task.outputs = {{Placed{to}}};
  Step step = step_for(task, request_for(task));
  step.tactics = choose(task, step);
  std::erase_if(step.tactics,
                [&](const ResolvedTactic& tactic) { return !tactic.guard.evaluate(typical_); });
  step.tactics.resize(1);
  return tuner_->time(std::move(step), task.definition, schedule_.images, typical_, false)
      .microseconds;
}

void Scheduler::note_departure(const Step& step) {
  if (precedent_ && !step.name.empty() && std::ranges::count(departures_, step.name) == 0)
    departures_.push_back(step.name);
}

Image Scheduler::image_for(const Launch& launch, const Definition& definition, const Step& step) {
  if (launch.binary) return *launch.binary;
  if (!needs_compiler(launch, definition.bundle())) {
    const std::string entry = bundle_entry(launch.entry, launch.source);
    const int driver = tuner_ ? Gpu::driver_version() : std::numeric_limits<int>::max();
    return definition.bundle().find(entry, target_.architecture, driver);
  }
  if (precedent_) {
    if (auto earlier = precedent_->image_for(launch, target_.architecture)) return *earlier;
  }
  note_departure(step);
  return compile_cached(store_, launch.source, launch.entry, target_.architecture);
}

void Scheduler::compile(ResolvedTactic& tactic, const Definition& definition, const Step& step) {
  for (Launch& launch : tactic.launches) {
    if (launch.is_memset() || !launch.image.empty()) continue;
    const std::string entry = bundle_entry(launch.entry, launch.source);
    auto& [digest, kernel, architecture] = compiled_[definition.digest() + entry];
    if (digest.empty()) {
      Image image = image_for(launch, definition, step);
      if (!runs_on(image, target_.architecture)) {
        fail("the kernel {} was compiled for sm_{}, and does not run on sm_{}",
             image.kernels.at(0).symbol, image.architecture, target_.architecture);
      }
      digest = digest_of(image.bytes);
      kernel = image.kernels.at(0);
      architecture = image.architecture;
      const auto is_same = [&](const StoredImage& stored) { return stored.bytes == image.bytes; };
      auto stored = std::ranges::find_if(schedule_.images, is_same);
      if (stored == schedule_.images.end())
        stored = schedule_.images.insert(stored, {digest, std::move(image.bytes)});
      stored->origins.push_back(entry);
    }
    launch.image = digest;
    launch.kernel = kernel;
    launch.source.clear();
    launch.binary.reset();
    // PTX for an earlier architecture runs on sm_90 too, but does not wait there.
    launch.overlaps_previous &= architecture >= 90;
    about("the tactic " + tactic.name, [&] {
      if (launch.cluster > 1 && target_.architecture < 90) fail("clusters need sm_90 or later");
      check_arguments(launch, tactic.operands, step.sizes);
      if (!is_plausible(step, tactic) || !tactic.guard.evaluate(typical_)) return;
      if (evaluate_launch(launch, typical_, target_.shared_bytes).grid[0] > 0) {
        check_numbers(launch, typical_);
      }
    });
  }
}

}  // namespace opweld
