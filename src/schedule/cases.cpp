#include "schedule/cases.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "schedule/schedule.hpp"

namespace opweld {
namespace {

using InputKind = InputSchema::Kind;
using Types = std::vector<DType>;

constexpr std::size_t max_combinations = 4096;

Types types_of(const InputSchema& input, const Example& example) {
  for (const Example::Input& given : example.inputs) {
    if (given.name == input.name && given.dtype) return {*given.dtype};
  }
  Types types = input.types;
  for (std::size_t i = 0; input.types.empty() && i < std::tuple_size_v<ElementTypes>; ++i) {
    types.push_back(static_cast<DType>(i));
  }
  return types;
}

// One type for each declared input that the example has.
std::vector<Types> combinations(const Schema& schema, const Example& example, bool in_step) {
  std::vector<Types> result(1);
  for (std::size_t i = 0; i < schema.inputs.size(); ++i) {
    const auto is_given = [&](std::size_t position) {
      return std::any_of(
          example.inputs.begin(), example.inputs.end(),
          [&](const Example::Input& input) { return input.name == schema.inputs[position].name; });
    };
    std::size_t leader = 0;
    while (leader < i &&
           !(in_step && is_given(leader) &&
             types_of(schema.inputs[leader], example) == types_of(schema.inputs[i], example))) {
      ++leader;
    }
    std::vector<Types> longer;
    for (const Types& start : result) {
      for (const DType dtype : !is_given(i) ? Types{f32}
                               : leader < i ? Types{start[leader]}
                                            : types_of(schema.inputs[i], example)) {
        longer.emplace_back(start).push_back(dtype);
      }
    }
    if (longer.size() > max_combinations && !in_step) return combinations(schema, example, true);
    result = std::move(longer);
  }
  return result;
}

Case make_case(const Schema& schema, const Example& example, const Types& types) {
  std::vector<Operand> operands;
  Case result;
  for (std::size_t i = 0; i < schema.inputs.size(); ++i) {
    for (const Example::Input& input : example.inputs) {
      if (input.name != schema.inputs[i].name) continue;
      operands.push_back(schema.inputs[i].kind == InputKind::shape
                             ? shape_operand(input.shape)
                             : dense_operand(types[i], input.shape));
      result.ranges.emplace_back(input.low, input.high);
    }
    operands.resize(std::max(operands.size(), i + 1), absent_operand());
    result.ranges.resize(operands.size());
  }
  result.request = make_request(schema, std::move(operands), by_name(example.attributes));
  return result;
}

}  // namespace

std::vector<Case> cases_of(const Definition& definition, const Example& example,
                           TypeCoverage coverage, std::string* refusal) {
  const Schema& schema = definition.schema();
  std::vector<Types> tried = combinations(schema, example, coverage == TypeCoverage::in_step);
  if (coverage == TypeCoverage::in_step) {
    const std::vector<Types> all = combinations(schema, example, false);
    for (const std::size_t third : {all.size() / 3, all.size() * 2 / 3}) {
      if (std::count(tried.begin(), tried.end(), all[third]) == 0) tried.push_back(all[third]);
    }
  }
  std::vector<Case> cases;
  for (const Types& types : tried) {
    try {
      Case made = make_case(schema, example, types);
      definition.signature(made.request);
      cases.push_back(std::move(made));
    } catch (const Error& error) {
      if (refusal != nullptr && refusal->empty()) *refusal = error.what();
    }
  }
  return cases;
}

Request with_unknown_addresses(const Definition& definition, Request request) {
  request.destinations = definition.signature(request).outputs;
  int region = 0;
  for (auto* operands : {&request.inputs, &request.destinations}) {
    for (Operand& operand : *operands) operand.address = unknown_address(region++, operand.dtype);
  }
  return request;
}

std::vector<Example> guessed_examples(const Schema& schema,
                                      const std::vector<NamedAttribute>& attributes,
                                      std::size_t rank, std::int64_t max_extent) {
  const auto is_optional = [](const InputSchema& input) {
    return input.kind == InputKind::optional;
  };
  const bool has_optional = std::any_of(schema.inputs.begin(), schema.inputs.end(), is_optional);
  std::vector<Example> examples;
  for (Shape shape; shape.size() <= rank;
       shape.push_back(Dim::symbol(formatted("d{}", shape.size()), 0, max_extent))) {
    for (int omits = 0; omits <= (has_optional ? 1 : 0); ++omits) {
      Example& example = examples.emplace_back(Example{{}, attributes});
      for (const InputSchema& input : schema.inputs) {
        const int copies = input.kind == InputKind::variadic ? 2
                           : is_optional(input)              ? 1 - omits
                                                             : 1;
        example.inputs.insert(example.inputs.end(), copies, {{input.name, shape}});
      }
    }
  }
  return examples;
}

}  // namespace opweld
