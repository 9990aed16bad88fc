#include "engine/network/network_operator.hpp"

#include <algorithm>

#include "core/convert.hpp"
#include "core/dim/dim_node.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"
#include "core/version.hpp"
#include "opweld/device.hpp"

namespace opweld {
namespace {

std::string input_name(std::size_t index) { return formatted("input{}", index); }
std::string output_name(std::size_t index) { return formatted("output{}", index); }

void describe_outputs(const NetworkFacts& facts, Signature& s) {
  std::map<std::string, Dim, std::less<>> renamed;
  for (const Size& size : facts.sizes) {
    renamed[std::string(symbol_name(size.symbol))] = s.size_output(
        output_name(size.output), size.upper, size.typical, facts.outputs.at(size.output).dtype);
  }
  for (std::size_t i = 0; i < facts.outputs.size(); ++i) {
    Shape shape = facts.outputs[i].shape;
    for (Dim& extent : shape) {
      extent = substitute(extent, [&](const Dim& symbol) {
        const auto found = renamed.find(symbol_name(symbol));
        return found != renamed.end() ? found->second : symbol;
      });
    }
    s.output(output_name(i), facts.outputs[i].dtype, shape);
  }
}

NetworkFacts facts_in(const Plan& plan) {
  for (const Step& step : plan.schedule.steps) {
    if (step.op.name == network_operator_name)
      return wire::decode<NetworkFacts>(step.request.attributes.at(0).value.data);
  }
  fail("it is damaged: it has no TensorRT engine");
}

}  // namespace

// One execution context. A tensor that TensorRT cannot use where it lies goes through a copy.
class Network::Runner final : public Callback {
 public:
  Runner(Network& network, bool runs)
      : network_(network),
        facts_(network.facts_),
        context_(network.loaded_->context(runs)),
        copies_(facts_.inputs.size() + facts_.outputs.size()),
        room_(copies_.size()) {}

  ~Runner() override {
    const Gpu::Scope scope(network_.gpu_.get());
    context_.reset();
  }

  std::vector<Extents> set_shapes(const GivenShapes& shapes) {
    for (std::size_t i = 0; i < facts_.inputs.size(); ++i) {
      const NetworkFacts::Port& input = facts_.inputs[i];
      Extents numbers = shapes.at(i).value();
      if (!input.is_shape) {
        context_->set_shape(input.name, numbers);
        continue;
      }
      if (copies_[i].data == nullptr) copies_[i] = allocate_host(max_rank * sizeof(std::int64_t));
      convert_run({copies_[i].data, input.dtype}, {&numbers[0], i64}, std::ssize(numbers));
      context_->set_address(input.name, copies_[i].data);
    }
    std::vector<Extents> outputs;
    for (const NetworkFacts::Port& output : facts_.outputs)
      outputs.push_back(context_->shape_of(output.name));
    return outputs;
  }

  void prepare(const Call& call, std::string_view) override {
    GivenShapes shapes;
    for (const NetworkFacts::Port& input : facts_.inputs) {
      const View& view = call.tensors()[shapes.size()];
      shapes.emplace_back(input.is_shape ? Extents(std::span(view.as<std::int64_t>(), view.size()))
                                         : view.shape);
    }
    const std::vector<Extents> outputs = set_shapes(shapes);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const bool varies = std::count(outputs[i].begin(), outputs[i].end(), -1) > 0;
      room_[shapes.size() + i] = varies ? context_->most_bytes(facts_.outputs[i].name) : 0;
      if (const int alias = network_.aliases_[i]; alias >= 0) {
        const View& input = call.tensors()[alias];
        room_[shapes.size() + i] =
            std::max(room_[shapes.size() + i], dense_bytes(input.dtype, input.shape));
      }
    }
    has_run_ = false;
  }

  void run(const Call& call) override {
    const Gpu* gpu = network_.gpu_.get();
    if (!has_run_ && gpu != nullptr && gpu->is_capturing(call.stream())) {
      fail(
          "TensorRT finishes a change of shapes in the next run, so run it once before the "
          "capture");
    }
    // TensorRT warns of the default stream, and synchronises it.
    const bool is_default = gpu != nullptr && reinterpret_cast<std::uintptr_t>(call.stream()) <= 1;
    Stream stream = is_default ? gpu->default_stream_twin() : call.stream();
    const std::size_t inputs = facts_.inputs.size();
    for (std::size_t i = 0; i < copies_.size(); ++i) {
      const NetworkFacts::Port& port = i < inputs ? facts_.inputs[i] : facts_.outputs[i - inputs];
      if (port.is_shape) continue;
      const View& view = call.tensors()[i];
      // An input that TensorRT overwrites is first copied to the output that it becomes.
      const auto alias = std::ranges::find(network_.aliases_, static_cast<int>(i));
      const std::size_t home =
          alias == network_.aliases_.end() ? i : inputs + (alias - network_.aliases_.begin());
      void* address = address_for(home, call.tensors()[home]);
      if (i < inputs) copy(address, view.data, view, stream);
      context_->set_address(port.name, address);
    }
    context_->enqueue(stream);
    for (std::size_t i = inputs; i < copies_.size(); ++i) {
      const View& view = call.tensors()[i];
      copy(view.data, address_for(i, view), view, stream);
    }
    has_run_ = true;
  }

