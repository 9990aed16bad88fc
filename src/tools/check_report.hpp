// A check's result, for people and as JSON.
#pragma once

#include "core/json.hpp"
#include "tools/check.hpp"

namespace opweld {

struct CheckReport {
  Json json;
  std::string text;
  bool ok = true;
};

/// A failure says how to replay it: by `command` with its options, or, if that is empty, by the
/// keywords of Python's `check`.
CheckReport check_report(const CheckResult& result, const CheckOptions& options,
                         const std::string& command);

}  // namespace opweld
