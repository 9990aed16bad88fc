#include "tools/packs/freeze.hpp"

#include "bundle/producer/produce.hpp"
#include "core/text.hpp"
#include "schedule/launch.hpp"

namespace opweld {
namespace {

// Calls `visit(case, architecture, launch)` for each kernel.
template <class Visit>
void for_each_kernel(FrozenOperator& frozen, const Visit& visit) {
  for (FrozenCase& each : frozen.cases) {
    for (FrozenCase::Tactics& tactics : each.tactics) {
      for (ScriptedTactic& scripted : tactics.scripted_tactics) {
        for (Launch& launch : scripted.launches) {
          if (launch.is_memset()) continue;
          about(frozen.schema.id.name, [&] { visit(each, tactics.architecture, launch); });
        }
      }
    }
  }
}

// A host that asks for types before it gives shapes tries these.
void add_examples(FrozenOperator& frozen) {
  for (const FrozenCase& each : frozen.cases) {
    Attributes attributes = by_name(each.attributes);
    attributes.merge(by_name(frozen.schema.attributes));
    Example& example = frozen.schema.examples.emplace_back();
    example.attributes = complete_attributes(frozen.schema, attributes);
    for (const Operand& input : each.inputs) example.inputs.push_back({{input.name, input.shape}});
  }
}

// So that a check can tell which cases it did not reach.
void name_tactics(FrozenOperator& frozen) {
  frozen.schema.tactics.clear();
  for (const FrozenCase& each : frozen.cases)
    frozen.schema.tactics.push_back({frozen_case_name(frozen, each), Device::Kind::cuda});
}

}  // namespace

Members freeze(std::vector<FrozenOperator> operators, const std::string& triton_version) {
  BundleRecipe recipe{.triton_version = triton_version};
  std::set<std::string> entries;
  for (FrozenOperator& frozen : operators) {
    add_examples(frozen);
    name_tactics(frozen);
    recipe.operators.push_back(to_string(frozen.schema));
    for_each_kernel(frozen, [&](const FrozenCase&, int architecture, Launch& launch) {
      if (!launch.binary) {
        recipe.kernels[architecture].try_emplace({launch.entry, launch.source},
                                                 frozen.schema.id.name);
      } else if (entries.insert(launch.entry).second) {
        recipe.images.push_back(std::move(*launch.binary));
      }
      launch.binary.reset();
    });
  }
  recipe.data[frozen_member] = wire::encode(wire::List<FrozenOperator>{operators});
  Members members = produce_bundle(recipe).members;

  const Bundle bundle(members);
  for (FrozenOperator& frozen : operators) {
    for_each_kernel(frozen, [&](const FrozenCase& each, int architecture, Launch& launch) {
      const std::string entry = bundle_entry(launch.entry, launch.source);
      launch.kernel =
          bundle.find(entry, architecture, std::numeric_limits<int>::max()).kernels.at(0);
      std::vector<Operand> operands = each.inputs;
      operands.insert(operands.end(), each.signature.outputs.begin(), each.signature.outputs.end());
      check_arguments(launch, operands, {});
    });
  }
  return members;
}

}  // namespace opweld
