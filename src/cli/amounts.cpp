#include <fstream>

#include "cli/command.hpp"

namespace opweld::cli {

double parse_amount(const char* option, std::string_view text) {
  if (const std::optional<double> amount = parse_quantity(text)) return *amount;
  throw UsageError(formatted("{} takes a number of 0 or more, not '{}'", option, text));
}

double parse_size(const char* option, const std::string& text) {
  if (const std::optional<double> bytes = parse_bytes(text)) return *bytes;
  throw UsageError(formatted("{} takes a size, as 10GB or 500MiB, not '{}'", option, text));
}

// getrusage would count the memory of the program that started this one.
std::int64_t host_bytes(std::string_view field) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != field;) continue;
  std::int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

std::string size_text(std::int64_t bytes) {
  if (bytes < 1000) return formatted("{} B", bytes);
  auto amount = static_cast<double>(bytes) / 1000;
  std::string_view prefixes = "kMGTPE";
  for (; amount >= 1000; amount /= 1000) prefixes.remove_prefix(1);
  return formatted("{:.1f} {}B", amount, prefixes[0]);
}

}  // namespace opweld::cli
