#include "cli/model_options.hpp"

namespace opweld::cli {
namespace {

class Export final : public Command {
 public:
  explicit Export(Parser& parser) : model_(parser) {
    parser.required("-o,--output", output_, "The ONNX file to write; large weights go beside it");
  }

  Report run() override {
    const std::vector files = export_onnx(model_.path(), output_, model_.options());
    return {{{"file", output_}, {"files", files}}, formatted("wrote {}\n", join(files, " and "))};
  }

 private:
  ModelOptions model_;
  std::string output_;
};

}  // namespace

std::unique_ptr<Command> export_command(Parser& parser) { return std::make_unique<Export>(parser); }

}  // namespace opweld::cli
