// What a command is. CLI11 is slow to compile, so only main.cpp sees it.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/json.hpp"
#include "core/text.hpp"
#include "tools/table.hpp"

namespace opweld::cli {

/// Arguments that parse but make no sense; the exit status is 2.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// Declares a command's arguments. A name with no leading dash is positional.
class Parser {
 public:
  virtual ~Parser() = default;
  virtual void flag(const char* name, bool& value, const char* help) = 0;
  virtual void option(const char* name, std::string& value, const char* help) = 0;
  virtual void option(const char* name, std::vector<std::string>& values, const char* help) = 0;
  virtual void required(const char* name, std::string& value, const char* help) = 0;
};

/// A command's result, for `--json` and for people.
struct Report {
  Json json = Json::object();
  std::string text;
  bool ok = true;
};

class Command {
 public:
  virtual ~Command() = default;
  virtual Report run() = 0;
};

/// Reads an option's finite number of 0 or more.
double parse_amount(const char* option, std::string_view text);

/// Reads an option's bytes, as `500M`, `1.5GB` or `2GiB`.
double parse_size(const char* option, const std::string& text);

/// This process's memory, by a field of /proc/self/status such as `VmRSS:`.
std::int64_t host_bytes(std::string_view field);

/// As `1.5 MB`.
std::string size_text(std::int64_t bytes);

/// Runs `parse`, and turns its Error into a UsageError about an option.
template <class Parse>
auto parse_option(const char* option, const Parse& parse) try {
  return parse();
} catch (const Error& error) {
  throw UsageError(formatted("{}: {}", option, error.what()));
}

std::unique_ptr<Command> bench_command(Parser& parser);
std::unique_ptr<Command> build_command(Parser& parser);
std::unique_ptr<Command> bundle_command(Parser& parser);
std::unique_ptr<Command> cache_command(Parser& parser);
std::unique_ptr<Command> check_command(Parser& parser);
std::unique_ptr<Command> compare_command(Parser& parser);
std::unique_ptr<Command> convert_command(Parser& parser);
std::unique_ptr<Command> export_command(Parser& parser);
std::unique_ptr<Command> info_command(Parser& parser);
std::unique_ptr<Command> inspect_command(Parser& parser);
std::unique_ptr<Command> run_command(Parser& parser);

}  // namespace opweld::cli
