// An operator that another language describes, by answering each request with plain data.
#pragma once

#include "operator/definition.hpp"

namespace opweld {

/// One tactic, for one combination of layouts.
struct ScriptedTactic {
  /// A float argument that follows from attributes.
  struct Real {
    int launch = 0;
    int argument = 0;
    Formula formula;
    int member = -1;  ///< Which, if the argument is a record.

    static auto fields(auto& r) { return std::tie(r.launch, r.argument, r.formula, r.member); }
  };

  std::string name;
  std::string layouts = "LINEAR";  ///< As `Declaration::formats` takes them.
  Condition guard = true;
  std::vector<int> aligned;  ///< The positions of the tensors that must lie at multiples of 16.
  Dim workspace;
  std::vector<Launch> launches;
  std::vector<Real> reals;

  // A callback cannot be stored.
  std::function<void(const Call&)> callback;
  Shape numbers;  ///< Evaluated for it at each run.
  bool capturable = false;

  static auto fields(auto& w) {
    return std::tie(w.name, w.layouts, w.guard, w.aligned, w.workspace, w.launches, w.reals);
  }
};

struct Script {
  /// Its sizes may have any symbols that the inputs lack.
  std::function<ResolvedSignature(const Request&)> signature;
  /// For the request's target. Data-dependent extents of the outputs are at their bounds.
  std::function<std::vector<ScriptedTactic>(const Request&, std::span<const Operand> outputs)>
      scripted_tactics;
};

/// Adds the operator that has this schema. Its namespace must be the pack's.
void declare_script(PackBuilder& pack, const Schema& schema, const Script& script);

}  // namespace opweld
