// All that opweld asks of a CUDA device.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "device/target.hpp"

namespace opweld {

/// Owns a stream, a module or a recorded graph, and points to the driver's handle.
using Handle = std::shared_ptr<void>;

struct LaunchShape {
  std::array<unsigned, 3> grid{1, 1, 1};
  std::array<unsigned, 3> block{1, 1, 1};
  unsigned cluster = 1;
  unsigned shared_bytes = 0;
  bool overlaps_previous = false;
};

/// How sm_90's copy engine is to see a tensor. Axes come innermost first, and the first is of
/// bytes. It copies 128 of those from each row of a box, swizzled, and zeros from outside the
/// tensor.
struct TensorMapShape {
  static constexpr std::size_t bytes = 128;  ///< Of the result.

  std::span<const std::int64_t> extents;
  std::span<const std::int64_t> strides;  ///< In bytes, of all axes but the first.
  /// Of all axes but the first; or for windows, the number of pixels.
  std::span<const std::int64_t> box;
  /// For windows on [bytes, width, height, images], pairs for the width and the height: the first
  /// corner, the last as an offset from the end, and the step. Else empty.
  std::span<const std::int64_t> windows;
};

/// A device in one context. Every call throws an Error when the driver refuses.
class Gpu {
 public:
  /// Uses the caller's current context if it is on that device, else the primary one.
  /// Throws, with the reason, if there is no such GPU.
  static std::shared_ptr<const Gpu> open(int index);
  /// Whether there is a driver that does not deny having a GPU. Neither need be of any use.
  static bool is_present();
  /// Throws, with the reason, if there is none.
  static int count();
  /// The calling thread's context, or 0. Unlike its address, no later context has the same.
  static std::uint64_t current_context();
  /// The GPU of that context, or 0.
  static int current_index();
  /// The GPU that holds an address.
  static int index_of(const void* pointer);
  /// As 13000 for CUDA 13.0.
  static int driver_version();

  virtual ~Gpu() = default;

  virtual Device device() const = 0;
  virtual Target target() const = 0;

  /// Makes the context current until the result dies, for libraries that use the current one.
  class Scope {
   public:
    explicit Scope(const Gpu* gpu) : gpu_(gpu != nullptr && gpu->push() ? gpu : nullptr) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      if (gpu_ != nullptr) gpu_->pop();
    }

   private:
    const Gpu* gpu_;
  };

  virtual Buffer allocate(std::int64_t bytes) const = 0;
  /// Allocated and freed in the order of `stream`, so it can be captured. It must die first.
  virtual Buffer allocate_on(Stream stream, std::int64_t bytes) const = 0;
  /// Host memory that kernels can write at the same address.
  virtual Buffer allocate_mapped(std::int64_t bytes) const = 0;
  /// Either side may be on the host.
  virtual void copy(void* to, const void* from, std::int64_t bytes, Stream stream) const = 0;
  virtual void fill(void* to, unsigned char byte, std::int64_t bytes, Stream stream) const = 0;

  /// A stream that does not wait for the default stream.
  virtual Handle new_stream() const = 0;
  /// A stream that stays in order with the default stream, and lives as long as the process.
  virtual Stream default_stream_twin() const = 0;
  virtual void synchronize(Stream stream) const = 0;
  /// The same, but an `Interruption` may end it with the work still running.
  virtual void synchronize_interruptibly(Stream stream) const { synchronize(stream); }
  /// Device microseconds that what `enqueue` puts on `stream` takes.
  virtual double time(Stream stream, const std::function<void()>& enqueue) const = 0;

  /// Loads a cubin or PTX.
  virtual Handle load(const std::string& image) const = 0;
  /// A kernel of a module, allowed up to `shared_bytes` of dynamic shared memory.
  virtual void* kernel(const Handle& module, const std::string& symbol, int shared_bytes) const = 0;
  virtual void launch(void* kernel, const LaunchShape& shape, void** arguments,
                      Stream stream) const = 0;

  virtual void encode_tensor_map(void* result, void* address,
                                 const TensorMapShape& shape) const = 0;

  /// Records what `enqueue` puts on `stream`, without running it.
  virtual Handle capture(Stream stream, const std::function<void()>& enqueue) const = 0;
  virtual void replay(const Handle& graph, Stream stream) const = 0;
  virtual bool is_capturing(Stream stream) const = 0;
  /// Runs `work`, and lets it load code and take memory though a stream is being captured.
  virtual void beside_capture(const std::function<void()>& work) const { work(); }

 private:
  /// Whether the context had to be pushed.
  virtual bool push() const = 0;
  virtual void pop() const = 0;
};

/// On a GPU in the order of `stream`, or with none on the host.
void copy_bytes(const Gpu* gpu, void* to, const void* from, std::int64_t bytes, Stream stream);

/// A dense tensor that on a GPU is allocated and freed in the order of `stream`.
Tensor allocate_on(Device device, Stream stream, DType dtype, const Extents& shape);

/// Null for the CPU.
inline std::shared_ptr<const Gpu> gpu_of(Device device) {
  return device.is_cuda() ? Gpu::open(device.index) : nullptr;
}

}  // namespace opweld
