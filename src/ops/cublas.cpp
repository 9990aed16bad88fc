#include "ops/cublas.hpp"

#include <cublasLt.h>

#include <array>
#include <mutex>

#include "core/digest.hpp"
#include "core/text.hpp"
#include "device/gpu.hpp"
#include "device/library.hpp"

namespace opweld {
namespace {

constexpr int candidate_count = 12;
constexpr std::size_t max_plans = 64;
constexpr std::uint32_t full_alignment = 16;

struct Cublas {
  static const Cublas& get() {
    static const Cublas loaded{Library::open(
        "cuBLASLt", toolkit_library_paths(formatted("libcublasLt.so.{}", CUBLAS_VER_MAJOR)),
        "pip install 'opweld[cuda]', or set CUDAToolkit_ROOT to a CUDA toolkit")};
    return loaded;
  }

  void check(cublasStatus_t status) const {
    if (status != CUBLAS_STATUS_SUCCESS) {
      fail("cuBLASLt failed: {}", cublasLtGetStatusString(status));
    }
  }

  // The current context's handle. Making one is slow, and it is safe to share.
  cublasLtHandle_t handle() const {
    static std::mutex mutex;
    static std::map<std::uint64_t, cublasLtHandle_t> handles;
    const std::uint64_t context = Gpu::current_context();
    const std::lock_guard lock(mutex);
    if (handles[context] == nullptr) check(cublasLtCreate(&handles[context]));
    return handles[context];
  }

  Library library;
  OPWELD_IMPORT(cublasLtCreate);
  OPWELD_IMPORT(cublasLtGetVersion);
  OPWELD_IMPORT(cublasLtGetStatusString);
  OPWELD_IMPORT(cublasLtMatmul);
  OPWELD_IMPORT(cublasLtMatmulAlgoCheck);
  OPWELD_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  OPWELD_IMPORT(cublasLtMatmulDescInit_internal);
  OPWELD_IMPORT(cublasLtMatmulDescSetAttribute);
  OPWELD_IMPORT(cublasLtMatrixLayoutInit_internal);
  OPWELD_IMPORT(cublasLtMatmulPreferenceInit_internal);
  OPWELD_IMPORT(cublasLtMatmulPreferenceSetAttribute);
};

// What tuning saves.
struct Choice {
  std::int64_t rows;
  cublasLtMatmulAlgo_t algorithm;
};

std::int64_t rows_of(const Call& call) { return call.input("x").size() / call.input("x").dim(-1); }

std::uint32_t alignment_of(const Call& call) {
  std::uintptr_t bits = full_alignment;
  for (const View& view : call.tensors()) bits |= reinterpret_cast<std::uintptr_t>(view.data);
  return static_cast<std::uint32_t>(bits & -bits);
}

// cuBLASLt is column-major, so this is y^T = weight x^T.
class CublasLinear final : public Callback {
 public:
  explicit CublasLinear(std::int64_t workspace_bytes) : workspace_bytes_(workspace_bytes) {}

  std::vector<std::string> candidates(const Call& call) override {
    if (call.output("y").size() == 0) return {};
    describe(call);
    std::vector<std::string> choices;
    for (const cublasLtMatmulAlgo_t& algorithm : suggest(candidate_count, full_alignment)) {
      choices.emplace_back(bytes_of(Choice{rows_of(call), algorithm}));
    }
    return choices;
  }

  void prepare(const Call& call, std::string_view choice) override {
    describe(call);
    if (choice.size() == sizeof tuned_) std::memcpy(&tuned_, choice.data(), sizeof tuned_);
  }

  void run(const Call& call) override {
    if (call.count("bias") > 0) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.input("bias").data);
    const float one = 1;
    const float zero = 0;
    void* y = call.output("y").data;
    lt_.check(lt_.cublasLtMatmul(handle_, &product_, &one, call.input("weight").data, &weight_,
                                 call.input("x").data, &x_, &zero, y, &y_, y, &y_, &algorithm(call),
                                 call.workspace(), workspace_bytes_,
                                 static_cast<cudaStream_t>(call.stream())));
  }

 private:
  template <class T>
  void set(cublasLtMatmulDescAttributes_t attribute, const T& value) {
    lt_.check(lt_.cublasLtMatmulDescSetAttribute(&product_, attribute, &value, sizeof value));
  }

