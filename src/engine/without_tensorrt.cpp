// Stands in for tensorrt_library.cpp in a build that found no TensorRT headers.
#include "core/text.hpp"
#include "engine/tensorrt.hpp"

namespace opweld {

const TensorRt& TensorRt::installed() {
  fail(
      "this opweld was built without TensorRT; install TensorRT 10.3 or later with its headers "
      "(libnvinfer-dev and libnvonnxparsers-dev, or a folder that TENSORRT_ROOT names), and build "
      "opweld again");
}

}  // namespace opweld
