#define FMT_HEADER_ONLY
#include "core/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <numeric>

#include "core/option_names.hpp"

namespace opweld {
namespace {

// Bytes in the printable UTF-8 character that starts `text`, or 0.
std::size_t printable_length(std::string_view text) {
  const auto byte = [&](std::size_t i) { return static_cast<unsigned char>(text[i]); };
  if (byte(0) < 0x80) return (byte(0) >= 0x20 && byte(0) != 0x7f) || byte(0) == '\n' ? 1 : 0;
  const std::size_t length = byte(0) >= 0xf0 ? 4 : byte(0) >= 0xe0 ? 3 : 2;
  if (byte(0) < 0xc2 || byte(0) > 0xf4 || text.size() < length) return 0;
  unsigned code = byte(0) & (0x7fU >> length);
  for (std::size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xc0U) != 0x80) return 0;
    code = code << 6U | (byte(i) & 0x3fU);
  }
  const unsigned smallest = length == 2 ? 0xa0 : length == 3 ? 0x800 : 0x10000;
  return code >= smallest && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff) ? length : 0;
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

Error::Error(std::string_view message)
    : std::runtime_error(escaped(in_callers_spelling(message))) {}

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string_view trimmed(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    parts.emplace_back(trimmed(text.substr(start, end - start)));
    start = end + 1;
  }
  return parts;
}

std::size_t find_word(std::string_view text, std::string_view word) {
  const auto is_letter = [&](std::size_t at) {
    return at < text.size() &&
           (std::isalnum(static_cast<unsigned char>(text[at])) != 0 || text[at] == '_');
  };
  std::size_t at = text.find(word);
  while (at != std::string_view::npos && (is_letter(at - 1) || is_letter(at + word.size()))) {
    at = text.find(word, at + 1);
  }
  return at;
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::optional<double> parse_quantity(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool is_whole = error == std::errc() && end == text.data() + text.size();
  return is_whole && std::isfinite(value) && value >= 0 ? std::optional(value) : std::nullopt;
}

std::optional<double> parse_bytes(std::string text) {
  std::ranges::transform(text, text.begin(),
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
  const std::optional<double> count = parse_quantity(trimmed(text));
  return count ? std::optional(*count * std::pow(base, power)) : std::nullopt;
}

std::string escaped(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::size_t length = printable_length(text);
    if (length == 0) result += formatted("\\x{:02x}", static_cast<unsigned char>(text[0]) + 0U);
    result += text.substr(0, length);
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return result;
}

std::string shell_word(const std::string& text) {
  if (text.find_first_not_of(
          "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,:/@") ==
      std::string::npos) {
    return text;
  }
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? "'\\''" : std::string(1, letter);
  return word + "'";
}

std::string suggestion(std::string_view name, const std::vector<std::string>& names) {
  constexpr std::size_t longest = 256;
  if (name.empty() || name.size() > longest) return "";
  const std::string* best = nullptr;
  std::size_t best_distance = std::min<std::size_t>(name.size() / 3, 3) + 1;
  for (const std::string& other : names) {
    if (other.empty() || other.size() > longest) continue;
    const bool qualified = other.ends_with(name) || name.ends_with(other);
    const std::size_t distance = qualified ? 0 : edit_distance(name, other);
    if (distance >= best_distance) continue;
    best = &other;
    best_distance = distance;
  }
  return best != nullptr ? formatted(" (did you mean {}?)", *best) : "";
}

void warn(std::string_view message) { inform(formatted("warning: {}", message)); }

void inform(std::string_view message) {
  const std::string line = formatted("opweld: {}\n", escaped(in_callers_spelling(message)));
  static_cast<void>(std::fputs(line.c_str(), stderr));
}

}  // namespace opweld
