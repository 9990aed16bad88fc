#include "hosts/plugin.hpp"

#include <algorithm>

#include "core/digest.hpp"
#include "core/dim/dim_node.hpp"
#include "core/files/store.hpp"
#include "core/integer.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "hosts/layer_schedule.hpp"
#include "schedule/runner.hpp"

namespace opweld {
namespace {

using Lists = std::vector<LayerFacts::Numbers>;

// What was loaded for one tactic and one combination of types and layouts.
struct Loaded {
  Loaded(const Layer& layer, PluginTensors tensors)
      : plan(layer, tensors),
        tactic(layer.facts.tactic),
        schedule(plan.schedule(tactic)),
        code(load_code(schedule, layer.device == Device::Kind::cuda ? current_gpu() : Device::cpu(),
                       plan.target(), {layer.definition()})),
        runner(schedule, code),
        regions(schedule.regions.size()),
        bindings(plan.typical()),
        obstacle(schedule.capture_obstacle()) {
    for (std::size_t i = 0; i < tensors.size(); ++i)
      addresses.push_back(address_symbol(static_cast<int>(i)));
  }

  // Of the host's tensors, only a size that it takes as i32 is written elsewhere first.
  bool is_the_hosts(std::size_t region) const {
    return schedule.regions[region].kind == Region::Kind::external;
  }

  LayerSchedule plan;
  std::int32_t tactic;
  Schedule schedule;
  Code code;
  Runner runner;
  std::vector<void*> regions;
  Bindings bindings;
  std::string obstacle;
  std::vector<std::string> addresses;
};

// A host may ask once for each of its profiles. A number counts as a constant only if it was the
// same every time.
template <class NumberAt>
void merge(Lists& known, const Lists& more, const NumberAt& number_at) {
  known.resize(more.size());
  for (std::size_t i = 0; i < more.size(); ++i) {
    if (known[i].items.size() != more[i].items.size()) known[i] = more[i];
    for (std::size_t j = 0; j < more[i].items.size(); ++j) {
      if (!identical(known[i].items[j], more[i].items[j]))
        known[i].items[j] = number_at(i, j, std::nullopt);
    }
  }
}

template <class NumberAt>
Lists read_numbers(const Plugin::Numbers& given, PluginShapes& host, const NumberAt& number_at) {
  Lists all(given.size());
  for (std::size_t i = 0; i < given.size(); ++i) {
    for (const int number : given[i]) {
      const Dim dim = number_at(i, all[i].items.size(), host.constant_value(number));
      if (!dim.is_constant()) host.symbols.emplace(symbol_name(dim), number);
      all[i].items.push_back(dim);
    }
  }
  return all;
}

void refuse_arithmetic_on_sizes(const ResolvedSignature& signature) {
  const auto refuse = [&](const Operand& output, const Dim& extent) {
    for (const Size& size : signature.sizes) {
      if (!mentions(extent, symbol_name(size.symbol))) continue;
      fail(
          "its output {} needs {}, but TensorRT forbids arithmetic on a data-dependent size; give "
          "that extent a size_output of its own",
          output.name, extent);
    }
  };
  for (const Operand& output : signature.outputs) {
    for (const Dim& extent : output.shape) {
      if (symbol_name(extent).empty()) refuse(output, extent);
    }
  }
  for (const Size& size : signature.sizes) refuse(signature.outputs[size.output], size.typical);
}

// Over every shape up to the largest.
std::int64_t most_workspace(const Schedule& schedule, const Bindings& largest) {
  std::int64_t total = 0;
  for (const Region& region : schedule.regions) {
    if (region.kind == Region::Kind::external) continue;
    const Dim bytes = substitute(region.bytes, [&](const Dim& symbol) {
      const std::int64_t most = largest.find(symbol_name(symbol)).value_or(-1);
      return most < 0 ? symbol : Dim::symbol(std::string(symbol_name(symbol)), 0, most);
    });
    if (bytes.max() == Dim::unbounded) fail("its workspace of {} bytes has no bound", region.bytes);
    total = checked_add(total, round_up(bytes.max(), buffer_alignment));
  }
  return total;
}

}  // namespace

struct Plugin::State {
  Layer layer;
  std::unique_ptr<Loaded> loaded;

  template <class Body>
  auto named(const Body& body) const {
    return about(layer.schema().id.name, body);
  }

  // The tensors of a run, with what was configured: the extents that vary, and their typical
  // values.
  std::vector<PluginTensor> generalised(PluginTensors given) const {
    const LayerFacts& facts = layer.facts;
    std::vector<PluginTensor> tensors(given.begin(), given.end());
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      PluginTensor& tensor = tensors[i];
      const auto has_rank = [&](const Lists& all) {
        return i < all.size() && all[i].items.size() == tensor.shape.size();
      };
      tensor.opt = has_rank(facts.typical) ? evaluate(facts.typical[i].items, {}) : tensor.shape;
      for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
        if (!has_rank(facts.shapes) || !identical(facts.shapes[i].items[axis], tensor.shape[axis]))
          tensor.shape[axis] = -1;
      }
    }
    return tensors;
  }
};

