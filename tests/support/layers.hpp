// A small graph with a ranged input and most kinds of built-in layer.
#pragma once

#include "support/support.hpp"

namespace opweld::test {

inline Weights layer_weights(unsigned seed = 0) {
  return {{{"q", noise({32, 32}, seed + 1)},
           {"k", noise({32, 32}, seed + 2)},
           {"gain", noise({32}, seed + 3)}}};
}

/// From x to y, both f32[n,32] for n up to 200.
inline Value layers(Graph& g) {
  const Value x = g.input("x", f32, {{"n", 1, 8, 200}, 32});
  const auto heads = [&](const char* name) {
    return g.call("linear", {x, g.weight(name)}).reshape({1, -1, 2, 16}).transpose({0, 2, 1, 3});
  };
  const Value keys = heads("k");
  const Value mixed =
      g.call("attention", {heads("q"), keys, keys}).transpose({0, 2, 1, 3}).reshape(x.shape());
  return g.call("gelu", {g.call("layer_norm", {mixed + x, g.weight("gain"), g.weight("gain")})});
}

inline void define_layers(Graph& g) { g.output("y", layers(g)); }

}  // namespace opweld::test
