// Reading JSON that someone else wrote.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

namespace opweld {

using Json = nlohmann::json;

/// Parses a JSON object. Throws an Error for anything else, or for nesting over 200 deep.
Json parse_json(std::string_view text);
Json parse_json_object(std::string_view text);

/// Quotes the NaN and Infinity that Python's json module writes, which are not JSON.
std::string with_non_finite_quoted(std::string_view text);

/// JSON text, with any broken UTF-8 replaced.
std::string json_text(const Json& json, int indent = -1);

}  // namespace opweld
