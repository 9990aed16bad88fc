#include "frozen/frozen.hpp"

#include <algorithm>

#include "core/dim/dim_node.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

// A case that a request may fall in, and what the case's symbols then stand for.
class Match {
 public:
  Match(const FrozenCase& frozen, const Request& request) : frozen_(&frozen) {
    for (std::size_t i = 0; i < frozen.inputs.size(); ++i)
      add_input(frozen.inputs[i], request.inputs.at(i));
    // Every case must call its sizes by the same names.
    for (const Size& size : frozen.signature.sizes) {
      values_.emplace(symbol_name(size.symbol), Dim::symbol(formatted("#{}", size.output)));
    }
    const Attributes fixed = by_name(frozen.attributes);
    for (std::size_t i = 0; i < request.attributes.size(); ++i) {
      const NamedAttribute& given = request.attributes[i];
      const auto found = fixed.find(given.name);
      if (found == fixed.end()) values_[scalar_symbol(i)] = bits_of(given.value);
      holds_ = holds_ && (found == fixed.end() || found->second == given.value);
    }
  }

  const FrozenCase& frozen() const { return *frozen_; }
  const Condition& holds() const { return holds_; }

  /// Puts the request's terms in every Dim of some plain data.
  template <class T>
  void translate(T& data) const {
    if constexpr (std::is_same_v<T, Dim>) {
      data = substitute(data, [&](const Dim& symbol) {
        const auto found = values_.find(symbol_name(symbol));
        return found != values_.end() ? found->second : symbol;
      });
    } else if constexpr (std::is_same_v<T, Condition>) {
      Dim indicator = data.indicator();
      translate(indicator);
      data = Condition(indicator);
    } else if constexpr (wire::is_list<T>) {
      for (auto& item : data) translate(item);
    } else if constexpr (requires { T::fields(data); }) {
      std::apply([&](auto&... members) { (translate(members), ...); }, T::fields(data));
    }
  }

 private:
  void add_input(const Operand& stated, const Operand& given) {
    holds_ = holds_ && stated.dtype == given.dtype && stated.scale == given.scale &&
             stated.shape.size() == given.shape.size();
    for (std::size_t axis = 0; axis < stated.shape.size() && !holds_.never(); ++axis) {
      const Dim& range = stated.shape[axis];
      const Dim& extent = given.shape[axis];
      holds_ = holds_ && extent >= range.min() &&
               (range.max() == Dim::unbounded || extent <= range.max());
      if (!range.is_constant()) values_.emplace(symbol_name(range), extent);
    }
  }

  const FrozenCase* frozen_;
  Condition holds_ = true;
  std::map<std::string, Dim, std::less<>> values_;
};

// As `(x: f16[?,1:4096], pads=[1,1])`.
std::string text_of(const FrozenCase& frozen) {
  const auto range = [](const Dim& extent) {
    if (extent.is_constant()) return to_string(extent);
    const bool is_open = extent.max() == Dim::unbounded;
    return is_open && extent.min() == 0
               ? "?"
               : formatted("{}:{}", extent.min(), is_open ? "" : std::to_string(extent.max()));
  };
  std::vector<std::string> parts;
  for (const Operand& input : frozen.inputs) {
    parts.push_back(
        formatted("{}: {}[{}]", input.name, input.dtype, join(input.shape, ",", range)));
  }
  for (const NamedAttribute& each : frozen.attributes)
    parts.push_back(formatted("{}={}", each.name, each.value));
  return "(" + join(parts) + ")";
}

std::string only_these(const FrozenOperator& frozen) {
  return "it was built only for " +
         join(frozen.cases, " and ", [](const FrozenCase& each) { return text_of(each); });
}

// Those up to the first that always holds.
std::vector<Match> matches_of(const FrozenOperator& frozen, const Request& request) {
  std::vector<Match> matches;
  for (const FrozenCase& each : frozen.cases) {
    Match match(each, request);
    if (match.holds().never()) continue;
    matches.push_back(std::move(match));
    if (matches.back().holds().always()) break;
  }
  if (!matches.empty()) return matches;
  std::vector<std::string> given;
  for (const Operand& input : request.inputs)
    given.push_back(formatted("{}: {}", input.name, input));
  for (const NamedAttribute& each : request.attributes)
    given.push_back(formatted("{}={}", each.name, each.value));
  fail("{}, not for ({})", only_these(frozen), join(given));
}

