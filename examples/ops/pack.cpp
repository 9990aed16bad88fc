#include "operators.hpp"

OPWELD_PACK(demo, pack) {
  declare_add_scalar(pack);
  declare_circ_pad(pack);
  declare_inplace_add(pack);
  declare_masked_mean_pool(pack);
  declare_non_zero(pack);
  declare_normalize_channels(pack);
  declare_scaled_rms_norm(pack);
  declare_swiglu(pack);
}
