#include "io/config.hpp"

#include "core/json.hpp"
#include "core/text.hpp"
#include "io/contents.hpp"

namespace opweld {

namespace {

bool is_whole(const Json& value, double least) {
  const double number = value.is_number() ? value.get<double>() : -1;
  return number >= least && number <= 1e12 && number == std::floor(number);
}

}  // namespace

struct Config::Content {
  Path file;
  Json json;

  Json at(const std::string& key) const { return json.value(key, Json()); }
};

Config::Config(const Path& file) {
  const std::string text = read_file(file);
  content_ = about(file, [&] {
    refuse_failed_download(text);
    return std::make_shared<const Content>(
        Content{file, parse_json_object(with_non_finite_quoted(text))});
  });
}

Config Config::if_present(const Path& file) {
  return is_present(file) ? Config(file)
                          : Config(std::make_shared<const Content>(Content{file, Json::object()}));
}

std::vector<Config> Config::list(const Path& file) {
  const std::string text = read_file(file);
  return about(file, [&] {
    refuse_failed_download(text);
    std::vector<Config> configs;
    const Json items = parse_json(text);
    for (const Json& item : items) {
      if (!items.is_array() || !item.is_object()) fail("it must be a list of objects");
      configs.push_back(Config(std::make_shared<const Content>(Content{file, item})));
    }
    return configs;
  });
}

std::int64_t Config::index(const std::string& key, std::int64_t otherwise) const {
  const Json value = content_->at(key);
  if (!value.is_null() && !is_whole(value, 0)) refuse(key, "an integer of 0 or more");
  return value.is_null() ? otherwise : value.get<std::int64_t>();
}

std::int64_t Config::count(const std::string& key, std::int64_t otherwise) const {
  if (!content_->at(key).is_null() && !is_whole(content_->at(key), 1))
    refuse(key, "a positive integer");
  return index(key, otherwise);
}

std::vector<std::int64_t> Config::counts(const std::string& key,
                                         std::vector<std::int64_t> otherwise) const {
  const Json value = content_->at(key);
  if (value.is_null()) return otherwise;
  std::vector<std::int64_t> numbers;
  for (const Json& item : value) {
    if (value.is_object() || !is_whole(item, 1)) refuse(key, "positive integers");
    numbers.insert(numbers.end(), value.is_array() ? 1 : otherwise.size(),
                   item.get<std::int64_t>());
  }
  if (numbers.empty()) refuse(key, "positive integers");
  return numbers;
}

bool Config::flag(const std::string& key, bool otherwise) const {
  const Json value = content_->at(key);
  if (!value.is_null() && !value.is_boolean()) refuse(key, "true or false");
  return value.is_null() ? otherwise : value.get<bool>();
}

std::vector<std::string> Config::texts(const std::string& key) const {
  std::vector<std::string> strings;
  for (const Json& item : content_->at(key)) {
    if (!item.is_string()) refuse(key, "strings");
    strings.push_back(item);
  }
  return strings;
}

Config Config::object(const std::string& key) const {
  const Json value = content_->at(key);
  if (!value.is_null() && !value.is_object()) refuse(key, "an object");
  return Config(std::make_shared<const Content>(
      Content{content_->file, value.is_null() ? Json::object() : value}));
}

std::string Config::json(const std::string& key) const { return json_text(content_->at(key)); }

std::vector<std::string> Config::keys() const {
  std::vector<std::string> all;
  for (const auto& item : content_->json.items()) all.push_back(item.key());
  return all;
}

double Config::number(const std::string& key, double otherwise) const {
  const Json value = content_->at(key);
  if (!value.is_null() && !(value.is_number() && value.get<double>() >= 0))
    refuse(key, "a number of 0 or more");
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
