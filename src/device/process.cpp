#include "device/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "core/interruption.hpp"

namespace opweld {
namespace {

pid_t start_program(std::vector<std::string>& command, const Path& folder, Descriptor output) {
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  std::string temporary = "TMPDIR=.";
  std::vector<char*> variables{temporary.data()};
  for (char** each = environ; *each != nullptr; ++each) {
    if (!std::string_view(*each).starts_with("TMPDIR=")) variables.push_back(*each);
  }
  variables.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_addchdir_np(&actions, folder.c_str());
  ::posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, output.get(), STDERR_FILENO);
  pid_t child = 0;
  const int error =
      ::posix_spawn(&child, words[0], &actions, nullptr, words.data(), variables.data());
  ::posix_spawn_file_actions_destroy(&actions);
  errno = error;
  if (error != 0) fail_on_file("run", command[0]);
  return child;
}

// Until the writers have closed it, or the work is interrupted.
std::string read_pipe(const Descriptor& pipe) {
  constexpr int wait_milliseconds = 100;
  std::string text;
  std::array<char, 4096> block{};
  while (!poll_interruption()) {
    pollfd readable{pipe.get(), POLLIN};
    if (::poll(&readable, 1, wait_milliseconds) <= 0) continue;
    const ssize_t count = ::read(pipe.get(), block.data(), block.size());
    if (count <= 0) break;
    text.append(block.data(), count);
  }
  return text;
}

}  // namespace

Finished run_program(const Path& program, std::vector<std::string> arguments, const Path& folder) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_on_file("run", program);
  const Descriptor pipe(ends[0]);
  arguments.insert(arguments.begin(), absolute(program));
  const pid_t child = start_program(arguments, folder, Descriptor(ends[1]));
  std::string output = read_pipe(pipe);
  if (poll_interruption()) ::kill(child, SIGTERM);
  int status = 0;
  TEMP_FAILURE_RETRY(::waitpid(child, &status, 0));
  check_interruption();
  return {status == 0, std::move(output)};
}

}  // namespace opweld
