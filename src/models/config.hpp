// A model's config.json.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace opweld {

/// Each accessor throws, naming the file and the key, for a value of the wrong sort. A key that is
/// missing or null gives `otherwise`, which is transformers' default.
class Config {
 public:
  explicit Config(const std::filesystem::path& file);
  ~Config();

  /// A positive integer.
  std::int64_t count(const std::string& key, std::int64_t otherwise) const;
  double number(const std::string& key, double otherwise) const;
  std::string text(const std::string& key, const std::string& otherwise) const;

  /// Refuses a setting that would change the result: the key must be absent or have this JSON
  /// value.
  void require(const std::string& key, const std::string& value) const;
  /// Throws that the key's value is not supported.
  [[noreturn]] void refuse(const std::string& key, const std::string& accepted) const;

 private:
  struct Content;
  std::unique_ptr<const Content> content_;
};

}  // namespace opweld
