// libFuzzer's entry points. `--parser=NAME` picks the target; scripts/fuzz runs each.
#include "fuzz/targets.hpp"
#include "opweld/error.hpp"

namespace {

std::string chosen;

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  constexpr std::string_view option = "--parser=";
  for (const std::string_view argument : std::span(*arguments, *count)) {
    if (argument.starts_with(option)) chosen = argument.substr(option.size());
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) try {
  opweld::test::parsers().at(chosen)(opweld::test::buffer_of({data, size}));
  return 0;
} catch (const opweld::Error&) {
  return 0;
}
