#include "core/json.hpp"

#include "core/text.hpp"

namespace opweld {
namespace {

constexpr int max_depth = 200;

// The parser's own depth callback takes quadratic time on an object with many members.
void check_depth(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '"') in_string = !in_string;
    if (in_string) {
      if (letter == '\\') ++i;
    } else if (letter == '[' || letter == '{') {
      if (++depth > max_depth) fail("its JSON is nested over {} deep", max_depth);
    } else if (letter == ']' || letter == '}') {
      --depth;
    }
  }
}

}  // namespace

Json parse_json_object(std::string_view text) try {
  check_depth(text);
  Json json = Json::parse(text);
  if (!json.is_object()) fail("its JSON is {}, not an object", json.type_name());
  return json;
} catch (const Json::exception& error) {
  const std::string_view reason = error.what();
  fail("it is not valid JSON: {}", reason.substr(reason.find(']') + 2, 200));
}

std::string json_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace opweld
