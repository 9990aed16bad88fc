// Telling whether weights have changed.
#pragma once

#include "opweld/tensor.hpp"

namespace opweld {

/// Of their types, shapes and elements, wherever those lie. Little of a mapped file is in memory at
/// a time.
std::string digest_of_weights(const std::vector<Tensor>& weights);

/// Throws unless the digests from before and after a build are equal.
void require_unchanged(const std::string& before, const std::string& after);

}  // namespace opweld
