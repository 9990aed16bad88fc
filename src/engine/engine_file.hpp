// An engine's bytes, before `write_sealed` adds their digest. docs/formats.md has the layout.
#pragma once

#include "engine/build.hpp"

namespace opweld {

inline constexpr std::int64_t engine_format = 1;

/// Whether a file starts as an engine does.
bool is_engine_file(std::string_view bytes);

void write_engine(const BuiltPlan& built, const Sink& sink);

struct EngineFile {
  Buffer content;
  Plan plan;
  Buffer constants;  ///< A part of `content`.
};

/// Reads what `write_engine` wrote.
EngineFile read_engine(Buffer content);

/// Reads a whole file, and checks its digest.
EngineFile read_engine_file(const Path& path);

}  // namespace opweld
