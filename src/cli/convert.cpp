#include "cli/model_options.hpp"
#include "io/contents.hpp"

namespace opweld::cli {
namespace {

class Convert final : public Command {
 public:
  explicit Convert(Parser& parser) {
    parser.required("IN", input_, "A checkpoint (.pth, .pt, .bin), or a folder of weights");
    parser.required("OUT", output_, "The safetensors file to write");
  }

  Report run() override {
    Weights weights = map_weights(input_);
    if (weights.tensors.empty()) fail("{} holds no tensor", input_);
    // transformers loads no file without it.
    weights.metadata.emplace("format", "pt");
    write_safetensors(output_, weights.tensors, weights.metadata);
    Report report{
        {{"file", output_}, {"tensors", describe(weights.tensors)}, {"skipped", weights.skipped}}};
    for (const std::string& name : weights.skipped) {
      report.text += formatted("skipped {}: it is not a tensor\n", name);
    }
    report.text += formatted("wrote {} tensors to {}\n", weights.tensors.size(), output_);
    return report;
  }

 private:
  std::string input_;
  std::string output_;
};

}  // namespace

std::unique_ptr<Command> convert_command(Parser& parser) {
  return std::make_unique<Convert>(parser);
}

}  // namespace opweld::cli