  void describe(const Call& call) {
    const View& weight = call.input("weight");
    const cudaDataType type = weight.dtype == f32   ? CUDA_R_32F
                              : weight.dtype == f16 ? CUDA_R_16F
                                                    : CUDA_R_16BF;
    const auto matrix = [&](cublasLtMatrixLayoutOpaque_t& layout, std::int64_t rows,
                            std::int64_t columns) {
      lt_.check(
          lt_.cublasLtMatrixLayoutInit_internal(&layout, sizeof layout, type, rows, columns, rows));
    };
    matrix(weight_, weight.dim(1), weight.dim(0));
    matrix(x_, weight.dim(1), rows_of(call));
    matrix(y_, weight.dim(0), rows_of(call));
    if (std::array{weight.dim(0), weight.dim(1)} != features_) plans_.clear();
    features_ = {weight.dim(0), weight.dim(1)};

    const bool tf32 = weight.dtype == f32 && call.attr<bool>("tf32");
    lt_.check(lt_.cublasLtMatmulDescInit_internal(
        &product_, sizeof product_, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
        CUDA_R_32F));
    set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    const auto activation = call.attr<std::string>("activation");
    const bool bias = call.count("bias") > 0;
    set(CUBLASLT_MATMUL_DESC_EPILOGUE,
        activation == "none"   ? (bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT)
        : activation == "relu" ? (bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU)
                               : (bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU));
  }

  std::vector<cublasLtMatmulAlgo_t> suggest(int count, std::uint32_t alignment) {
    cublasLtMatmulPreferenceOpaque_t wishes;
    lt_.check(lt_.cublasLtMatmulPreferenceInit_internal(&wishes, sizeof wishes));
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      lt_.check(lt_.cublasLtMatmulPreferenceSetAttribute(&wishes, attribute, &value, sizeof value));
    };
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes_);
    // Partial sums stay in f32.
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (const auto attribute :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      wish(attribute, alignment);
    }
    std::vector<cublasLtMatmulHeuristicResult_t> results(count);
    lt_.check(lt_.cublasLtMatmulAlgoGetHeuristic(handle_, &product_, &weight_, &x_, &y_, &y_,
                                                 &wishes, count, results.data(), &count));
    if (count == 0) {
      fail("cuBLASLt has no kernel for these shapes at an alignment of {}", alignment);
    }
    std::vector<cublasLtMatmulAlgo_t> algorithms(count);
    for (int i = 0; i < count; ++i) algorithms[i] = results[i].algo;
    return algorithms;
  }

  // The tuned kernel near the shape that it was tuned at; elsewhere, cuBLASLt's first suggestion.
  const cublasLtMatmulAlgo_t& algorithm(const Call& call) {
    const std::pair key(rows_of(call), alignment_of(call));
    if (const auto known = plans_.find(key); known != plans_.end()) return known->second;
    if (plans_.size() == max_plans) plans_.clear();
    cublasLtMatmulHeuristicResult_t result{};
    const bool suits =
        key.second == full_alignment && key.first <= tuned_.rows && 2 * key.first > tuned_.rows &&
        lt_.cublasLtMatmulAlgoCheck(handle_, &product_, &weight_, &x_, &y_, &y_, &tuned_.algorithm,
                                    &result) == CUBLAS_STATUS_SUCCESS &&
        result.workspaceSize <= workspace_bytes_;
    return plans_.emplace(key, suits ? tuned_.algorithm : suggest(1, key.second)[0]).first->second;
  }

  const Cublas& lt_ = Cublas::get();
  cublasLtHandle_t handle_ = lt_.handle();
  std::uint64_t workspace_bytes_;
  cublasLtMatmulDescOpaque_t product_{};
  cublasLtMatrixLayoutOpaque_t weight_{};
  cublasLtMatrixLayoutOpaque_t x_{};
  cublasLtMatrixLayoutOpaque_t y_{};
  Choice tuned_{};
  std::array<std::int64_t, 2> features_{};
  std::map<std::pair<std::int64_t, std::uint32_t>, cublasLtMatmulAlgo_t> plans_;
};

}  // namespace

std::int64_t cublas_version() {
  return static_cast<std::int64_t>(Cublas::get().cublasLtGetVersion());
}

std::unique_ptr<Callback> make_cublas_linear(std::int64_t workspace_bytes) {
  return std::make_unique<CublasLinear>(workspace_bytes);
}

}  // namespace opweld
