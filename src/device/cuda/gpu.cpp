#include "device/gpu.hpp"

#include <chrono>
#include <cstring>
#include <map>
#include <mutex>
#include <thread>

#include "core/interruption.hpp"
#include "core/text.hpp"
#include "device/cuda/driver.hpp"

namespace opweld {
namespace {

CUdeviceptr address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
CUstream native(Stream stream) { return static_cast<CUstream>(stream); }

constexpr std::pair<const char*, CUdevice_attribute> identifying_attributes[] = {
    {"memory bus width", CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH},
    {"L2 size", CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE},
    {"shared memory per block", CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
    {"shared memory per multiprocessor", CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR},
    {"texture alignment", CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT},
    {"multiprocessors", CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
    {"integrated", CU_DEVICE_ATTRIBUTE_INTEGRATED},
    {"ECC", CU_DEVICE_ATTRIBUTE_ECC_ENABLED},
};

class DriverGpu final : public Gpu, public std::enable_shared_from_this<DriverGpu> {
 public:
  DriverGpu(int index, CUdevice device, CUcontext context)
      : index_(index), device_(device), context_(context) {}

  Device device() const override { return Device::cuda(index_); }

  Target target() const override {
    std::array<char, 256> name{};
    check(cuda_.cuDeviceGetName(name.data(), name.size() - 1, device_), "read the GPU's name");
    std::size_t memory = 0;
    check(cuda_.cuDeviceTotalMem(&memory, device_), "read the GPU's memory size");
    const int major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    const int minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    Target target{Device::Kind::cuda,
                  major * 10 + minor,
                  attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                  attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
                  {{"name", name.data()},
                   {"compute capability", formatted("{}.{}", major, minor)},
                   {"total memory", std::to_string(memory)}}};
    for (const auto& [label, which] : identifying_attributes) {
      target.identity.push_back({label, std::to_string(attribute(which))});
    }
    return target;
  }

  Buffer allocate(std::int64_t bytes) const override {
    const Uncaptured scope(this);
    CUdeviceptr memory = 0;
    check_allocation(cuda_.cuMemAlloc(&memory, std::max<std::int64_t>(bytes, 1)), bytes);
    return buffer(own(memory, cuda_.cuMemFree), bytes);
  }

  Buffer allocate_on(Stream stream, std::int64_t bytes) const override {
    if (attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) == 0) {
      return allocate_without_pool(stream, bytes);
    }
    const Scope scope(this);
    CUdeviceptr memory = 0;
    check_allocation(cuda_.cuMemAllocFromPoolAsync(&memory, std::max<std::int64_t>(bytes, 1),
                                                   pool(), native(stream)),
                     bytes);
    const auto release = [stream, free = cuda_.cuMemFreeAsync](CUdeviceptr start) {
      free(start, native(stream));
    };
    return buffer(own(memory, release), bytes);
  }

  Buffer allocate_mapped(std::int64_t bytes) const override {
    const Uncaptured scope(this);
    void* memory = nullptr;
    check_allocation(cuda_.cuMemHostAlloc(&memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP), bytes);
    return {memory, bytes, Device::cpu(), own(memory, cuda_.cuMemFreeHost)};
  }

  void copy(void* to, const void* from, std::int64_t bytes, Stream stream) const override {
    if (bytes == 0) return;
    const Scope scope(this);
    check(cuda_.cuMemcpyAsync(address(to), address(from), bytes, native(stream)), "copy memory");
  }

  void fill(void* to, unsigned char byte, std::int64_t bytes, Stream stream) const override {
    if (bytes == 0) return;
    const Scope scope(this);
    check(cuda_.cuMemsetD8Async(address(to), byte, bytes, native(stream)), "set memory");
  }

  Handle new_stream() const override {
    const Scope scope(this);
    CUstream stream = nullptr;
    check(cuda_.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
    return own(stream, cuda_.cuStreamDestroy);
  }

  Stream default_stream_twin() const override {
    static std::mutex mutex;
    static std::map<std::uint64_t, CUstream> twins;
    const Scope scope(this);
    const std::lock_guard lock(mutex);
    CUstream& twin = twins[current_context()];
    if (twin == nullptr) check(cuda_.cuStreamCreate(&twin, CU_STREAM_DEFAULT), "create a stream");
    return twin;
  }

  void synchronize(Stream stream) const override {
    const Scope scope(this);
    check(cuda_.cuStreamSynchronize(native(stream)), "finish the work on a stream");
  }

  void synchronize_interruptibly(Stream stream) const override {
    using namespace std::chrono_literals;
    if (Interruption::current() == nullptr) return synchronize(stream);
    const Scope scope(this);
    // The driver's own wait spins too. Long work can spare the processor.
    const auto spins_until = std::chrono::steady_clock::now() + 100ms;
    CUresult state = CUDA_SUCCESS;
    while ((state = cuda_.cuStreamQuery(native(stream))) == CUDA_ERROR_NOT_READY) {
      check_interruption();
      if (std::chrono::steady_clock::now() > spins_until) std::this_thread::sleep_for(200us);
    }
    check(state, "finish the work on a stream");
  }

  double time(Stream stream, const std::function<void()>& enqueue) const override {
    const Scope scope(this);
    std::array<CUevent, 2> events{};
    std::array<Handle, 2> owners;
    for (std::size_t i = 0; i < events.size(); ++i) {
      check(cuda_.cuEventCreate(&events[i], CU_EVENT_DEFAULT), "create an event");
      owners[i] = own(events[i], cuda_.cuEventDestroy);
    }
    check(cuda_.cuEventRecord(events[0], native(stream)), "record an event");
    enqueue();
    check(cuda_.cuEventRecord(events[1], native(stream)), "record an event");
    check(cuda_.cuEventSynchronize(events[1]), "finish the timed work");
    float milliseconds = 0;
    check(cuda_.cuEventElapsedTime(&milliseconds, events[0], events[1]), "read a timer");
    return milliseconds * 1000.0;
  }

  Handle load(const std::string& image) const override {
    const Uncaptured scope(this);
    CUmodule module = nullptr;
    check(cuda_.cuModuleLoadData(&module, image.c_str()), "load a kernel image");
    return own(module, cuda_.cuModuleUnload);
  }

  void* kernel(const Handle& module, const std::string& symbol, int shared_bytes) const override {
    const Uncaptured scope(this);
    CUfunction function = nullptr;
    check(cuda_.cuModuleGetFunction(&function, static_cast<CUmodule>(module.get()), symbol.c_str()),
          "find a kernel in its image");
    // Steps share a kernel, so its limit only ever rises.
    constexpr auto limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    int allowed = 0;
    check(cuda_.cuFuncGetAttribute(&allowed, limit, function), "read a kernel's limits");
    if (shared_bytes > allowed) {
      check(cuda_.cuFuncSetAttribute(function, limit, shared_bytes), "reserve shared memory");
    }
    return function;
  }

  void launch(void* kernel, const LaunchShape& shape, void** arguments,
              Stream stream) const override {
    const Scope scope(this);
    std::array<CUlaunchAttribute, 2> attributes;
    unsigned count = 0;
    if (shape.overlaps_previous) {
      attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
      attributes[count++].value.programmaticStreamSerializationAllowed = 1;
    }
    if (shape.cluster > 1) {
      attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
      attributes[count++].value.clusterDim = {shape.cluster, 1, 1};
    }
    const CUlaunchConfig config{
        shape.grid[0],  shape.grid[1],      shape.grid[2],  shape.block[0],    shape.block[1],
        shape.block[2], shape.shared_bytes, native(stream), attributes.data(), count};
    check(cuda_.cuLaunchKernelEx(&config, static_cast<CUfunction>(kernel), arguments, nullptr),
          "launch a kernel");
  }

  void encode_tensor_map(void* result, void* address, const TensorMapShape& shape) const override {
    const Scope scope(this);
    const auto rank = static_cast<cuuint32_t>(shape.extents.size());
    const auto* extents = reinterpret_cast<const cuuint64_t*>(shape.extents.data());
    const auto* strides = reinterpret_cast<const cuuint64_t*>(shape.strides.data());
    std::array<cuuint32_t, 5> box{128};
    std::array<cuuint32_t, 5> steps{1, 1, 1, 1, 1};
    std::array<int, 4> corners{};
    std::copy(shape.box.begin(), shape.box.end(), box.begin() + 1);
    CUtensorMap map;
    const auto encode = [&](auto function, auto... region) {
      check(
          function(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, rank, address, extents, strides, region...,
                   steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                   CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
          "describe a tensor");
    };
    if (shape.windows.empty()) {
      encode(cuda_.cuTensorMapEncodeTiled, box.data());
    } else {
      std::copy_n(shape.windows.begin(), 4, corners.begin());
      std::copy_n(shape.windows.begin() + 4, 2, steps.begin() + 1);
      encode(cuda_.cuTensorMapEncodeIm2col, corners.data(), corners.data() + 2, box[0], box[1]);
    }
    std::memcpy(result, &map, TensorMapShape::bytes);
  }

  Handle capture(Stream stream, const std::function<void()>& enqueue) const override {
    const Scope scope(this);
    check(cuda_.cuStreamBeginCapture(native(stream), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
          "begin a capture");
    std::exception_ptr failure;
    try {
      enqueue();
    } catch (...) {
      failure = std::current_exception();
    }
    CUgraph graph = nullptr;
    const CUresult ended = cuda_.cuStreamEndCapture(native(stream), &graph);
    const Handle owner = graph != nullptr ? own(graph, cuda_.cuGraphDestroy) : nullptr;
    if (failure) std::rethrow_exception(failure);
    check(ended, "capture the work");
    CUgraphExec executable = nullptr;
    check(cuda_.cuGraphInstantiateWithFlags(&executable, graph, 0), "instantiate a graph");
    return own(executable, cuda_.cuGraphExecDestroy);
  }

  void replay(const Handle& graph, Stream stream) const override {
    const Scope scope(this);
    check(cuda_.cuGraphLaunch(static_cast<CUgraphExec>(graph.get()), native(stream)),
          "launch a graph");
  }

  bool is_capturing(Stream stream) const override {
    if (stream == nullptr) return false;
    const Scope scope(this);
    CUstreamCaptureStatus status{};
    check(cuda_.cuStreamIsCapturing(native(stream), &status), "query a stream");
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  void beside_capture(const std::function<void()>& work) const override {
    const Uncaptured scope(this);
    work();
  }

 private:
  // For calls that are no part of any stream's work, which a capture would otherwise forbid.
  class Uncaptured {
   public:
    explicit Uncaptured(const Gpu* gpu) : scope_(gpu) { exchange(); }
    ~Uncaptured() { exchange(); }

   private:
    void exchange() { Driver::get().cuThreadExchangeStreamCaptureMode(&mode_); }
    Scope scope_;
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

  // The device's default pool gives all its memory back at each synchronisation, and mapping a
  // workspace again takes longer than most kernels do. This one lives as long as the process.
  CUmemoryPool pool() const {
    static std::mutex mutex;
    static std::map<CUdevice, CUmemoryPool> pools;
    const std::lock_guard lock(mutex);
    CUmemoryPool& made = pools[device_];
    if (made != nullptr) return made;
    const Uncaptured scope(this);
    const CUmemPoolProps properties{
        .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device_}};
    check(cuda_.cuMemPoolCreate(&made, &properties), "make a pool of memory");
    cuuint64_t kept_bytes = 128 << 20;
    check(cuda_.cuMemPoolSetAttribute(made, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept_bytes),
          "make a pool of memory");
    return made;
  }

  // A virtual GPU may have no memory pools. Freeing then has to wait for the stream, and memory
  // that a capture has recorded is kept for ever, since the graph may be replayed at any time.
  Buffer allocate_without_pool(Stream stream, std::int64_t bytes) const {
    const bool is_recorded = is_capturing(stream);
    const Uncaptured scope(this);
    CUdeviceptr memory = 0;
    check_allocation(cuda_.cuMemAlloc(&memory, std::max<std::int64_t>(bytes, 1)), bytes);
    const auto release = [stream, is_recorded, &cuda = cuda_](CUdeviceptr start) {
      if (is_recorded) return;
      cuda.cuStreamSynchronize(native(stream));
      cuda.cuMemFree(start);
    };
    return buffer(own(memory, release), bytes);
  }

  bool push() const override {
    CUcontext current = nullptr;
    // This fails only when the driver has shut down, as destructors at exit find.
    if (cuda_.cuCtxGetCurrent(&current) != CUDA_SUCCESS || current == context_) return false;
    return cuda_.cuCtxPushCurrent(context_) == CUDA_SUCCESS;
  }

  void pop() const override {
    CUcontext popped = nullptr;
    cuda_.cuCtxPopCurrent(&popped);
  }

  template <class T, class Release>
  Handle own(T object, Release release) const {
    return {reinterpret_cast<void*>(object), [self = shared_from_this(), object, release](void*) {
              const Uncaptured scope(self.get());
              release(object);
            }};
  }

  Buffer buffer(const Handle& memory, std::int64_t bytes) const {
    return {memory.get(), bytes, device(), memory};
  }

  void check(CUresult result, const char* action) const { cuda_.check(result, action); }

  void check_allocation(CUresult result, std::int64_t bytes) const {
    if (result != CUDA_SUCCESS) check(result, formatted("allocate {} bytes", bytes).c_str());
  }

  int attribute(CUdevice_attribute which) const {
    int value = 0;
    check(cuda_.cuDeviceGetAttribute(&value, which, device_), "read a property of the GPU");
    return value;
  }

  const Driver& cuda_ = Driver::get();
  int index_;
  CUdevice device_;
  CUcontext context_;
};

// Retained for the life of the process, as the CUDA runtime does: making one takes a second.
CUcontext primary_context(CUdevice device) {
  static std::mutex mutex;
  static std::map<CUdevice, CUcontext> contexts;
  const std::lock_guard lock(mutex);
  CUcontext& context = contexts[device];
  if (context == nullptr) {
    Driver::get().check(Driver::get().cuDevicePrimaryCtxRetain(&context, device), "open the GPU");
  }
  return context;
}

}  // namespace

bool Gpu::is_present() { return Driver::is_present(); }

int Gpu::count() {
  int count = 0;
  Driver::get().check(Driver::get().cuDeviceGetCount(&count), "count the GPUs");
  if (count == 0) fail("the NVIDIA driver sees no GPU");
  return count;
}

std::uint64_t Gpu::current_context() {
  const Driver& cuda = Driver::get();
  CUcontext context = nullptr;
  cuda.check(cuda.cuCtxGetCurrent(&context), "query the current context");
  if (context == nullptr) return 0;
  unsigned long long id = 0;
  cuda.check(cuda.cuCtxGetId(context, &id), "query the current context");
  return id + 1;
}

int Gpu::current_index() {
  CUdevice device = 0;
  if (current_context() != 0) {
    Driver::get().check(Driver::get().cuCtxGetDevice(&device), "query the current context");
  }
  return device;
}

int Gpu::index_of(const void* pointer) {
  int index = 0;
  Driver::get().check(Driver::get().cuPointerGetAttribute(
                          &index, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address(pointer)),
                      "find the GPU of a pointer");
  return index;
}

int Gpu::driver_version() {
  int version = 0;
  Driver::get().check(Driver::get().cuDriverGetVersion(&version), "read the driver's version");
  return version;
}

std::shared_ptr<const Gpu> Gpu::open(int index) {
  if (index < 0 || index >= count()) {
    fail("there is no cuda:{}; the last is cuda:{}", index, count() - 1);
  }
  const Driver& cuda = Driver::get();
  CUdevice device = 0;
  cuda.check(cuda.cuDeviceGet(&device, index), "find the GPU");
  CUcontext context = nullptr;
  CUdevice current = -1;
  if (cuda.cuCtxGetCurrent(&context) == CUDA_SUCCESS && context != nullptr) {
    cuda.check(cuda.cuCtxGetDevice(&current), "query the current context");
  }
  return std::make_shared<DriverGpu>(index, device,
                                     current == device ? context : primary_context(device));
}

}  // namespace opweld
