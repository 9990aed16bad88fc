// Going to and from 8 bits.
#pragma once

#include <string>
#include <vector>

#include "opweld/dtype.hpp"

namespace opweld {

inline std::vector<DType> eight_bits() { return {i8, f8e4m3}; }

/// The type that an attribute `to` names. Throws unless it is accepted.
DType type_among(const std::string& name, const std::vector<DType>& accepted);

}  // namespace opweld