 private:
  void* address_for(std::size_t index, const View& view) {
    const std::int64_t bytes = dense_bytes(view.dtype, view.shape);
    if (view.data != nullptr && address_bits(view.data) == 0 && room_[index] <= bytes)
      return view.data;
    const std::int64_t needed = std::max({bytes, room_[index], std::int64_t{1}});
    if (copies_[index].bytes < needed)
      copies_[index] = allocate(u8, {needed}, network_.device_).buffer();
    return copies_[index].data;
  }

  void copy(void* to, const void* from, const View& view, Stream stream) const {
    if (to != from)
      copy_bytes(network_.gpu_.get(), to, from, dense_bytes(view.dtype, view.shape), stream);
  }

  Network& network_;
  const NetworkFacts& facts_;
  std::unique_ptr<TensorRt::Context> context_;
  std::vector<Buffer> copies_;
  std::vector<std::int64_t> room_;  ///< What TensorRT wants for an output that depends on the data.
  bool has_run_ = false;
};

Network::Network(const TensorRt& tensorrt, std::string_view bytes, NetworkFacts facts,
                 Device device)
    : facts_(std::move(facts)), device_(device), gpu_(gpu_of(device)) {
  const Gpu::Scope scope(gpu_.get());
  loaded_ = tensorrt.load(bytes);
  for (const NetworkFacts::Port& input : facts_.inputs) checked_binding(input);
  for (const NetworkFacts::Port& output : facts_.outputs) {
    const std::string alias = checked_binding(output).aliased_input;
    const auto input = std::ranges::find(facts_.inputs, alias, &NetworkFacts::Port::name);
    aliases_.push_back(
        input == facts_.inputs.end() ? -1 : static_cast<int>(input - facts_.inputs.begin()));
  }
}

NetworkBinding Network::checked_binding(const NetworkFacts::Port& port) const {
  NetworkBinding binding = about(port.name, [&] { return loaded_->binding(port.name); });
  if (binding.dtype != port.dtype) {
    fail("TensorRT has {} as {}, not {}; cast it outside the engine", port.name, binding.dtype,
         port.dtype);
  }
  if (!binding.is_linear) fail("TensorRT has {} in a format that is not linear", port.name);
  if (binding.is_on_host != port.is_shape) {
    fail(
        "TensorRT has {} on the {}, but opweld takes only shape inputs, and all of those, on the "
        "host",
        port.name, binding.is_on_host ? "host" : "device");
  }
  return binding;
}

Network::~Network() {
  const Gpu::Scope scope(gpu_.get());
  shapes_.reset();
  loaded_.reset();
}

std::vector<Extents> Network::output_shapes(const GivenShapes& inputs) {
  const Gpu::Scope scope(gpu_.get());
  const std::lock_guard lock(mutex_);
  if (!shapes_) shapes_ = std::make_unique<Runner>(*this, false);
  return shapes_->set_shapes(inputs);
}

DefinitionPointer Network::declare(const NetworkFacts& facts, std::shared_ptr<Network> network) {
  const auto tactic = [network = std::move(network), waits = facts.waits](Tactic& t) {
    t.stateful_callback([network] { return std::make_unique<Runner>(*network, true); });
    if (!waits) t.capturable();
  };
  const auto declare = [&](PackBuilder& pack) {
    const Declaration op = pack.op("tensorrt").attr<Bytes>("facts");
    for (std::size_t i = 0; i < facts.inputs.size(); ++i) {
      if (facts.inputs[i].is_shape) {
        op.shape_input(input_name(i));
      } else {
        op.input(input_name(i));
      }
    }
    for (std::size_t i = 0; i < facts.outputs.size(); ++i) op.output(output_name(i));
    op.shapes([facts](Signature& s) { describe_outputs(facts, s); })
        .cpu("engine", tactic)
        .cuda("engine", tactic);
  };
  return declare_operators("opweld", declare, std::string(source_digest()))[0];
}

std::shared_ptr<LoadedEngine> load_network(const TensorRt& tensorrt, EngineFile file, Device device,
                                           bool was_built) {
  const NetworkFacts facts = facts_in(file.plan);
  const auto network = std::make_shared<Network>(
      tensorrt, text_of(part_of(file.weights, file.plan.network_offset, file.plan.network_bytes)),
      facts, device);
  auto engine = std::make_shared<LoadedEngine>(
      std::move(file), device, std::vector{Network::declare(facts, network)}, was_built);
  // A graph that was recorded from a context is void once that context takes other shapes.
  engine->kept_graphs = 1;
  if (!facts.asks_shapes) return engine;
  engine->bind_outputs = [network, facts](const GivenShapes& inputs, Bindings& bindings) {
    const std::vector<Extents> shapes = network->output_shapes(inputs);
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      for (std::size_t axis = 0; axis < shapes[i].size(); ++axis) {
        const Dim& extent = facts.outputs[i].shape[axis];
        if (!extent.is_constant()) bindings.set(symbol_name(extent), shapes[i][axis]);
      }
    }
  };
  return engine;
}

}  // namespace opweld
