#include "engine/loaded_engine.hpp"

#include <algorithm>

#include "builtins/builtins.hpp"
#include "core/files/input_files.hpp"
#include "core/interruption.hpp"
#include "core/text.hpp"
#include "graph/graph_data.hpp"

namespace opweld {
namespace {

// How much of the weights is in host memory at once on its way to a GPU.
constexpr std::int64_t upload_bytes = 32 << 20;

std::vector<Size> sizes_of(const Plan& plan) {
  std::vector<Size> sizes;
  for (const PlacedSize& placed : plan.schedule.sizes) sizes.push_back(placed.size);
  return sizes;
}

}  // namespace

std::vector<TensorSpec> specs_of(const Plan& plan, const std::vector<Port>& ports) {
  const Bindings typical = typical_bindings(plan);
  std::vector<TensorSpec> specs;
  for (const Port& port : ports) {
    TensorSpec spec{port.name, port.operand.dtype, port.operand.shape};
    spec.range = range_of(port.extents(), typical);
    for (const Port::Alternative& alternative : port.alternatives) {
      spec.also.push_back(alternative.dtype);
    }
    spec.scale = port.operand.scale;
    spec.optional = port.fill.has_value();
    spec.is_shape = port.operand.has_values;
    specs.push_back(std::move(spec));
  }
  return specs;
}

std::string describe_steps(const Plan& plan) {
  std::string text;
  for (const Step& step : plan.typical_steps()) {
    const std::vector<Operand>& operands = step.tactics.at(0).operands;
    const std::string epilogue = step.epilogue_operators;
    text +=
        formatted("{}: {} -> {}{}\n", step, join(step.tactics, ", else ", &ResolvedTactic::name),
                  join(std::span(operands).last(step.aliases.size())),
                  epilogue.empty() ? "" : ", with the epilogue " + epilogue);
  }
  return escaped(text);
}

LoadedEngine::LoadedEngine(EngineFile engine_file, Device on,
                           std::vector<DefinitionPointer> operators, bool built)
    : file(std::move(engine_file)),
      device(on),
      was_built(built),
      sources(InputFiles::all()),
      code(load_code(plan().schedule, device, file.recipe.target, std::move(operators))),
      constants(part_of(file.weights, 0, plan().constant_bytes)),
      sizes(sizes_of(plan())),
      inputs(specs_of(plan(), plan().inputs)),
      outputs(specs_of(plan(), plan().outputs)),
      capture_obstacle(plan().schedule.capture_obstacle()) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = plan().inputs[i];
    port_positions[port.name] = i;
    for (std::size_t axis = 0; !port.fill && axis < port.extents().size(); ++axis) {
      if (!port.extents()[axis].is_constant())
        first_axes.try_emplace(port.extents()[axis], i, axis);
    }
  }
  for (std::size_t i = 0; i < outputs.size(); ++i)
    port_positions.emplace(plan().outputs[i].name, inputs.size() + i);
  code.operators.insert(code.operators.end(), own_operators().begin(), own_operators().end());
  for (const Step& step : plan().schedule.steps) {
    if (step.has_callback()) find_operator(code.operators, step.op);
  }
  if (!code.gpu) return;
  const Buffer stored = std::exchange(constants, code.gpu->allocate(constants.bytes));
  for (std::int64_t at = 0; at < stored.bytes; at += upload_bytes) {
    check_interruption();
    const Buffer piece = part_of(stored, at, std::min(upload_bytes, stored.bytes - at));
    code.gpu->copy(part_of(constants, at, piece.bytes).data, piece.data, piece.bytes, nullptr);
    code.gpu->synchronize(nullptr);
    release_pages(piece);
  }
}

}  // namespace opweld
