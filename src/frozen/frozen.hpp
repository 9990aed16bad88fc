// A script's answers to some symbolic requests, which serve without the script.
#pragma once

#include "frozen/script.hpp"

namespace opweld {

/// The member of a pack's bundle that holds a `wire::List<FrozenOperator>`.
inline constexpr const char* frozen_member = "operators.frozen";

struct FrozenCase {
  struct Tactics {
    int architecture = 0;
    std::vector<ScriptedTactic> scripted_tactics;

    static auto fields(auto& t) { return std::tie(t.architecture, t.scripted_tactics); }
  };

  /// Each extent is a number, or a symbol of its own whose bounds are the range that it takes.
  std::vector<Operand> inputs;
  /// Those that must have these values. An int that is not among them is its `scalar_symbol`.
  std::vector<NamedAttribute> attributes;
  ResolvedSignature signature;
  std::vector<Tactics> tactics;  ///< By rising architecture.

  static auto fields(auto& c) { return std::tie(c.inputs, c.attributes, c.signature, c.tactics); }
};

struct FrozenOperator {
  Schema schema;
  std::vector<FrozenCase> cases;

  static auto fields(auto& o) { return std::tie(o.schema, o.cases); }
};

/// What the names of a case's tactics start with.
std::string frozen_case_name(const FrozenOperator& frozen, const FrozenCase& each);

void declare_frozen(PackBuilder& pack, const FrozenOperator& frozen);

/// Declares those in the bundle of the pack that this code is linked into.
void declare_own_frozen(PackBuilder& pack);

}  // namespace opweld
