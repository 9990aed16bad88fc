#include "cli/model_options.hpp"

namespace opweld::cli {
namespace {

class Export final : public Command {
 public:
  explicit Export(Parser& parser) : model_(parser) {
    parser.required("-o,--output", output_, "The ONNX file to write; large weights go beside it");
  }

  Report run() override {
    const EngineOptions options = model_.options();
    Report report;
    // The search is a gate itself, and may choose otherwise for an export than for an engine.
    if (options.precision != Precision::automatic) model_.verify(report, options);
    if (!report.ok) return report;
    const std::vector files = export_onnx(model_.path(), output_, options);
    report.json.update({{"file", output_}, {"files", files}});
    report.text += formatted("wrote {}\n", join(files, " and "));
    return report;
  }

 private:
  ModelOptions model_;
  std::string output_;
};

}  // namespace

std::unique_ptr<Command> export_command(Parser& parser) { return std::make_unique<Export>(parser); }

}  // namespace opweld::cli
