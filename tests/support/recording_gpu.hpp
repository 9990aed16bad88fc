// A GPU that runs nothing, and records what it is asked to launch.
#pragma once

#include <cstring>

#include "core/memory.hpp"
#include "device/gpu.hpp"

namespace opweld::test {

class RecordingGpu final : public Gpu {
 public:
  struct Launched {
    std::string symbol;
    LaunchShape shape;
    std::vector<std::uint64_t> words;  ///< The first 8 bytes of each argument.
    std::string bytes;                 ///< The first `recorded_bytes` of the first.
  };

  /// Every kernel is taken to have this many arguments, or more.
  std::size_t recorded_arguments = 0;
  std::size_t recorded_bytes = 0;
  mutable int loads = 0;
  mutable std::vector<int> shared_limits;
  mutable std::vector<Launched> launches;

  Device device() const override { return Device::cuda(); }
  Target target() const override { return cuda_target(90); }
  Buffer allocate(std::int64_t bytes) const override { return allocate_host(bytes); }
  Buffer allocate_on(Stream, std::int64_t bytes) const override { return allocate_host(bytes); }
  Buffer allocate_mapped(std::int64_t bytes) const override { return allocate_host(bytes); }
  void copy(void* to, const void* from, std::int64_t bytes, Stream) const override {
    std::memcpy(to, from, bytes);
  }
  void fill(void* to, unsigned char byte, std::int64_t bytes, Stream) const override {
    std::memset(to, byte, bytes);
  }
  Handle new_stream() const override { return nullptr; }
  Stream default_stream_twin() const override { return nullptr; }
  void synchronize(Stream) const override {}
  double time(Stream, const std::function<void()>&) const override { return 0; }
  Handle capture(Stream, const std::function<void()>&) const override { return nullptr; }
  void replay(const Handle&, Stream) const override {}
  void encode_tensor_map(void*, void*, const TensorMapShape&) const override {}
  bool is_capturing(Stream) const override { return false; }

  Handle load(const std::string&) const override {
    ++loads;
    return nullptr;
  }
  void* kernel(const Handle&, const std::string& symbol, int shared_bytes) const override {
    shared_limits.push_back(shared_bytes);
    return symbols_.emplace_back(std::make_unique<std::string>(symbol)).get();
  }
  void launch(void* kernel, const LaunchShape& shape, void** arguments, Stream) const override {
    Launched& launched = launches.emplace_back(Launched{*static_cast<std::string*>(kernel), shape});
    for (std::size_t i = 0; i < recorded_arguments; ++i)
      launched.words.push_back(*static_cast<std::uint64_t*>(arguments[i]));
    if (recorded_bytes > 0) launched.bytes.assign(static_cast<char*>(arguments[0]), recorded_bytes);
  }

 private:
  bool push() const override { return false; }
  void pop() const override {}

  mutable std::vector<std::unique_ptr<std::string>> symbols_;
};

}  // namespace opweld::test
