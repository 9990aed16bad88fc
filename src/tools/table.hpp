// Tables for people to read.
#pragma once

#include <string>
#include <vector>

namespace opweld {

/// Rows of cells, with the columns lined up.
std::string aligned_table(const std::vector<std::vector<std::string>>& rows);

}  // namespace opweld
