#include "ops/onednn.hpp"

#include <mutex>

#include "core/text.hpp"
#include "device/library.hpp"

namespace opweld {
namespace {

// These entry points are the same in oneDNN 2 and 3, so no header ties us to either.
struct OneDnn {
  struct Version {
    int major;
    int minor;
    int patch;
  };
  using Size = std::int64_t;
  using Gemm = int(char, char, Size, Size, Size, float, const float*, Size, const float*, Size,
                   float, float*, Size);

  Library library;
  Gemm* sgemm = library.get<Gemm>("dnnl_sgemm");
  const Version* version = library.get<const Version*()>("dnnl_version")();
  // Null unless it was built on OpenMP.
  int (*get_threads)() = reinterpret_cast<int (*)()>(library.find("omp_get_max_threads"));
  void (*set_threads)(int) = reinterpret_cast<void (*)(int)>(library.find("omp_set_num_threads"));
};

const std::optional<OneDnn>& onednn() {
  static const auto loaded = []() -> std::optional<OneDnn> {
    try {
      return OneDnn{Library::open("oneDNN", {"libdnnl.so.3", "libdnnl.so.2"}, "")};
    } catch (const Error&) {
      return std::nullopt;
    }
  }();
  return loaded;
}

}  // namespace

std::optional<std::string> onednn_version() {
  const std::optional<OneDnn>& library = onednn();
  if (!library) return std::nullopt;
  return formatted("{}.{}.{}", library->version->major, library->version->minor,
                   library->version->patch);
}

bool use_onednn() {
  static std::once_flag once;
  if (!onednn()) {
    std::call_once(
        once, warn,
        "oneDNN is not installed (apt install libdnnl-dev), so products on the CPU are slow");
  }
  return onednn().has_value();
}

void multiply(const Product& product, const Floats& a, const Floats& b, const Floats& c) {
  const OneDnn& library = onednn().value();
  // Our threads already share out the work. The setting is the calling thread's own.
  const int threads = library.set_threads != nullptr ? library.get_threads() : 1;
  if (threads != 1) library.set_threads(1);
  // A matrix of one row may come with any stride, but oneDNN checks it.
  const auto stride = [](const Floats& matrix, std::int64_t width) {
    return std::max(matrix.stride, width);
  };
  const int status =
      library.sgemm('N', product.b_is_transposed ? 'T' : 'N', product.rows, product.columns,
                    product.depth, product.alpha, a.data, stride(a, product.depth), b.data,
                    stride(b, product.b_is_transposed ? product.depth : product.columns),
                    product.beta, c.data, stride(c, product.columns));
  if (threads != 1) library.set_threads(threads);
  if (status != 0) fail("oneDNN's product failed with status {}", status);
}

}  // namespace opweld
