#include <algorithm>
#include <charconv>
#include <cmath>

#include "cli/command.hpp"

namespace opweld::cli {

double parse_amount(const char* option, std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(value) ||
      value < 0) {
    throw UsageError(formatted("{} takes a number of 0 or more, not '{}'", option, text));
  }
  return value;
}

double parse_size(const char* option, std::string text) {
  std::transform(text.begin(), text.end(), text.begin(),
                 [](unsigned char letter) { return std::toupper(letter); });
  const auto strip = [&](char letter) {
    const bool has_it = text.ends_with(letter);
    if (has_it) text.pop_back();
    return has_it;
  };
  strip('B');
  const double base = strip('I') ? 1024 : 1000;
  const std::size_t power = text.empty() ? 0 : std::string_view("KMGT").find(text.back()) + 1;
  if (power > 0) text.pop_back();
  strip(' ');
  return parse_amount(option, text) * std::pow(base, power);
}

std::string size_text(std::int64_t bytes) {
  if (bytes < 1000) return formatted("{} B", bytes);
  auto amount = static_cast<double>(bytes) / 1000;
  std::string_view prefixes = "kMGTPE";
  for (; amount >= 1000; amount /= 1000) prefixes.remove_prefix(1);
  return formatted("{:.1f} {}B", amount, prefixes[0]);
}

}  // namespace opweld::cli
