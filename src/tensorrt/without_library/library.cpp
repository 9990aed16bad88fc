// Stands in for the folder `library` in a build that found no TensorRT headers.
#include "core/text.hpp"
#include "tensorrt/tensorrt.hpp"

namespace opweld {

namespace {

[[noreturn]] void refuse() {
  fail(
      "this opweld was built without TensorRT; install TensorRT 10.3 or later with its headers "
      "(libnvinfer-dev and libnvonnxparsers-dev, or a folder that TENSORRT_ROOT names), and build "
      "opweld again");
}

}  // namespace

const TensorRt& TensorRt::installed() { refuse(); }
void add_plugin_to(const Library&, const Operator&) { refuse(); }

}  // namespace opweld
