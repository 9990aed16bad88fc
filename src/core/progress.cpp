#include "core/progress.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "core/text.hpp"

namespace opweld {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

void replace_line(const std::string& line) {
  static_cast<void>(std::fputs(formatted("\x1b[K{}\r", line).c_str(), stderr));
}

}  // namespace

Progress::Progress() : due_(Clock::now() + 500ms), is_terminal_(::isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (is_shown_) replace_line("");
}

void Progress::update(std::string_view text) {
  if (is_terminal_ && Clock::now() >= due_) show(text);
}

void Progress::show(std::string_view text) {
  if (!is_terminal_) return;
  winsize window{};
  ::ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
  // A line that wraps could not be replaced.
  std::string line = escaped(formatted("opweld: {}", text));
  line.resize(std::min<std::size_t>(
      {line.size(), line.find('\n'), window.ws_col > 0 ? window.ws_col - 1U : 79U}));
  replace_line(line);
  is_shown_ = true;
  due_ = Clock::now() + 50ms;
}

}  // namespace opweld
