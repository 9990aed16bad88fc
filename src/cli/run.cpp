#include "cli/model_options.hpp"
#include "tools/compare_layers.hpp"

namespace opweld::cli {
namespace {

class Run final : public Command {
 public:
  explicit Run(Parser& parser) : model_(parser) {
    parser.option("--input", inputs_, "A safetensors or .npz file, or NAME=FILE.npy");
    parser.option("-o,--output", output_,
                  "The safetensors file to write, or a .npy file if there is one output");
    parser.option("--reference", references_,
                  "A file of tensors, or NAME=FILE.npy: name the first inner tensor that departs "
                  "from them");
  }

  Report run() override {
    if (inputs_.empty()) throw UsageError("run needs --input");
    const Tensors inputs = read_inputs("--input", inputs_);
    const Tensors reference = read_inputs("--reference", references_);
    const std::optional<double> tolerance =
        references_.empty() ? std::nullopt : model_.claim_tolerance();
    Report report;
    const Engine engine = model_.open(report);
    if (!report.ok) return report;
    const Tensors outputs = engine.run(inputs);
    if (output_.ends_with(".npy")) {
      std::vector<TensorSpec> wanted = engine.outputs();
      if (wanted.size() > 1) std::erase_if(wanted, std::mem_fn(&TensorSpec::optional));
      if (wanted.size() != 1) {
        fail("{} holds one tensor, but there are {}; use .safetensors", output_, outputs.size());
      }
      write_npy(output_, outputs.at(wanted[0].name));
    } else if (!output_.empty()) {
      write_safetensors(output_, outputs);
    }
    report.json["outputs"] = describe(outputs);
    for (const auto& [name, tensor] : outputs) report.text += formatted("{}: {}\n", name, tensor);
    if (references_.empty()) return report;
    const LayerReport layers =
        compare_layers(model_.path(), inputs, reference, model_.options(), tolerance);
    report.json.update(json_of(layers));
    report.text += to_string(layers);
    report.ok = layers.passed();
    return report;
  }

 private:
  ModelOptions model_;
  std::vector<std::string> inputs_;
  std::vector<std::string> references_;
  std::string output_;
};

}  // namespace

std::unique_ptr<Command> run_command(Parser& parser) { return std::make_unique<Run>(parser); }

}  // namespace opweld::cli
