#include "cli/model_options.hpp"
#include "core/files/store.hpp"

namespace opweld::cli {
namespace {

class Build final : public Command {
 public:
  explicit Build(Parser& parser) : model_(parser) {
    parser.option("-o,--output", output_, "The engine file to write");
  }

  Report run() override {
    Report report;
    const bool is_engine_file = model_.rebuild_if_engine_file();
    const Engine engine = model_.open(report);
    if (!report.ok) return report;
    if (output_.empty() && is_engine_file && !Store().find(Store::Kind::engines, engine.key())) {
      fail("the cache does not keep the new engine; give -o to write it to a file");
    }
    if (output_.empty()) return report;
    engine.save(output_);
    report.json["file"] = output_;
    report.text += formatted("wrote {}\n", output_);
    return report;
  }

 private:
  ModelOptions model_;
  std::string output_;
};

}  // namespace

std::unique_ptr<Command> build_command(Parser& parser) { return std::make_unique<Build>(parser); }

}  // namespace opweld::cli
