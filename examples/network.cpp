// Fills a TensorRT network by hand, and gets opweld's cache and executions for it. It needs
// TensorRT's headers, and links nothing of TensorRT.
#include <NvInfer.h>

#include <iostream>
#include <opweld/opweld.hpp>

using namespace opweld;
namespace trt = nvinfer1;

void add_bias(trt::INetworkDefinition& network, const Weights& weights) {
  trt::ITensor* x = network.addInput("x", trt::DataType::kFLOAT, trt::Dims2(-1, 2));
  const trt::Weights values{trt::DataType::kFLOAT, weights.tensors.at("bias").data(), 2};
  trt::ITensor* bias = network.addConstant(trt::Dims2(1, 2), values)->getOutput(0);
  trt::ITensor* y =
      network.addElementWise(*x, *bias, trt::ElementWiseOperation::kSUM)->getOutput(0);
  y->setName("y");
  network.markOutput(*y);
}

int main() try {
  const Weights weights{{{"bias", Tensor::of<float>({2}, {10, 20})}}};
  EngineOptions options;
  options.graph_version = "1";
  options.shapes["x"] = parse_shape_range("1x2:8x2:64x2");
  const Engine engine = open_engine(add_bias, weights, options);
  const Tensor y = engine.run({{"x", Tensor::of<float>({1, 2}, {1, 2})}}).at("y");

  std::cout << (engine.was_built() ? "built" : "hit");
  for (const float value : y.to_vector<float>()) std::cout << ' ' << value;
  std::cout << '\n';
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
