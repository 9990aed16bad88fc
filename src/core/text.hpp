// Building messages, and throwing them.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "opweld/error.hpp"

namespace opweld {

/// What is printed for a value: its `to_string`, a path's text, or the value itself.
template <class T>
auto printable(const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return value;
  } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
    return std::string_view(value);
  } else if constexpr (requires { value.native(); }) {
    return std::string_view(value.native());
  } else {
    return to_string(value);
  }
}

template <class... Arguments>
using Pattern = fmt::format_string<const decltype(printable(std::declval<Arguments>()))&...>;

/// The one place where fmt's formatter is compiled; other files need only its thin header.
std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

template <class... Arguments>
std::string formatted(Pattern<Arguments...> pattern, const Arguments&... arguments) {
  return [&](const auto&... values) {
    return format_arguments(pattern, fmt::make_format_args(values...));
  }(printable(arguments)...);
}

/// Refuses what a user gave.
template <class... Arguments>
[[noreturn]] void fail(Pattern<Arguments...> pattern, const Arguments&... arguments) {
  throw Error(formatted<Arguments...>(pattern, arguments...));
}

/// Checks an invariant of ours.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) throw InternalError(std::string("a bug in opweld: expected that ") + invariant);
}

/// Runs `body`, and puts `subject: ` before the message of any Error.
template <class Subject, class Body>
auto about(const Subject& subject, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    fail("{}: {}", subject, error.what());
  }
}

/// `describe` of each item, with `separator` between them.
template <class Items, class Describe>
std::string join(const Items& items, std::string_view separator, const Describe& describe) {
  std::string result;
  bool first = true;
  for (const auto& item : items) {
    if (!first) result += separator;
    result += formatted("{}", std::invoke(describe, item));
    first = false;
  }
  return result;
}

template <class Items>
std::string join(const Items& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return item; });
}

/// Without the spaces around it.
std::string_view trimmed(std::string_view text);

/// The parts between separators, without the spaces around them.
std::vector<std::string> split(std::string_view text, char separator);

/// Where `word` first stands in `text` as a whole identifier, or `npos`.
std::size_t find_word(std::string_view text, std::string_view word);

/// Reads a whole decimal integer; nothing if `text` is anything else.
std::optional<std::int64_t> parse_integer(std::string_view text);

/// Reads a whole, finite number of 0 or more; likewise.
std::optional<double> parse_quantity(std::string_view text);

/// Reads a number of bytes, as `500M`, `1.5GB` or `2GiB`; likewise.
std::optional<double> parse_bytes(std::string text);

/// Escapes control characters (except line feeds) and broken UTF-8.
std::string escaped(std::string_view text);

/// Quoted for a shell, if it has to be.
std::string shell_word(const std::string& text);

/// " (did you mean X?)" if one of `names` is close to `name`, else nothing.
std::string suggestion(std::string_view name, const std::vector<std::string>& names);

/// Writes a line to standard error.
void inform(std::string_view message);
/// The same, marked as a warning.
void warn(std::string_view message);

}  // namespace opweld