// `signature` becomes `preferred` where `condition` holds.
void overlay(ResolvedSignature& signature, const Condition& condition,
             const ResolvedSignature& preferred) {
  const auto is_alike = [](const Operand& a, const Operand& b) {
    return a.dtype == b.dtype && a.shape.size() == b.shape.size();
  };
  if (!std::ranges::equal(signature.outputs, preferred.outputs, is_alike) ||
      signature.sizes.size() != preferred.sizes.size()) {
    fail("these inputs may fall in two of its cases, whose outputs differ in type or rank");
  }
  const auto choose = [&](Dim& dim, const Dim& other) { dim = select(condition, other, dim); };
  for (std::size_t i = 0; i < signature.outputs.size(); ++i) {
    Shape& shape = signature.outputs[i].shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      choose(shape[axis], preferred.outputs[i].shape[axis]);
  }
  for (std::size_t i = 0; i < signature.sizes.size(); ++i) {
    choose(signature.sizes[i].upper, preferred.sizes[i].upper);
    choose(signature.sizes[i].typical, preferred.sizes[i].typical);
  }
  for (Constraint& rule : signature.constraints) rule.holds = condition || rule.holds;
  for (const Constraint& rule : preferred.constraints)
    signature.constraints.push_back({!condition || rule.holds, rule.message});
}

ResolvedSignature signature_for(const FrozenOperator& frozen, const Request& request) {
  const std::vector<Match> matches = matches_of(frozen, request);
  ResolvedSignature signature;
  Condition covered = false;
  for (auto match = matches.rbegin(); match != matches.rend(); ++match) {
    ResolvedSignature own = match->frozen().signature;
    match->translate(own);
    if (match == matches.rbegin()) {
      signature = std::move(own);
    } else {
      overlay(signature, match->holds(), own);
    }
    covered = covered || match->holds();
  }
  signature.constraints.insert(signature.constraints.begin(), {covered, only_these(frozen)});
  return signature;
}

// The newest that is not newer than the GPU. If its kernels do not run there, the bundle says so.
const std::vector<ScriptedTactic>& scripted_tactics_on(const FrozenCase& frozen, int architecture) {
  const FrozenCase::Tactics* best = &frozen.tactics.at(0);
  for (const FrozenCase::Tactics& each : frozen.tactics) {
    if (each.architecture <= architecture) best = &each;
  }
  return best->scripted_tactics;
}

std::vector<ScriptedTactic> scripted_tactics_for(const FrozenOperator& frozen,
                                                 const Request& request) {
  if (!request.target.is_cuda())
    fail("it runs only on a GPU, since a pack cannot hold a CPU body that is Python");
  std::vector<ScriptedTactic> scripted_tactics;
  Condition is_taken = false;
  for (const Match& match : matches_of(frozen, request)) {
    for (ScriptedTactic scripted :
         scripted_tactics_on(match.frozen(), request.target.architecture)) {
      match.translate(scripted);
      scripted.guard = scripted.guard && match.holds() && !is_taken;
      scripted.name = formatted("{}: {}", frozen_case_name(frozen, match.frozen()), scripted.name);
      scripted_tactics.push_back(std::move(scripted));
    }
    is_taken = is_taken || match.holds();
  }
  return scripted_tactics;
}

}  // namespace

std::string frozen_case_name(const FrozenOperator& frozen, const FrozenCase& each) {
  return formatted("case {}", &each - frozen.cases.data() + 1);
}

void declare_frozen(PackBuilder& pack, const FrozenOperator& frozen) {
  const auto kept = std::make_shared<const FrozenOperator>(frozen);
  declare_script(pack, frozen.schema,
                 {[kept](const Request& request) { return signature_for(*kept, request); },
                  [kept](const Request& request, std::span<const Operand>) {
                    return scripted_tactics_for(*kept, request);
                  }});
}

}  // namespace opweld
