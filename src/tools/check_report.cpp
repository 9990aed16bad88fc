#include "tools/check_report.hpp"

#include "core/text.hpp"
#include "tools/table.hpp"

namespace opweld {
namespace {

std::string summary_of(const std::vector<UncheckedTactic>& not_run) {
  if (not_run.empty()) return "";
  const auto name = [](const UncheckedTactic& each) { return each.op + "/" + each.tactic; };
  return formatted(
      ", but {} NOT run: {}",
      not_run.size() == 1 ? "1 tactic was" : formatted("{} tactics were", not_run.size()),
      join(not_run, ", ", name));
}

}  // namespace

CheckReport check_report(const CheckResult& result, const CheckOptions& options,
                         const std::string& command) {
  const auto& [rows, not_run] = result;
  std::vector<std::vector<std::string>> table{
      {"operator", "tactic", "types", "runs", "error", "us", ""}};
  CheckReport report{{{"device", to_string(options.device)}, {"seed", options.seed}}};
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
        command.empty() ? formatted("device=\"{}\", seed={}, only={}", options.device, options.seed,
                                    json_text(row.failed_case))
                        : formatted("{} --device {} --seed {} --only {}", command, options.device,
                                    options.seed, shell_word(row.failed_case));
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
                std::ssize(rows) - failed, rows.size(), options.device, summary_of(not_run));
  return report;
}

}  // namespace opweld
