// The conformance harness: every tactic of a pack against its operator's plain CPU body.
#pragma once

#include "opweld/pack.hpp"

namespace opweld {

struct CheckOptions {
  Device device;
  std::int64_t seed = 0;
  /// Only the cases whose names start with this.
  std::string only;
  /// Each lends its examples and its CPU body to the operator that has its name and version.
  std::vector<Operator> references;
};

/// One tactic with one combination of types.
struct CheckRow {
  std::string op;
  std::string tactic;
  std::string types;
  int runs = 0;
  double error = 0;  ///< The largest difference, over the largest magnitude in that output.
  double microseconds = 0;
  std::string failure;  ///< Empty if it passed.
  std::string failed_case;
};

struct UncheckedTactic {
  std::string op;
  std::string tactic;
  std::string reason;
};

struct CheckResult {
  std::vector<CheckRow> rows;
  std::vector<UncheckedTactic> not_run;
};

/// A case's name is `operator/tactic/types/example/sample`.
CheckResult check_pack(const Pack& pack, const CheckOptions& options);

}  // namespace opweld
