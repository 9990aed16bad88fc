#include "schedule/precedent.hpp"

#include <algorithm>

#include "bundle/bundle.hpp"
#include "core/dim/tautology.hpp"
#include "core/wire.hpp"

namespace opweld {
namespace {

bool is_alike(const Operand& a, const Operand& b) {
  return a.present == b.present && a.dtype == b.dtype && identical(a.shape, b.shape) &&
         same_arrangement(a, b);
}

// All that a callback's choice may depend on, besides its operands.
std::string settings_in(const Request& request) {
  return wire::encode(Request{.attributes = request.attributes, .epilogue = request.epilogue});
}

std::vector<ResolvedTactic> chain_of(const Step& earlier, const Step& step,
                                     const std::vector<ResolvedTactic>& offered,
                                     const SizeClass& sizes) {
  if (earlier.op != step.op) return {};
  std::vector<ResolvedTactic> chain;
  for (const ResolvedTactic& ran : earlier.tactics) {
    const auto same = std::ranges::find_if(offered, [&](const ResolvedTactic& tactic) {
      return tactic.name == ran.name && std::ranges::equal(tactic.operands, ran.operands, is_alike);
    });
    if (same == offered.end()) return {};
    if (!ran.choice.empty() && settings_in(earlier.request) != settings_in(step.request)) return {};
    chain.emplace_back(*same).choice = ran.choice;
  }
  // Every shape that one of the offered tactics takes must still have a tactic.
  Condition covered = false;
  for (const ResolvedTactic& tactic : chain) covered = covered || sizes.within(tactic.guard);
  if (!is_tautology(covered) && earlier.name != step.name) return {};
  return chain;
}

}  // namespace

Precedent::Precedent(const Schedule& earlier, std::span<const Step> steps, SizeClass sizes)
    : earlier_(earlier), steps_(steps), sizes_(std::move(sizes)) {
  for (const Step& step : steps) by_name_.emplace(step.name, &step);
}

std::vector<ResolvedTactic> Precedent::chain_for(const Step& step,
                                                 const std::vector<ResolvedTactic>& offered) const {
  for (auto [entry, end] = by_name_.equal_range(step.name); entry != end; ++entry) {
    if (auto chain = chain_of(*entry->second, step, offered, sizes_); !chain.empty()) return chain;
  }
  // Passes may number their nodes otherwise, and equal weights may have made two nodes one.
  for (const Step& other : steps_) {
    if (auto chain = chain_of(other, step, offered, sizes_); !chain.empty()) return chain;
  }
  return {};
}

std::optional<Image> Precedent::image_for(const Launch& launch, int architecture) const {
  const std::string origin = bundle_entry(launch.entry, launch.source);
  const auto image = std::ranges::find_if(earlier_.images, [&](const StoredImage& stored) {
    return std::ranges::count(stored.origins, origin) > 0;
  });
  if (image == earlier_.images.end()) return std::nullopt;
  for (const Step& step : earlier_.steps) {
    for (const ResolvedTactic& tactic : step.tactics) {
      for (const Launch& ran : tactic.launches) {
        if (ran.image == image->digest && ran.entry == launch.entry)
          return Image{image->bytes, architecture, {ran.kernel}};
      }
    }
  }
  return std::nullopt;
}

}  // namespace opweld
