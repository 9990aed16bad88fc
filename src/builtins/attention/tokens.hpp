// The operators with which an engine leaves out padding. They are no part of the built-in pack.
#pragma once

#include "operator/definition.hpp"

namespace opweld {

/// - `number_tokens(mask)` gives `count`, of the real tokens, and `places`: [batch, positions + 1]
///   counts of those that come earlier.
/// - `pack_tokens(x, places, [count])` takes [batch, positions, ...] to [count, ...].
/// - `unpack_tokens(x, places)` takes it back, with zeros for the padding.
/// - `packed_attention(q, k, v, places)` is on [count, heads, size], for tensor cores only.
///   With `to`, it rounds as `rounded_attention` does.
const std::vector<DefinitionPointer>& token_operators();

}  // namespace opweld
