#include "models/config.hpp"

#include "core/json.hpp"
#include "core/text.hpp"
#include "io/contents.hpp"

namespace opweld {

struct Config::Content {
  Path file;
  Json json;

  Json at(const std::string& key) const { return json.value(key, Json()); }
};

Config::Config(const Path& file) {
  const std::string text = read_file(file);
  content_ = about(file, [&] {
    refuse_failed_download(text);
    return std::make_unique<const Content>(
        Content{file, parse_json_object(with_non_finite_quoted(text))});
  });
}

Config::~Config() = default;

std::int64_t Config::count(const std::string& key, std::int64_t otherwise) const {
  const Json value = content_->at(key);
  if (value.is_null()) return otherwise;
  const double number = value.is_number() ? value.get<double>() : 0;
  if (number < 1 || number > 1e12 || number != std::floor(number)) {
    refuse(key, "a positive integer");
  }
  return static_cast<std::int64_t>(number);
}

double Config::number(const std::string& key, double otherwise) const {
  const Json value = content_->at(key);
  if (!value.is_null() && !value.is_number()) refuse(key, "a number");
  return value.is_null() ? otherwise : value.get<double>();
}

std::string Config::text(const std::string& key, const std::string& otherwise) const {
  const Json value = content_->at(key);
  if (!value.is_null() && !value.is_string()) refuse(key, "a string");
  return value.is_null() ? otherwise : value.get<std::string>();
}

void Config::require(const std::string& key, const std::string& value) const {
  if (!content_->at(key).is_null() && content_->at(key) != Json::parse(value)) refuse(key, value);
}

void Config::refuse(const std::string& key, const std::string& accepted) const {
  const Json value = content_->at(key);
  fail("{}: {} is {}, but opweld takes only {}", content_->file, key,
       value.is_null() ? "missing" : json_text(value).substr(0, 100), accepted);
}

}  // namespace opweld
