// How an operator's tensors reach the operator that gives its gradients. Their names say it.
#pragma once

#include "operator/definition.hpp"

namespace opweld {

struct GradientLink {
  struct Source {
    enum class Kind { input, output, output_gradient };

    Kind kind;
    std::size_t position;  ///< Among the forward operator's declared inputs, or its outputs.
  };

  /// For each input of the gradient operator.
  std::vector<Source> sources;
  /// For each of its outputs, the forward input whose gradient that is. It is -1 for a formula's
  /// parameter that is a number.
  std::vector<int> targets;
};

/// Throws, naming both operators, unless `gradient` can serve `forward`.
GradientLink link_gradient(const Schema& forward, const Schema& gradient);

/// Throws unless each gradient that these operators name is among them, and can serve.
void validate_gradients(const std::vector<DefinitionPointer>& operators);

}  // namespace opweld
