#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>

#include "cli/model_options.hpp"
#include "engine/file/engine_file.hpp"

namespace opweld::cli {
namespace {

std::string time_text(const Store::Entry& entry) {
  const std::time_t seconds = std::chrono::system_clock::to_time_t(entry.last_use);
  std::tm parts{};
  std::array<char, 64> text{};
  ::gmtime_r(&seconds, &parts);
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", &parts)};
}

// A line for each engine, and one for all the entries of each other kind.
Report describe_entries(const std::vector<Store::Entry>& entries) {
  Report report{{{"entries", Json::array()}}};
  std::vector<std::vector<std::string>> table{{"key", "size", "last use", "conditions"}};
  std::map<Store::Kind, std::pair<int, Store::Entry>> others;
  std::int64_t bytes = 0;
  for (const Store::Entry& entry : entries) {
    bytes += entry.bytes;
    Json& json = report.json["entries"].emplace_back(Json{{"kind", to_string(entry.kind)},
                                                          {"key", entry.key},
                                                          {"path", entry.path},
                                                          {"bytes", entry.bytes},
                                                          {"last_use", time_text(entry)}});
    if (entry.kind != Store::Kind::engines) {
      auto& [count, sum] = others.try_emplace(entry.kind, 0, entry).first->second;
      if (++count > 1) sum.bytes += entry.bytes;
      continue;
    }
    std::string summary;
    try {
      const Recipe recipe = read_recipe(map_file(entry.path));
      json["conditions"] = describe(conditions_of(recipe));
      std::vector<std::string> parts{recipe.name, recipe.graph_version, to_string(recipe.precision),
                                     recipe.target.identity[0].value};
      std::erase(parts, "");
      if (!recipe.software.empty()) parts.push_back("opweld " + recipe.software[0].value);
      summary = join(parts);
    } catch (const Error& error) {
      json["error"] = summary = error.what();
    }
    table.push_back({entry.key, size_text(entry.bytes), time_text(entry), summary});
  }
  for (const auto& [kind, all] : others) {
    table.push_back({formatted("{} ({})", kind, all.first), size_text(all.second.bytes),
                     time_text(all.second), ""});
  }
  report.json["bytes"] = bytes;
  if (!entries.empty()) report.text = aligned_table(table);
  return report;
}

class Cache final : public Command {
 public:
  explicit Cache(Parser& parser) {
    parser.required("ACTION", action_, "list or prune");
    parser.option("--unused-for", days_, "Prune what has not been used for this many days");
    parser.option("--max-size", size_, "Prune the least recently used down to this size, as 10GB");
    parser.flag("--dry-run", is_dry_run_, "Only show what would be pruned");
  }

  Report run() override {
    const bool has_limit = !days_.empty() || !size_.empty();
    if (action_ != "list" && action_ != "prune") {
      throw UsageError("cache takes list or prune, not " + action_);
    }
    if (action_ == "list" && (has_limit || is_dry_run_)) {
      throw UsageError("--unused-for, --max-size and --dry-run are for cache prune");
    }
    if (action_ == "prune" && !has_limit) {
      throw UsageError("cache prune needs --unused-for DAYS or --max-size SIZE");
    }
    return action_ == "list" ? summed(describe_entries(store_.list()), "found") : prune();
  }

 private:
  Report prune() const {
    const double days = days_.empty() ? HUGE_VAL : parse_amount("--unused-for", days_);
    const double max_bytes = size_.empty() ? HUGE_VAL : parse_size("--max-size", size_);
    if (!is_dry_run_) store_.sweep();
    const std::vector<Store::Entry> doomed = store_.beyond_limits(max_bytes, days);
    Report report = describe_entries(doomed);
    report.json["dry_run"] = is_dry_run_;
    for (const Store::Entry& entry : doomed) {
      std::error_code error;
      if (!is_dry_run_) remove(entry.path, error);
      if (error) fail("cannot remove {}: {}", entry.path, error.message());
    }
    return summed(report, is_dry_run_ ? "would remove" : "removed");
  }

  Report summed(Report report, const char* verb) const {
    report.json["folder"] = store_.folder();
    const std::size_t count = report.json["entries"].size();
    report.text +=
        formatted("{} {} {} of {} in {}\n", verb, count, count == 1 ? "entry" : "entries",
                  size_text(report.json["bytes"]), store_.folder());
    return report;
  }

  Store store_;
  std::string action_;
  std::string days_;
  std::string size_;
  bool is_dry_run_ = false;
};

}  // namespace

std::unique_ptr<Command> cache_command(Parser& parser) { return std::make_unique<Cache>(parser); }

}  // namespace opweld::cli
