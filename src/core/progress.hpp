// Telling a person at a terminal how long work is going.
#pragma once

#include <chrono>
#include <string_view>

namespace opweld {

/// One line on standard error, if that is a terminal. It is erased at the end.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// Replaces the line, once the work has taken long enough for anyone to wonder.
  void update(std::string_view text);
  /// Replaces it at once.
  void show(std::string_view text);

 private:
  std::chrono::steady_clock::time_point due_;
  bool is_terminal_;
  bool is_shown_ = false;
};

}  // namespace opweld
