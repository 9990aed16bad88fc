// Doubles the height and width of images: a bilinear resize, plus what three convolutions add.
// The weights are those of torch.nn's Conv2d layers `features` and `mapping`, and ConvTranspose2d
// `detail`. The input file has `image`, as f32 [1, 3, height, width].
#include <iostream>
#include <opweld/opweld.hpp>

using namespace opweld;

namespace {

Value convolve(const Value& x, const std::string& layer, Attributes attributes = {}) {
  Graph graph = x.graph();
  const auto scope = graph.scope(layer);
  attributes["padding"] = 1;
  return graph.call("conv2d", {x, graph.weight("weight"), graph.weight("bias")}, attributes);
}

void upscale(Graph& graph) {
  const Value image =
      graph.input("image", f32, {1, 3, {"height", 1, 270, 1080}, {"width", 1, 480, 1920}});
  Value x = graph.call("relu", {convolve(image, "features")});
  x = graph.call("relu", {convolve(x, "mapping") + x});
  const Value size = graph.shape({2 * image.dim(2), 2 * image.dim(3)});
  const Value smooth = graph.call("resize", {image, size}, {{"mode", "bilinear"}});
  graph.output("image_x2", convolve(x, "detail", {{"transposed", true}, {"stride", 2}}) + smooth);
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 4) {
    std::cerr << "usage: upscale WEIGHTS.safetensors IN.safetensors OUT.safetensors\n";
    return 2;
  }
  EngineOptions options;
  if (find_device("auto").is_cuda()) options.precision = Precision::fp16;
  const Engine engine = open_engine(upscale, read_weights(arguments[1]), options);
  write_safetensors(arguments[3], engine.run(read_weights(arguments[2]).tensors));
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
