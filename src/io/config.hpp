// A model's config.json, and the files like it.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace opweld {

inline bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return exists(path, ignored);
}

/// Each accessor throws, naming the file and the key, for a value of the wrong sort. A key that is
/// missing or null gives `otherwise`, which is transformers' default.
class Config {
 public:
  explicit Config(const std::filesystem::path& file);

  /// With no keys, if there is no such file.
  static Config if_present(const std::filesystem::path& file);
  /// One for each object in a file that is a list of them.
  static std::vector<Config> list(const std::filesystem::path& file);

  /// A positive integer.
  std::int64_t count(const std::string& key, std::int64_t otherwise) const;
  /// Not negative.
  double number(const std::string& key, double otherwise) const;
  std::string text(const std::string& key, const std::string& otherwise) const;

  /// An integer of 0 or more.
  std::int64_t index(const std::string& key, std::int64_t otherwise) const;
  bool flag(const std::string& key, bool otherwise) const;
  /// Positive integers. One alone stands for as many as `otherwise` has.
  std::vector<std::int64_t> counts(const std::string& key,
                                   std::vector<std::int64_t> otherwise) const;
  /// Strings, of which one may stand alone.
  std::vector<std::string> texts(const std::string& key) const;

  Config object(const std::string& key) const;
  /// Any value as JSON text.
  std::string json(const std::string& key) const;

  std::vector<std::string> keys() const;

  /// Refuses a setting that would change the result: the key must be absent or have this JSON
  /// value.
  void require(const std::string& key, const std::string& value) const;
  /// Throws that the key's value is not supported.
  [[noreturn]] void refuse(const std::string& key, const std::string& accepted) const;

 private:
  struct Content;
  explicit Config(std::shared_ptr<const Content> content) : content_(std::move(content)) {}

  std::shared_ptr<const Content> content_;
};

}  // namespace opweld
