// The kernels for an Iteration. Each adds its guards, and one launch.
#pragma once

#include "codegen/iteration.hpp"

namespace opweld {

struct StridedFormula {
  Tactic& tactic;
  const Formula& formula;
  Iteration iteration;
};

/// No shape shows in the text of these two, so a pack can carry them.
void launch_dense(const StridedFormula& map);
void launch_any_strides(const StridedFormula& map);

void launch_vectors(const StridedFormula& map);
void launch_vector_tiles(const StridedFormula& map);
void launch_tiles(const StridedFormula& map);

}  // namespace opweld
