#include "core/json.hpp"

#include "core/text.hpp"

namespace opweld {
namespace {

constexpr int max_json_depth = 200;

// Calls `visit` with the position of each letter that is not in a string.
template <class Visit>
void outside_strings(std::string_view text, const Visit& visit) {
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') in_string = !in_string;
    if (!in_string) visit(i);
    if (in_string && text[i] == '\\') ++i;
  }
}

// The parser's own depth callback takes quadratic time on an object with many members.
void check_depth(std::string_view text) {
  int depth = 0;
  outside_strings(text, [&](std::size_t i) {
    if (text[i] == ']' || text[i] == '}') --depth;
    if ((text[i] == '[' || text[i] == '{') && ++depth > max_json_depth) {
      fail("its JSON is nested over {} deep", max_json_depth);
    }
  });
}

}  // namespace

Json parse_json(std::string_view text) try {
  check_depth(text);
  return Json::parse(text);
} catch (const Json::exception& error) {
  const auto* syntax = dynamic_cast<const Json::parse_error*>(&error);
  if (syntax != nullptr && syntax->byte > text.size()) {
    fail("it is cut short: its JSON breaks off after {} bytes", text.size());
  }
  const std::string_view reason = error.what();
  fail("it is not valid JSON: {}", reason.substr(reason.find(']') + 2, 200));
}

Json parse_json_object(std::string_view text) {
  Json json = parse_json(text);
  if (!json.is_object()) fail("its JSON is {}, not an object", json.type_name());
  return json;
}

std::string with_non_finite_quoted(std::string_view text) {
  std::string result;
  std::size_t copied = 0;
  outside_strings(text, [&](std::size_t i) {
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (i < copied || !text.substr(i).starts_with(word)) continue;
      result += formatted("{}\"{}\"", text.substr(copied, i - copied), word);
      copied = i + word.size();
    }
  });
  return result.append(text.substr(copied));
}

std::string json_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace opweld
