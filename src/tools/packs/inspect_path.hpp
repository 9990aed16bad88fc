// Finding the cubins, bundles and packs in a file, a folder or a wheel.
#pragma once

#include "bundle/producer/inspect.hpp"
#include "core/files/file.hpp"

namespace opweld {

/// By their paths inside the wheel; anything else is one item with an empty path. Empty if the path
/// is none of these. Throws for a wheel whose member paths are hostile or repeated.
std::map<std::string, Inspection> inspect_code(const Path& path);

}  // namespace opweld
