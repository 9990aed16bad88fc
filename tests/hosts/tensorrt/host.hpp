// A stand-in for TensorRT's builder and runtime, on its real headers. It makes the calls that those
// headers describe, on one plugin.
#pragma once

#include "hosts/packs.hpp"
#include "hosts/tensorrt/types.hpp"

namespace opweld::test {

namespace trt = nvinfer1;

/// The headers leave these free.
enum class Order {
  usual,
  shapes_first,     ///< Shapes are asked for before types, and formats before either.
  cloned_each_time  ///< Each call goes to a new clone, and the old plugin is deleted.
};

struct HostedLayer {
  std::vector<trt::PluginField> fields;
  std::vector<Tensor> inputs;  ///< On the host. Every extent but those of 1 is told as dynamic.
  std::vector<std::int64_t> shape_input;
};

/// One combination of layouts and one tactic, as the builder saved it.
struct BuiltLayer {
  std::vector<trt::PluginTensorDesc> tensors;  ///< At the inputs' shapes, and at upper bounds.
  std::vector<std::pair<std::size_t, std::size_t>> sized_axes;  ///< Tensors, and their axes.
  std::int32_t tactic = 0;
  std::size_t workspace = 0;
  std::string field_name;
  std::string saved;
};

std::vector<BuiltLayer> build_layer(trt::IPluginCreatorV3One& creator, const HostedLayer& layer,
                                    Order order);

/// A plugin for an execution context. The one that it came from is gone.
std::unique_ptr<trt::IPluginV3> load_layer(trt::IPluginCreatorV3One& creator,
                                           const BuiltLayer& built);

/// The outputs, linear and on the host, at their upper bounds; none if the plugin failed. On a GPU
/// the run is captured and replayed.
std::vector<Tensor> run_layer(trt::IPluginV3& plugin, const HostedLayer& layer,
                              const BuiltLayer& built, Device device);

}  // namespace opweld::test
