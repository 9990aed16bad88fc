#include "tools/packs/pack_kernels.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "schedule/cases.hpp"
#include "schedule/launch.hpp"

namespace opweld {
namespace {

// Equal extents stay equal, and nothing else is known of them.
Example generalised(Example example, const Schema& schema) {
  std::vector<Dim> seen;
  for (Example::Input& input : example.inputs) {
    const bool is_shape =
        schema.inputs[schema.input_position(input.name)].kind == InputSchema::Kind::shape;
    for (Dim& extent : input.shape) {
      if (is_shape && extent.min() < 0) continue;
      const auto is_it = [&](const Dim& other) { return identical(other, extent); };
      if (std::none_of(seen.begin(), seen.end(), is_it)) seen.push_back(extent);
      extent = Dim::symbol(
          formatted("d{}", std::find_if(seen.begin(), seen.end(), is_it) - seen.begin()));
    }
  }
  return example;
}

Example without_optional_inputs(Example example, const Schema& schema) {
  std::erase_if(example.inputs, [&](const Example::Input& input) {
    return schema.inputs[schema.input_position(input.name)].kind == InputSchema::Kind::optional;
  });
  return example;
}

// The same attributes, and then those with each bool the other way.
std::vector<Example> with_flipped_bools(const Example& example, const Schema& schema) {
  std::vector<Example> examples{
      {example.inputs, complete_attributes(schema, by_name(example.attributes))}};
  constexpr std::size_t most = 16;
  for (std::size_t i = 0; i < schema.attributes.size() && examples.size() < most; ++i) {
    if (type_name(schema.attributes[i].value) != "bool") continue;
    for (Example flipped : std::vector(examples)) {
      flipped.attributes[i].value = !flipped.attributes[i].value.as<bool>();
      examples.push_back(std::move(flipped));
    }
  }
  return examples;
}

std::vector<Example> probes_of(const Schema& schema) {
  std::vector<Example> starts;
  for (const Example& example : schema.examples) {
    starts.push_back(generalised(example, schema));
    starts.push_back(without_optional_inputs(starts.back(), schema));
  }
  // A required attribute is tried as zero, which is the value that a schema holds for it.
  const std::vector<NamedAttribute>& attributes =
      schema.examples.empty() ? schema.attributes : schema.examples[0].attributes;
  for (Example& guess : guessed_examples(schema, attributes, max_rank, Dim::unbounded)) {
    starts.push_back(std::move(guess));
  }
  std::vector<Example> probes;
  for (const Example& start : starts) {
    for (Example& probe : with_flipped_bools(start, schema)) probes.push_back(std::move(probe));
  }
  return probes;
}

}  // namespace

PackKernels::PackKernels(const Pack& pack, const std::vector<int>& architectures)
    : architectures_(architectures) {
  for (const Operator& op : pack.operators()) {
    about(op.name(), [&] { add_operator(*definition_of(op)); });
  }
}

void PackKernels::add_operator(const Definition& definition) {
  const Schema& schema = definition.schema();
  for (const Example& example : schema.examples) {
    std::string refusal;
    const std::vector<Case> cases = cases_of(definition, example, TypeCoverage::all, &refusal);
    if (cases.empty()) fail("it refuses its own example: {}", refusal);
    for (const Case& each : cases) add_uses(definition, each.request);
  }
  bool is_reached = !schema.examples.empty();
  std::string refusal;
  for (const Example& probe : probes_of(schema)) {
    for (const Case& each : cases_of(definition, probe, TypeCoverage::all, &refusal)) {
      try {
        add_uses(definition, each.request);
        is_reached = true;
      } catch (const Error& error) {
        refusal = error.what();
      }
    }
  }
  if (!is_reached) {
    fail("give it an example(), since it refuses inputs that all have one shape: {}", refusal);
  }
}

void PackKernels::add_uses(const Definition& definition, Request request) {
  request = with_unknown_addresses(definition, std::move(request));
  request.is_for_any_shape = true;
  for (const int architecture : architectures_) {
    request.target = cuda_target(architecture);
    for (const ResolvedTactic& tactic : definition.tactics(request)) {
      const std::string user = formatted("the tactic {} of {}", tactic.name, definition.name());
      for (const Launch& launch : tactic.launches) {
        if (!launch.is_memset()) uses_.push_back({user, architecture, launch, tactic.operands});
      }
    }
  }
}

std::map<int, std::map<WantedKernel, std::string>> PackKernels::wanted() const {
  std::map<int, std::map<WantedKernel, std::string>> kernels;
  for (const Use& use : uses_) {
    kernels[use.architecture].try_emplace({use.launch.entry, use.launch.source}, use.user);
  }
  return kernels;
}

void PackKernels::check_arguments(const Bundle& bundle) const {
  for (const Use& use : uses_) {
    Launch launch = use.launch;
    launch.kernel =
        bundle.find(bundle_entry(launch.entry, launch.source), use.architecture, 0).kernels.at(0);
    about(use.user, [&] { opweld::check_arguments(launch, use.operands, {}); });
  }
}

}  // namespace opweld
