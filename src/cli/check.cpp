#include "tools/check.hpp"

#include "cli/command.hpp"
#include "device/target.hpp"
#include "opweld/builtins.hpp"
#include "opweld/device.hpp"

namespace opweld::cli {
namespace {

std::string summary_of(const std::vector<UncheckedTactic>& not_run) {
  if (not_run.empty()) return "";
  const auto name = [](const UncheckedTactic& each) { return each.op + "/" + each.tactic; };
  return formatted(
      ", but {} NOT run: {}",
      not_run.size() == 1 ? "1 tactic was" : formatted("{} tactics were", not_run.size()),
      join(not_run, ", ", name));
}

class Check final : public Command {
 public:
  explicit Check(Parser& parser) {
    parser.required("PACK", pack_, "A pack, or the word builtins");
    parser.option("--device", device_, "auto, cpu or cuda[:N]");
    parser.option("--seed", seed_, "Other inputs (default: 0)");
    parser.option("--only", options_.only,
                  "Only the cases whose names start so, as demo::circ_pad/warp_per_row");
  }

  Report run() override {
    const std::optional<std::int64_t> seed = parse_integer(seed_);
    if (!seed) throw UsageError("--seed takes an integer, not " + seed_);
    parse_option("--device", [&] { return parse_device(device_); });
    options_.seed = *seed;
    options_.device = find_device(device_);
    const auto [rows, not_run] =
        check_pack(pack_ == "builtins" ? builtins() : load_pack(pack_), options_);

    std::vector<std::vector<std::string>> table{
        {"operator", "tactic", "types", "runs", "error", "us", ""}};
    Report report{{{"device", to_string(options_.device)}, {"seed", options_.seed}}};
    std::string failures;
    int failed = 0;
    for (const CheckRow& row : rows) {
      table.push_back({row.op, row.tactic, row.types, std::to_string(row.runs),
                       formatted("{:.1e}", row.error), formatted("{:.1f}", row.microseconds),
                       row.failure.empty() ? "ok" : "FAILED"});
      Json& json = report.json["rows"].emplace_back(Json{{"operator", row.op},
                                                         {"tactic", row.tactic},
                                                         {"types", row.types},
                                                         {"runs", row.runs},
                                                         {"error", row.error},
                                                         {"us", row.microseconds},
                                                         {"ok", row.failure.empty()}});
      if (row.failure.empty()) continue;
      const std::string replay =
          formatted("opweld check {} --device {} --seed {} --only {}", shell_word(pack_),
                    options_.device, options_.seed, shell_word(row.failed_case));
      json.update({{"failure", row.failure}, {"replay", replay}});
      failures += formatted("\n{}: {}\n  {}\n", row.failed_case, row.failure, replay);
      ++failed;
    }
    report.json["not_run"] = Json::array();
    for (const auto& [op, tactic, reason] : not_run) {
      table.push_back({op, tactic, "-", "0", "", "", "NOT RUN: " + reason});
      report.json["not_run"].push_back({{"operator", op}, {"tactic", tactic}, {"reason", reason}});
    }
    report.json["ok"] = report.ok = failed == 0;
    report.text =
        formatted("{}{}\n{} of {} rows passed on {}{}\n", aligned_table(table), failures,
                  std::ssize(rows) - failed, rows.size(), options_.device, summary_of(not_run));
    return report;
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
