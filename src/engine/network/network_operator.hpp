// A TensorRT engine as one operator, so that the plan around it is like any other.
#pragma once

#include <mutex>

#include "engine/loaded_engine.hpp"
#include "tensorrt/tensorrt.hpp"

namespace opweld {

/// The operator's only attribute.
struct NetworkFacts {
  struct Port {
    std::string name;
    DType dtype = f32;
    Shape shape;
    bool is_shape = false;
    static auto fields(auto& p) { return std::tie(p.name, p.dtype, p.shape, p.is_shape); }
  };

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Size> sizes;  ///< Each is held by one of the outputs.
  bool waits = false;
  bool asks_shapes = false;  ///< Whether each varying extent of an output is a symbol of its own.

  static auto fields(auto& f) {
    return std::tie(f.inputs, f.outputs, f.sizes, f.waits, f.asks_shapes);
  }
};

inline constexpr std::string_view network_operator_name = "opweld::tensorrt";

/// TensorRT's engine, on a device.
class Network {
 public:
  Network(const TensorRt& tensorrt, std::string_view bytes, NetworkFacts facts, Device device);
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  ~Network();

  /// The outputs' shapes, with -1 for an extent that depends on the data.
  std::vector<Extents> output_shapes(const GivenShapes& inputs);

  /// The operator. With no network it can be planned, but not run.
  static DefinitionPointer declare(const NetworkFacts& facts, std::shared_ptr<Network> network);

 private:
  class Runner;

  /// Throws unless TensorRT takes the tensor as opweld will give it.
  NetworkBinding checked_binding(const NetworkFacts::Port& port) const;

  NetworkFacts facts_;
  Device device_;
  std::shared_ptr<const Gpu> gpu_;
  std::unique_ptr<TensorRt::Loaded> loaded_;
  /// For each output, the input whose address it must have, or -1.
  std::vector<int> aliases_;
  std::mutex mutex_;
  std::unique_ptr<Runner> shapes_;
};

/// Loads an engine file that holds such an operator.
std::shared_ptr<LoadedEngine> load_network(const TensorRt& tensorrt, EngineFile file, Device device,
                                           bool was_built);

}  // namespace opweld
