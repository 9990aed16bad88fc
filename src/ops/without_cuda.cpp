// Stands in for cublas.cpp in a build that found no CUDA headers.
#include "core/text.hpp"
#include "ops/cublas.hpp"

namespace opweld {

std::int64_t cublas_version() { fail("this opweld was built with no CUDA headers"); }

std::unique_ptr<Callback> make_cublas_linear(std::int64_t) { fail("this opweld has no cuBLASLt"); }

}  // namespace opweld
