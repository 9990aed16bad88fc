#include "hosts/jax/handler.hpp"

#include <algorithm>

#include "core/memory.hpp"
#include "core/text.hpp"
#include "device/gpu.hpp"
#include "hosts/hosted.hpp"
#include "hosts/jax/ffi.hpp"
#include "operator/definition.hpp"
#include "opweld/device.hpp"

namespace opweld::jax {
namespace {

// It is the same in every process that has the pack, so JAX may cache and export what it compiles.
struct Description {
  std::string op;
  std::vector<NamedAttribute> attributes;
  std::vector<std::int64_t> omitted;
  std::vector<wire::List<std::int64_t>> shapes;

  static auto fields(auto& d) { return std::tie(d.op, d.attributes, d.omitted, d.shapes); }
};

Tensor to_tensor(const ffi::Buffer& buffer, Device device) {
  const int* known = std::find(std::begin(ffi::types), std::end(ffi::types), buffer.dtype);
  if (known == std::end(ffi::types)) fail("opweld lacks XLA's element type {}", buffer.dtype);
  return borrow(buffer.data, static_cast<DType>(known - ffi::types),
                std::span<const std::int64_t>(buffer.dims, buffer.rank), device);
}

// A body leaves the rest of a data-dependent result unwritten.
const Tensor& zeroed(const Tensor& tensor, Stream stream) {
  if (const auto gpu = gpu_of(tensor.device())) {
    gpu->fill(tensor.data(), 0, tensor.buffer().bytes, stream);
  } else {
    std::fill_n(static_cast<char*>(tensor.data()), tensor.buffer().bytes, 0);
  }
  return tensor;
}

// Without jax_enable_x64, JAX has room for 64-bit integers but keeps only their low halves.
bool fits_32_bits(const Tensor& host) {
  const auto all_fit = [&]<class Wide, class Narrow>(Wide, Narrow) {
    return std::ranges::all_of(std::span(host.view().as<Wide>(), host.view().size()),
                               [](Wide value) { return std::in_range<Narrow>(value); });
  };
  return host.dtype() == i64 ? all_fit(std::int64_t{}, std::int32_t{})
                             : all_fit(std::uint64_t{}, std::uint32_t{});
}

class Node {
 public:
  Node(const HostedOperator& hosted, const Description& description)
      : hosted_(hosted),
        settings_{by_name(description.attributes), description.omitted},
        call_(hosted, settings_, true) {
    for (const auto& shape : description.shapes)
      shapes_.push_back(Tensor::of({std::ssize(shape.items)}, shape.items));
  }

  void run(const ffi::CallFrame& frame, Device device, Stream stream) {
    std::vector<std::optional<Tensor>> inputs;
    auto shape = shapes_.begin();
    for (std::int64_t next = 0; next < frame.arguments.size || shape != shapes_.end();) {
      if (settings_.omits(inputs.size())) {
        inputs.emplace_back();
      } else if (hosted_.schema().input_at(inputs.size()).kind == InputSchema::Kind::shape) {
        inputs.emplace_back(*shape++);
      } else {
        inputs.emplace_back(to_tensor(*frame.arguments.items[next++], device));
      }
    }
    std::vector<std::pair<std::size_t, Tensor>> narrowed;
    call_.run(std::move(inputs), device, stream,
              [&](std::size_t index, DType dtype, const Extents& bounds) {
                const Tensor given = to_tensor(*frame.results.items[index], device);
                if (given.buffer().bytes != dense_bytes(dtype, bounds)) {
                  fail("{}: its result {} is {}{}, but JAX has room for {}", hosted_.op.name(),
                       index, dtype, bounds, given);
                }
                Tensor result(given.buffer(), dtype, bounds);
                if (given.dtype() != dtype) narrowed.emplace_back(index, zeroed(result, stream));
                return result;
              });
    for (const auto& [index, result] : narrowed) {
      if (fits_32_bits(copy_to(result, Device::cpu(), stream))) continue;
      fail("{}: its result {} has a value that does not fit 32 bits; set jax_enable_x64",
           hosted_.op.name(), hosted_.schema().outputs[index].name);
    }
  }

 private:
  const HostedOperator& hosted_;
  NodeSettings settings_;
  HostCall call_;
  std::vector<Tensor> shapes_;
};

// Compiled code may call any of them for as long as the process runs.
class Registry {
 public:
  static Registry& get() {
    static Registry& registry = *new Registry;
    return registry;
  }

  std::string add(const Operator& op) {
    const std::string code = definition_of(op)->identity();
    const std::lock_guard lock(mutex_);
    return operators_
        .try_emplace(formatted("{} (version {}, {})", op.name(), op.version(), code), op)
        .first->first;
  }

  Node& node(std::string_view bytes) {
    const std::lock_guard lock(mutex_);
    if (const auto known = nodes_.find(bytes); known != nodes_.end()) return known->second;
    const auto description = wire::decode<Description>(bytes);
    const auto hosted = operators_.find(description.op);
    if (hosted == operators_.end())
      fail("{} is not here; pass its pack to opweld.jax.register", description.op);
    return nodes_.try_emplace(std::string(bytes), hosted->second, description).first->second;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, HostedOperator> operators_;
  std::map<std::string, Node, std::less<>> nodes_;
};

// XLA refuses a handler whose API version is newer than its own, and only later versions of XLA
// report theirs.
void tell_version(const ffi::CallFrame& frame) {
  const int minor =
      frame.api != nullptr ? std::min(frame.api->version.minor_version, ffi::newest_minor) : 1;
  ffi::Metadata& metadata = *reinterpret_cast<ffi::MetadataExtension*>(frame.extensions)->metadata;
  metadata.version = {sizeof(ffi::Version), nullptr, 0, minor};
  metadata.traits = 0;
}

template <Device::Kind Kind>
void* handle(ffi::CallFrame* frame) noexcept try {
  if (frame->extensions != nullptr && frame->extensions->type == ffi::metadata_extension) {
    tell_version(*frame);
    return nullptr;
  }
  if (frame->attributes.size != 1 || frame->attributes.types[0] != ffi::array_attribute) {
    fail("opweld's handler takes only the calls that opweld.jax makes");
  }
  ffi::GetStream stream{sizeof stream, nullptr, frame->context, nullptr};
  if (void* error = Kind == Device::Kind::cuda ? frame->api->get_stream(&stream) : nullptr)
    return error;
  const auto& bytes = *static_cast<const ffi::Array*>(frame->attributes.items[0]);
  Registry::get()
      .node({static_cast<const char*>(bytes.data), bytes.size})
      .run(*frame, Kind == Device::Kind::cuda ? current_gpu() : Device::cpu(), stream.stream);
  return nullptr;
} catch (const std::exception& error) {
  ffi::NewError failure{offsetof(ffi::NewError, code) + sizeof(int), nullptr, error.what(),
                        ffi::invalid_argument};
  return frame->api->new_error(&failure);
}

}  // namespace

std::string describe_call(const Operator& op, const Attributes& attributes,
                          const std::vector<std::int64_t>& omitted,
                          const std::vector<std::vector<std::int64_t>>& shapes) {
  Description description{Registry::get().add(op), {}, omitted};
  for (const auto& [name, value] : attributes) description.attributes.push_back({name, value});
  for (const std::vector<std::int64_t>& shape : shapes) description.shapes.push_back({shape});
  return wire::encode(description);
}

void* handler(Device::Kind device) {
  return reinterpret_cast<void*>(device == Device::Kind::cuda ? handle<Device::Kind::cuda>
                                                              : handle<Device::Kind::cpu>);
}

}  // namespace opweld::jax
