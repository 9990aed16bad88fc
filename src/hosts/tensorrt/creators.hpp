// Operators as TensorRT's plugins.
#pragma once

#include "hosts/hosted.hpp"
#include "hosts/tensorrt/types.hpp"

namespace opweld::tensorrt {

/// Where plugins report. It must not throw.
using Log = void (*)(trt::ILogger::Severity, const char*);

/// `hosted` must outlive it and its plugins. They run on `device`, which for TensorRT is CUDA.
std::unique_ptr<trt::IPluginCreatorV3One> make_creator(const HostedOperator& hosted,
                                                       Device::Kind device, Log log);

}  // namespace opweld::tensorrt
