#include "cli/profile_report.hpp"

#include <algorithm>

#include "engine/loaded_engine.hpp"
#include "tools/peaks.hpp"

namespace opweld::cli {
namespace {

// In a microsecond.
struct Peaks {
  double bytes = 0;
  std::map<DType, std::optional<double>> operations;
};

Peaks peaks_for(const Engine& engine, const std::vector<TimedStep>& steps) {
  Peaks peaks{peak_bandwidth(engine.device())};
  for (const TimedStep& step : steps) {
    const DType dtype = step.work.dtype;
    if (step.work.operations > 0 && !peaks.operations.contains(dtype)) {
      peaks.operations[dtype] =
          peak_arithmetic(engine.device(), dtype, state_of(engine).file.recipe.tf32);
    }
  }
  return peaks;
}

// Some steps' time, and the time that their work would take at each peak.
struct Spent {
  int steps = 0;
  double microseconds = 0;
  double moving = 0;
  double computing = 0;

  void add(const TimedStep& step, const Peaks& peaks) {
    ++steps;
    microseconds += step.microseconds;
    moving += step.work.bytes / peaks.bytes;
    if (step.work.operations == 0) return;
    if (const std::optional<double>& peak = peaks.operations.at(step.work.dtype))
      computing += step.work.operations / *peak;
  }

  Json json() const {
    const auto share = [&](double least) {
      return least > 0 && microseconds > 0 ? Json(least / microseconds) : Json();
    };
    return {{"us", microseconds},
            {"bandwidth_share", share(moving)},
            {"arithmetic_share", share(computing)}};
  }
};

std::vector<std::string> profile_row(const Json& spent, double total,
                                     const std::vector<std::string>& labels) {
  const auto percent = [](const Json& share) {
    return share.is_null() ? "-" : formatted("{:.0f}%", 100 * share.get<double>());
  };
  const double time = spent["us"];
  std::vector<std::string> row{formatted("{:.1f}", time), formatted("{:.1f}%", 100 * time / total),
                               percent(spent["bandwidth_share"]),
                               percent(spent["arithmetic_share"])};
  row.insert(row.end(), labels.begin(), labels.end());
  return row;
}

void add_operator_totals(const std::vector<TimedStep>& steps, const Peaks& peaks, double total,
                         Report& report) {
  std::map<std::string, Spent> by_name;
  for (const TimedStep& step : steps) by_name[step.step->op.name].add(step, peaks);
  std::vector<std::pair<std::string, Spent>> totals(by_name.begin(), by_name.end());
  std::ranges::stable_sort(totals, std::greater<>(),
                           [](const auto& each) { return each.second.microseconds; });
  std::vector<std::vector<std::string>> table{
      {"us", "share", "bandwidth", "arithmetic", "steps", "operator"}};
  for (const auto& [name, spent] : totals) {
    Json json = spent.json();
    json.update({{"operator", name}, {"steps", spent.steps}});
    table.push_back(profile_row(json, total, {std::to_string(spent.steps), name}));
    report.json["operators"].push_back(json);
  }
  report.text += "\n" + aligned_table(table);
}

void add_peaks(const Peaks& peaks, Report& report) {
  report.json["peaks"]["bytes_per_second"] = peaks.bytes * 1e6;
  report.text += formatted("\nthe measured peaks are {:.1f} GB/s", peaks.bytes / 1e3);
  for (const auto& [dtype, peak] : peaks.operations) {
    if (!peak) continue;
    report.json["peaks"]["operations_per_second"][to_string(dtype)] = *peak * 1e6;
    report.text += formatted(", {:.3f} TOP/s in {}", *peak / 1e6, dtype);
  }
  report.text += "\n";
}

}  // namespace

void add_profile(const Engine& engine, const std::vector<TimedStep>& steps, Report& report) {
  const Peaks peaks = peaks_for(engine, steps);
  double total = 0;
  for (const TimedStep& step : steps) total += step.microseconds;
  std::vector<std::vector<std::string>> table{
      {"us", "share", "bandwidth", "arithmetic", "step", "operator", "tactic"}};
  report.json["steps"] = report.json["operators"] = Json::array();
  for (const TimedStep& timed : steps) {
    const Step& step = *timed.step;
    const bool is_slow = step.is_slow_with(*timed.tactic);
    Spent spent;
    spent.add(timed, peaks);
    Json json = spent.json();
    json.update({{"name", step.name},
                 {"operator", step.op.name},
                 {"tactic", timed.tactic->name},
                 {"last_resort", is_slow},
                 {"bytes", timed.work.bytes},
                 {"operations", timed.work.operations}});
    table.push_back(profile_row(
        json, total,
        {step.name, step.op.name, timed.tactic->name + (is_slow ? " (a slow last resort)" : "")}));
    report.json["steps"].push_back(json);
  }
  report.text += formatted("{}the steps take {:.1f} us\n", aligned_table(table), total);
  add_operator_totals(steps, peaks, total, report);
  add_peaks(peaks, report);
}

Json trace_of(const std::vector<TimedStep>& steps, Device device) {
  Json events = Json::array();
  events.push_back({{"ph", "M"},
                    {"name", "thread_name"},
                    {"pid", 1},
                    {"tid", 1},
                    {"args", {{"name", to_string(device)}}}});
  // A viewer rounds to nanoseconds, and drops a slice that then overlaps the next.
  std::int64_t start = 0;
  for (const TimedStep& timed : steps) {
    const auto nanoseconds = static_cast<std::int64_t>(timed.microseconds * 1000);
    events.push_back({{"ph", "X"},
                      {"name", timed.step->name},
                      {"cat", timed.step->op.name},
                      {"pid", 1},
                      {"tid", 1},
                      {"ts", static_cast<double>(start) / 1000},
                      {"dur", static_cast<double>(nanoseconds) / 1000},
                      {"args", {{"tactic", timed.tactic->name}}}});
    start += nanoseconds + 2;
  }
  return {{"traceEvents", events}};
}

}  // namespace opweld::cli
