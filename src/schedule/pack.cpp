#include "opweld/pack.hpp"

#include "core/text.hpp"
#include "schedule/direct_caller.hpp"

namespace opweld {
namespace {

const std::string& checked_namespace(const std::string& name) {
  validate_namespace(name);
  return name;
}

}  // namespace

const DefinitionPointer& find_operator(const std::vector<DefinitionPointer>& operators,
                                       const OperatorId& id) {
  for (const DefinitionPointer& candidate : operators) {
    if (candidate->schema().id == id) return candidate;
  }
  fail("it needs {} (version {}); pass the pack that declares it, with EngineOptions::packs",
       id.name, id.version);
}

Operator::Operator(DefinitionPointer definition)
    : state_(std::make_shared<DirectCaller>(std::move(definition))) {}

std::string Operator::name() const { return definition_of(*this)->name(); }

int Operator::version() const { return definition_of(*this)->schema().id.version; }

const DefinitionPointer& definition_of(const Operator& op) { return state_of(op).definition(); }

std::vector<Tensor> Operator::operator()(const std::vector<std::optional<Tensor>>& inputs,
                                         const Attributes& attributes,
                                         const CallOptions& options) const {
  return state_->call(inputs, attributes, options);
}

Pack::Pack(const std::string& name, const std::function<void(PackBuilder&)>& declare)
    : Pack(name, declare_operators(checked_namespace(name), declare, "")) {}

Pack::Pack(std::string name, const std::vector<DefinitionPointer>& definitions)
    : name_(std::move(name)) {
  for (const DefinitionPointer& each : definitions)
    operators_.push_back(from_state<Operator>(each));
}

const Operator& Pack::op(std::string_view name, int version) const {
  const bool qualified = name.find("::") != std::string_view::npos;
  const std::string wanted = qualified ? std::string(name) : formatted("{}::{}", name_, name);
  const Operator* best = nullptr;
  std::vector<int> versions;
  for (const Operator& candidate : operators_) {
    if (definition_of(candidate)->name() != wanted) continue;
    versions.push_back(candidate.version());
    const bool newest = best == nullptr || candidate.version() > best->version();
    if (version == 0 ? newest : candidate.version() == version) best = &candidate;
  }
  if (best != nullptr) return *best;
  if (!versions.empty()) fail("{} has no version {}; it has {}", wanted, version, join(versions));
  std::vector<std::string> names;
  for (const Operator& candidate : operators_) names.push_back(candidate.name());
  fail("there is no operator {}{}; the pack has {}", wanted, suggestion(wanted, names),
       join(names));
}

}  // namespace opweld
