#include "builtins/row_math.hpp"

namespace opweld {

RowMath row_math() {
  return for_this_cpu([]<VectorWidth Width>() { return row_math_for<Width>(); });
}

}  // namespace opweld
