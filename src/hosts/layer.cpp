#include "hosts/layer.hpp"

#include <algorithm>

#include "core/layout.hpp"
#include "core/text.hpp"
#include "schedule/cases.hpp"

namespace opweld {
namespace {

using Types = std::vector<DType>;

constexpr std::size_t max_combinations = 4096;

// Combinations that use one type for as many inputs as possible come first, so that an operator
// with many inputs seldom has to try them all.
std::vector<Types> combinations(const std::vector<Types>& choices) {
  std::vector<Types> all(1);
  for (const Types& choice : choices) {
    std::vector<Types> longer;
    for (const Types& start : all) {
      for (const DType dtype : choice) longer.emplace_back(start).push_back(dtype);
    }
    if (longer.size() > max_combinations) {
      std::stable_partition(longer.begin(), longer.end(), [](const Types& types) {
        return std::count(types.begin(), types.end(), types.back()) > std::ssize(types) / 2;
      });
      longer.resize(max_combinations);
    }
    all = std::move(longer);
  }
  return all;
}

std::optional<Layer::Shapes> shapes_in(const Example& example, const Layer& layer,
                                       std::size_t inputs) {
  const auto find = [&](const std::string& name) {
    return std::find_if(example.inputs.begin(), example.inputs.end(),
                        [&](const Example::Input& input) { return input.name == name; });
  };
  Layer::Shapes shapes;
  for (std::size_t i = 0; i < inputs; ++i) {
    const auto found = find(layer.schema().input_at(layer.position_of(i)).name);
    if (found == example.inputs.end() && !layer.omits(i)) return std::nullopt;
    shapes.tensors.push_back({layer.omits(i) ? Shape() : found->shape});
  }
  for (const InputSchema& input : layer.schema().inputs) {
    if (input.kind != InputSchema::Kind::shape) continue;
    if (find(input.name) == example.inputs.end()) return std::nullopt;
    shapes.values.push_back({find(input.name)->shape});
  }
  return shapes;
}

bool is_as_its_layout_says(const Operand& operand) {
  return !operand.present || operand.has_values || facts_of(operand.layout).blocked ||
         same_strides(operand.shape, operand.strides,
                      layout_strides(operand.shape, operand.layout));
}

bool needs_no_copy(const ResolvedTactic& tactic) {
  return tactic.body != ResolvedTactic::Body::view &&
         std::all_of(tactic.operands.begin(), tactic.operands.end(), is_as_its_layout_says);
}

}  // namespace

Dim extent_at(std::size_t input, std::size_t axis, std::optional<std::int64_t> known) {
  return known ? Dim(*known) : Dim::symbol(formatted("input{}[{}]", input, axis));
}

Dim value_at(std::size_t input, std::size_t index, std::optional<std::int64_t> known) {
  return known ? Dim(*known) : Dim::symbol(formatted("shape{}[{}]", input, index), -Dim::unbounded);
}

Shape symbolic_shape(std::size_t input, const Extents& shape) {
  Shape result;
  for (const std::int64_t extent : shape) {
    result.push_back(
        extent_at(input, result.size(), extent < 0 ? std::nullopt : std::optional(extent)));
  }
  return result;
}

bool holds_size(const ResolvedSignature& signature, std::size_t output) {
  return std::ranges::count(signature.sizes, static_cast<int>(output), &Size::output) > 0;
}

DType Layer::host_type(const ResolvedSignature& signature, std::size_t output) const {
  return narrows_sizes && holds_size(signature, output) ? i32 : signature.outputs.at(output).dtype;
}

std::size_t Layer::position_of(std::size_t input) const {
  std::size_t position = 0;
  while (schema().input_at(position).kind == InputSchema::Kind::shape || input-- > 0) ++position;
  return position;
}

bool Layer::omits(std::size_t input) const {
  return std::count(facts.omitted.begin(), facts.omitted.end(), position_of(input)) > 0;
}

Target Layer::target() const try {
  return target_of(device == Device::Kind::cuda ? current_gpu() : Device::cpu());
} catch (const Error&) {
  const std::vector<Manifest::Entry>& images = definition()->bundle().manifest().images;
  return cuda_target(images.empty() ? 90 : images.back().architecture);
}

Request Layer::request_for(const Shapes& shapes, const Types& types) const {
  std::vector<Operand> operands(schema().inputs.size(), absent_operand());
  auto values = shapes.values.begin();
  for (std::size_t i = 0; i < operands.size() && values != shapes.values.end(); ++i) {
    if (schema().inputs[i].kind == InputSchema::Kind::shape)
      operands[i] = shape_operand((values++)->items);
  }
  if (values != shapes.values.end())
    fail("it was given {} shape inputs, which is too many", shapes.values.size());
  for (std::size_t i = 0; i < types.size(); ++i) {
    operands.resize(std::max(operands.size(), position_of(i) + 1), absent_operand());
    if (!omits(i)) operands[position_of(i)] = dense_operand(types[i], shapes.tensors.at(i).items);
  }
  return make_request(schema(), std::move(operands), by_name(facts.attributes));
}

std::vector<Layer::Shapes> Layer::likely_shapes(std::size_t inputs) const {
  if (facts.shapes.size() == inputs && inputs + facts.values.size() > 0)
    return {{facts.shapes, facts.values}};
  std::vector<Example> examples = schema().examples;
  std::vector<Example> guesses = guessed_examples(schema(), {}, max_rank, Dim::unbounded);
  // A scalar comes last, since it can change the type of a formula's result.
  examples.insert(examples.end(), guesses.rbegin(), guesses.rend());
  std::vector<Shapes> all;
  for (const Example& example : examples) {
    if (std::optional<Shapes> shapes = shapes_in(example, *this, inputs))
      all.push_back(std::move(*shapes));
  }
  return all;
}

Types Layer::likely_types(std::size_t input) const {
  const bool is_known = input < facts.types.size();
  const auto is_model_float = [](DType dtype) {
    return dtype == f32 || dtype == f16 || dtype == bf16;
  };
  Types types = is_known ? Types{facts.types[input]} : Types();
  for (const DType dtype : {f32, f16, bf16, i32, i64, i8, u8, boolean, f8e4m3}) {
    const bool may_be =
        !is_known || (dtype != types[0] && is_model_float(dtype) && is_model_float(types[0]));
    if (may_be && (omits(input) || schema().takes(position_of(input), dtype)))
      types.push_back(dtype);
  }
  return types;
}

std::optional<std::string> Layer::search(const std::vector<Shapes>& shapes,
                                         const std::vector<Types>& types,
                                         const Accept& accept) const {
  std::string refusal;
  for (const Shapes& each : shapes) {
    for (const Types& combination : combinations(types)) {
      try {
        Request request = request_for(each, combination);
        if (accept(request, definition()->signature(request))) return std::nullopt;
      } catch (const Error& error) {
        if (refusal.empty()) refusal = error.what();
      }
    }
  }
  return refusal.empty() ? "it takes none of these types" : refusal;
}

std::vector<ResolvedTactic> Layer::tactics_for(Request request, PluginTensors first,
                                               std::size_t inputs) const {
  request = with_unknown_addresses(*definition(), std::move(request));
  std::vector<ResolvedTactic> tactics = definition()->tactics(request);
  const bool copies = std::none_of(tactics.begin(), tactics.end(), needs_no_copy);
  std::erase_if(tactics, [&](const ResolvedTactic& tactic) {
    for (std::size_t i = 0; i < first.size(); ++i) {
      const Operand& operand =
          tactic.operands.at(i < inputs ? position_of(i) : request.inputs.size() + i - inputs);
      if (first[i].layout != (copies ? Layout::linear : operand.layout)) return true;
    }
    return !copies && !needs_no_copy(tactic);
  });
  return tactics;
}

}  // namespace opweld
