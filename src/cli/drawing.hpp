// `inspect --draw`: an engine's picture, coloured by a report of another command.
#pragma once

#include "cli/command.hpp"

namespace opweld::cli {

struct DrawingRequest {
  std::string picture;  ///< The file to write.
  std::string colors;   ///< A file with the JSON of `bench --profile` or `run --reference`.
};

Report draw_engine(const std::string& engine, const DrawingRequest& request);

}  // namespace opweld::cli
