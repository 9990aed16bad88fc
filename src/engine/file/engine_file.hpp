// An engine's bytes, before `write_sealed` adds their digest. docs/formats.md has the layout.
#pragma once

#include "engine/file/recipe.hpp"
#include "engine/plan/build.hpp"

namespace opweld {

inline constexpr std::int64_t engine_format = 1;

/// Whether a file starts as an engine does.
bool is_engine_file(std::string_view bytes);

/// An engine, ready to be written. Its weights are converted one at a time as they are.
class EngineWriter {
 public:
  /// `graph` is the one that the plan was built from. It is saved with the recipe.
  EngineWriter(Recipe recipe, const GraphData& graph, BuiltPlan built);

  void write(const Sink& sink) const;
  Buffer write_to_memory() const;

 private:
  std::string head_;
  std::map<std::int64_t, std::function<Buffer()>> pieces_;  ///< By offset after the head.
  std::int64_t weight_bytes_;
};

struct EngineFile {
  Buffer content;
  Recipe recipe;
  Plan plan;
  Buffer weights;  ///< The part of `content` with the plan's constants, and then the other weights.
};

/// Reads what an EngineWriter wrote.
EngineFile read_engine(Buffer content);
/// Reads only the start of it, and so cannot tell if it is damaged.
Recipe read_recipe(const Buffer& content);

/// Reads a whole file, and checks its digest.
EngineFile read_engine_file(const Path& path, FileReader read);

}  // namespace opweld