Plugin::Plugin(const HostedOperator& hosted, Device::Kind device, Attributes given)
    : state_(new State{{hosted, device}}) {
  const NodeSettings settings = hosted.settings(std::move(given));
  state_->layer.facts = {.op = hosted.schema().id,
                         .attributes = complete_attributes(hosted.schema(), settings.attributes),
                         .omitted = settings.omitted,
                         .aliases = settings.aliases};
}

Plugin::Plugin(const HostedOperator& hosted, Device::Kind device, std::string_view saved)
    : state_(new State{{hosted, device}}) {
  about(hosted.op.name() + ": its saved state", [&] {
    const Buffer bytes{const_cast<char*>(saved.data()), std::ssize(saved)};
    const LayerFacts& facts = state_->layer.facts =
        wire::decode<LayerFacts>(text_of(unseal(bytes)));
    if (facts.format != LayerFacts().format)
      fail("it has the format {}; use a newer pack", facts.format);
    if (facts.op != hosted.schema().id)
      fail("it is that of {} (version {})", facts.op.name, facts.op.version);
    complete_attributes(hosted.schema(), by_name(facts.attributes));
  });
}

Plugin::Plugin(const Plugin& other) : state_(new State{other.state_->layer}) {}

Plugin::~Plugin() = default;

const HostedOperator& Plugin::hosted() const { return state_->layer.hosted; }

std::size_t Plugin::output_count() const { return hosted().schema().outputs.size(); }

int Plugin::aliased_input(std::size_t output) const {
  const int position = output < output_count() ? hosted().schema().aliased_input(output) : -1;
  if (position < 0 || !state_->layer.facts.aliases) return -1;
  const auto first = hosted().inputs.begin();
  return position -
         static_cast<int>(std::count(first, first + position, HostedOperator::Input::shape));
}

std::string Plugin::timing_id() const {
  const LayerFacts& facts = state_->layer.facts;
  const Definition& definition = *definition_of(hosted().op);
  Hasher hasher;
  hasher.add(definition.digest()).add(definition.bundle().manifest().digest);
  return hasher
      .add(wire::encode(LayerFacts{.op = facts.op,
                                   .attributes = facts.attributes,
                                   .omitted = facts.omitted,
                                   .aliases = facts.aliases}))
      .digest();
}

std::string Plugin::describe() const {
  const auto setting = [](const NamedAttribute& each) {
    return formatted("{}={}", each.name, each.value);
  };
  return escaped(
      formatted("{}({})", hosted().op.name(), join(state_->layer.facts.attributes, ", ", setting)));
}

void Plugin::narrow_sizes() { state_->layer.narrows_sizes = true; }

std::vector<DType> Plugin::output_types(const std::vector<DType>& inputs) {
  return state_->named([&] {
    Layer& layer = state_->layer;
    std::vector<std::vector<DType>> choices;
    for (const DType dtype : inputs) choices.push_back({dtype});
    std::vector<DType> outputs;
    const auto take = [&](Request&, const ResolvedSignature& signature) {
      for (std::size_t i = 0; i < signature.outputs.size(); ++i) {
        outputs.push_back(layer.host_type(signature, i));
      }
      return true;
    };
    if (const auto refusal = layer.search(layer.likely_shapes(inputs.size()), choices, take))
      throw Error(*refusal);
    layer.facts.types = inputs;
    return outputs;
  });
}

Plugin::Numbers Plugin::output_shapes(const Numbers& inputs, const Numbers& shape_inputs,
                                      PluginShapes& host) {
  return state_->named([&] {
    Layer& layer = state_->layer;
    const Layer::Shapes shapes{read_numbers(inputs, host, extent_at),
                               read_numbers(shape_inputs, host, value_at)};
    std::vector<std::vector<DType>> choices;
    for (std::size_t i = 0; i < inputs.size(); ++i) choices.push_back(layer.likely_types(i));
    ResolvedSignature signature;
    const auto take = [&](Request&, const ResolvedSignature& found) {
      signature = found;
      return true;
    };
    if (const auto refusal = layer.search({shapes}, choices, take)) throw Error(*refusal);
    merge(layer.facts.shapes, shapes.tensors, extent_at);
    merge(layer.facts.values, shapes.values, value_at);

    refuse_arithmetic_on_sizes(signature);
    for (const Size& size : signature.sizes) {
      const int typical = host.lower(size.typical);
      const int upper = host.lower(size.upper);
      host.symbols.emplace(symbol_name(size.symbol),
                           host.declare_size(size.output, typical, upper));
    }
    Numbers outputs;
    for (const Operand& output : signature.outputs) {
      outputs.emplace_back();
      for (const Dim& extent : output.shape) outputs.back().push_back(host.lower(extent));
    }
    return outputs;
  });
}

