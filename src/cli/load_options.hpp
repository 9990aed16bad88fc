// The arguments with which `bench` offers load, and its report of that.
#pragma once

#include "cli/command.hpp"
#include "cli/load.hpp"

namespace opweld::cli {

class LoadOptions {
 public:
  explicit LoadOptions(Parser& parser);

  /// All but its requests; nothing if no load is asked for.
  std::optional<Load> load() const;
  /// Those of `--lengths`; empty if it is not given.
  std::vector<std::int64_t> lengths() const;
  /// Warms up, and then offers the load.
  void measure(const Load& load, const Engine& engine, Report& report) const;

 private:
  std::string rate_;
  std::string concurrency_;
  std::string seconds_;
  std::string warm_up_;
  std::string requests_;
  std::string lengths_;
  std::string bad_;
  std::string cancel_;
  std::vector<std::string> outputs_;
  bool unbatched_ = false;
};

}  // namespace opweld::cli
