// Running another program, with no shell.
#pragma once

#include <string>
#include <vector>

#include "core/files/file.hpp"

namespace opweld {

struct Finished {
  bool succeeded = false;
  std::string output;  ///< Standard output and standard error together.
};

/// Runs it in `folder`, which is also its TMPDIR, and waits. If the work is interrupted, the
/// program is stopped.
Finished run_program(const Path& program, std::vector<std::string> arguments, const Path& folder);

}  // namespace opweld
