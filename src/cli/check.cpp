#include "cli/command.hpp"
#include "device/target.hpp"
#include "opweld/builtins.hpp"
#include "opweld/device.hpp"
#include "tools/check_report.hpp"

namespace opweld::cli {
namespace {

class Check final : public Command {
 public:
  explicit Check(Parser& parser) {
    parser.required("PACK", pack_, "A pack, or the word builtins");
    parser.option("--device", device_, "auto, cpu or cuda[:N]");
    parser.option("--seed", seed_, "The seed of the random inputs (default: 0)");
    parser.option("--only", options_.only,
                  "Only the cases whose names have this prefix, as demo::circ_pad/warp_per_row");
  }

  Report run() override {
    const std::optional<std::int64_t> seed = parse_integer(seed_);
    if (!seed) throw UsageError("--seed takes an integer, not " + seed_);
    parse_option("--device", [&] { return parse_device(device_); });
    options_.seed = *seed;
    options_.device = find_device(device_);
    if (pack_.ends_with(".py"))
      throw UsageError("for operators in Python, run: python -m opweld.check " + shell_word(pack_));
    const CheckResult result =
        check_pack(pack_ == "builtins" ? builtins() : load_pack(pack_), options_);
    auto [json, text, ok] = check_report(result, options_, "opweld check " + shell_word(pack_));
    return {std::move(json), std::move(text), ok};
  }

 private:
  std::string pack_;
  std::string device_ = "auto";
  std::string seed_ = "0";
  CheckOptions options_;
};

}  // namespace

std::unique_ptr<Command> check_command(Parser& parser) { return std::make_unique<Check>(parser); }

}  // namespace opweld::cli
