// All that opweld asks of TensorRT. Only the files in `library` see its headers.
#pragma once

#include "device/library.hpp"
#include "opweld/graph.hpp"

namespace nvinfer1 {
class INetworkDefinition;
}

namespace opweld {

struct NetworkTensor {
  std::string name;
  DType dtype = f32;
  Extents shape;  ///< With -1 for what varies.
  bool is_shape = false;
};

struct NetworkSettings {
  /// Gives the range of an input: for a shape input, that of its numbers.
  std::function<ShapeRange(const NetworkTensor&)> range_of;
  std::int64_t workspace_bytes = 0;
  int optimization_level = 3;
  bool tf32 = false;
};

struct BuiltNetwork {
  Buffer bytes;
  std::vector<NetworkTensor> inputs;
  std::vector<NetworkTensor> outputs;
  bool waits = false;  ///< Whether it has a layer that waits for the device.
};

/// How a built engine takes one of its inputs or outputs.
struct NetworkBinding {
  DType dtype = f32;
  bool is_linear = true;
  bool is_on_host = false;
  std::string aliased_input;  ///< For an output that must be at the address of an input.
};

/// ONNX, or else a function.
struct NetworkSource {
  std::string_view onnx;
  Path path;  ///< Of the ONNX, whose external data lies beside it.
  std::function<void(nvinfer1::INetworkDefinition&)> fill;
  /// Takes the place of `TensorRt::build`, for a network that is made through TensorRT's Python
  /// API.
  std::function<BuiltNetwork(const NetworkSettings&)> build;
};

/// The calling thread's CUDA context is the one used. Every call throws TensorRT's reason.
class TensorRt {
 public:
  class Context {
   public:
    virtual ~Context() = default;
    virtual void set_shape(const std::string& input, const Extents& shape) = 0;
    /// A multiple of 256. That of a shape input is on the host.
    virtual void set_address(const std::string& tensor, void* address) = 0;
    /// With -1 for an extent that depends on the data.
    virtual Extents shape_of(const std::string& output) const = 0;
    virtual std::int64_t most_bytes(const std::string& output) const = 0;
    virtual void enqueue(Stream stream) = 0;
  };

  class Loaded {
   public:
    virtual ~Loaded() = default;
    virtual NetworkBinding binding(const std::string& tensor) const = 0;
    /// A context that will not run takes no memory, and only reports shapes. It must not outlive
    /// this object.
    virtual std::unique_ptr<Context> context(bool runs) const = 0;
  };

  /// Throws, saying what to install, if there is none.
  static const TensorRt& installed();

  virtual ~TensorRt() = default;
  virtual std::string version() const = 0;
  virtual bool runs_on(Device device) const { return device.is_cuda(); }
  /// Loading one again does nothing.
  virtual void load_plugins(const Path& library) const = 0;
  /// Makes an operator a plugin, in place of any that this added under its name.
  virtual void add_plugin(const Operator& op) const = 0;
  virtual BuiltNetwork build(const NetworkSource& source,
                             const NetworkSettings& settings) const = 0;
  virtual std::unique_ptr<Loaded> load(std::string_view bytes) const = 0;
};

/// Those two, for whichever TensorRT a library is or depends on.
void load_plugins_into(const Library& tensorrt, const Path& file);
void add_plugin_to(const Library& tensorrt, const Operator& op);

}  // namespace opweld
