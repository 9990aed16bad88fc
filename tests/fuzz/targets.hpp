// Each parser of ours, as a function of untrusted bytes.
#pragma once

#include <map>
#include <string>

#include "opweld/tensor.hpp"

namespace opweld::test {

/// Each reads the bytes and all that it made of them, or throws an Error. Its seeds are in the
/// folder of its name under tests/fixtures.
const std::map<std::string, void (*)(const Buffer&)>& parsers();

/// A copy in memory of exactly its size, so that ASan sees a read past the end.
Buffer buffer_of(std::string_view bytes);

}  // namespace opweld::test
