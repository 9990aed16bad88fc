// Operators as TensorRT's plugins.
#pragma once

#include "hosts/hosted.hpp"
#include "hosts/tensorrt/types.hpp"

namespace opweld::tensorrt {

/// Where plugins report. It must not throw.
using Log = void (*)(trt::ILogger::Severity, const char*);

/// The TensorRT that plugins serve.
struct Host {
  Log log;
  std::function<std::int32_t()> version;  ///< As `getInferLibVersion` gives it.
  Device::Kind device = Device::Kind::cuda;
};

/// `hosted` must outlive it and its plugins.
std::unique_ptr<trt::IPluginCreatorV3One> make_creator(const HostedOperator& hosted, Host host);

}  // namespace opweld::tensorrt