bool Plugin::supports(PluginTensors first, std::size_t inputs) {
  return state_->named([&] {
    const Layer& layer = state_->layer;
    std::vector<Layer::Shapes> shapes = layer.likely_shapes(inputs);
    std::vector<std::vector<DType>> choices;
    for (std::size_t i = 0; i < inputs; ++i) {
      choices.push_back(layer.likely_types(i));
      if (i >= first.size()) continue;
      std::erase_if(choices.back(), [&](DType dtype) { return dtype != first[i].dtype; });
      for (Layer::Shapes& each : shapes) each.tensors[i] = {symbolic_shape(i, first[i].shape)};
    }
    const Target target = layer.target();
    return !layer.search(
        shapes, choices, [&](Request& request, const ResolvedSignature& signature) {
          for (std::size_t i = inputs; i < first.size(); ++i) {
            if (first[i].dtype != layer.host_type(signature, i - inputs)) return false;
          }
          const auto is_shape = [](const Operand& output) { return output.has_values; };
          if (std::all_of(signature.outputs.begin(), signature.outputs.end(), is_shape)) {
            return first.back().layout == Layout::linear;
          }
          request.target = target;
          return !layer.tactics_for(request, first, inputs).empty();
        });
  });
}

Plugin::Configuration Plugin::configure(PluginTensors tensors) {
  return state_->named([&] {
    LayerFacts& facts = state_->layer.facts;
    const LayerSchedule plan(state_->layer, tensors);
    Bindings largest;
    plan.bind(tensors, &PluginTensor::max, largest);
    Configuration result{{}, most_workspace(plan.schedule(0), largest)};
    for (const ResolvedTactic& tactic : plan.tactics()) {
      const std::int32_t number = tactic_number(tactic.name);
      const Schedule schedule = plan.schedule(number);
      result.workspace = std::max(result.workspace, most_workspace(schedule, largest));
      // A tactic does not come first if its guard fails at the typical shape, or if it needs a
      // compiler that is absent.
      const auto leads = [&](const Step& step) { return step.tactics[0].name == tactic.name; };
      if (!tactic.last_resort && std::any_of(schedule.steps.begin(), schedule.steps.end(), leads)) {
        result.tactics.push_back(number);
      }
    }
    Lists shapes;
    facts.typical.clear();
    for (const PluginTensor& tensor : tensors) {
      if (shapes.size() + output_count() < tensors.size())
        shapes.push_back({symbolic_shape(shapes.size(), tensor.shape)});
      facts.typical.push_back({to_shape(tensor.opt)});
    }
    merge(facts.shapes, shapes, extent_at);
    facts.workspace = std::max(facts.workspace, result.workspace);
    return result;
  });
}

std::string Plugin::save() const {
  std::string bytes;
  write_sealed([&](std::string_view part) { bytes += part; },
               [&](const Sink& sink) { sink(wire::encode(state_->layer.facts)); });
  return bytes;
}

void Plugin::set_tactic(std::int32_t tactic) { state_->layer.facts.tactic = tactic; }

void Plugin::prepare(PluginTensors tensors) {
  std::unique_ptr<Loaded>& loaded = state_->loaded;
  if (loaded && loaded->tactic == state_->layer.facts.tactic && loaded->plan.serves(tensors))
    return;
  state_->named(
      [&] { loaded = std::make_unique<Loaded>(state_->layer, state_->generalised(tensors)); });
}

std::string Plugin::enqueue(PluginTensors tensors, std::span<void* const> addresses,
                            void* workspace, Stream stream) {
  prepare(tensors);
  Loaded& loaded = *state_->loaded;
  loaded.plan.bind(tensors, &PluginTensor::shape, loaded.bindings);
  loaded.schedule.check_constraints(loaded.bindings);
  state_->named([&] {
    if (!loaded.obstacle.empty() && loaded.code.gpu && loaded.code.gpu->is_capturing(stream)) {
      fail("it cannot be captured: {}", loaded.obstacle);
    }
    std::int64_t used = 0;
    for (std::size_t i = 0; i < loaded.regions.size(); ++i) {
      if (loaded.is_the_hosts(i)) {
        loaded.regions[i] = addresses[i];
        loaded.bindings.set(loaded.addresses[i], address_bits(addresses[i]));
        continue;
      }
      loaded.regions[i] =
          workspace == nullptr ? nullptr : static_cast<std::byte*>(workspace) + used;
      used +=
          round_up(loaded.schedule.regions[i].bytes.evaluate(loaded.bindings), buffer_alignment);
    }
    if (used <= state_->layer.facts.workspace && (used == 0 || workspace != nullptr)) return;
    fail("it needs a workspace of {} bytes, which the engine lacks; build the engine again", used);
  });
  std::string fault = loaded.runner.take_fault();
  loaded.runner.run(loaded.regions, loaded.bindings, stream);
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    if (loaded.is_the_hosts(i)) continue;
    copy_bytes(loaded.code.gpu.get(), addresses[i], loaded.regions[i], size_of(i32), stream);
  }
  return fault;
}

}  // namespace opweld
