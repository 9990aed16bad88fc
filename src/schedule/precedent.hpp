// The tactics and kernels of an earlier schedule, for one of the same graph with other weights.
#pragma once

#include "schedule/schedule.hpp"
#include "schedule/size_class.hpp"

namespace opweld {

class Precedent {
 public:
  /// `steps` are those of `earlier` that serve these sizes.
  Precedent(const Schedule& earlier, std::span<const Step> steps, SizeClass sizes);

  /// Those of `offered` that a step like this one ran, in order and with their callbacks' choices.
  /// Empty if no step was like it.
  std::vector<ResolvedTactic> chain_for(const Step& step,
                                        const std::vector<ResolvedTactic>& offered) const;

  /// What the same source and entry were compiled to, if the earlier schedule has it.
  std::optional<Image> image_for(const Launch& launch, int architecture) const;

 private:
  const Schedule& earlier_;
  std::span<const Step> steps_;
  SizeClass sizes_;
  std::multimap<std::string, const Step*> by_name_;
};

}  // namespace opweld
