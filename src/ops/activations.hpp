// The activations that are operators of their own, and that a product can also absorb.
#pragma once

#include "opweld/pointwise.hpp"

namespace opweld {

struct Activation {
  std::string_view name;
  std::string_view doc;
  Scalar (*formula)(const Scalar&);
};

std::span<const Activation> activations();

/// The position of a name in `activations()`, or -1 for "none". Throws for any other.
int activation_index(std::string_view name);

}  // namespace opweld
