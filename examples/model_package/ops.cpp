#include <opweld/pointwise.hpp>

using namespace opweld;

OPWELD_PACK(embedder, pack) {
  // Squashes each element into -limit..limit, so that an embedding can be stored in few bits.
  pointwise(pack.op("soft_clip").input("x", {f32, f16}).attr<double>("limit", 1),
            [](const Scalar& x, const Scalar& limit) { return limit * tanh(x / limit); });
}
