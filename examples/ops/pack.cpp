#include "operators.hpp"

OPWELD_PACK(demo, pack) { declare_masked_mean_pool(pack); }
