#include <algorithm>
#include <chrono>
#include <random>

#include "cli/load_options.hpp"
#include "cli/model_options.hpp"
#include "cli/profile_report.hpp"
#include "core/files/new_file.hpp"
#include "engine/loaded_engine.hpp"
#include "schedule/shape_class.hpp"

namespace opweld::cli {
namespace {

using Clock = std::chrono::steady_clock;
using NamedShapes = std::map<std::string, Extents, std::less<>>;

// Floats in -1..1. Integers are 1, which is a token, a mask and a count.
Tensor made_up(const TensorSpec& spec, const Extents& shape) {
  if (spec.is_shape) {
    return Tensor::of<std::int64_t>({std::ssize(shape)}, {shape.begin(), shape.end()});
  }
  Tensor tensor = Tensor::empty(spec.dtype, shape);
  std::minstd_rand random(1);
  const std::int64_t count = volume(shape);
  for (std::int64_t i = 0; i < count; ++i) {
    tensor.view().set(i,
                      is_float(spec.dtype) ? std::uniform_real_distribution(-1.0, 1.0)(random) : 1);
  }
  return tensor;
}

// The given inputs, and made-up ones of `shapes`, with `length` on their later ranged axes.
Tensors with_made_up(Tensors inputs, NamedShapes shapes, const Engine& engine,
                     std::optional<std::int64_t> length = {}) {
  for (const TensorSpec& spec : engine.inputs()) {
    auto named = shapes.extract(spec.name);
    if (!named) continue;
    Extents& shape = named.mapped();
    for (std::size_t axis = 1; length && axis < std::min(shape.size(), spec.shape.size()); ++axis) {
      if (spec.shape[axis].is_constant()) continue;
      if (*length > spec.shape[axis].max())
        fail("--lengths reaches {}, but {} is at most {}", *length, spec.name, spec.range.max);
      shape[axis] = *length;
    }
    inputs.emplace(spec.name, made_up(spec, shape));
  }
  if (!shapes.empty()) fail("--at names {}, which is not an input", shapes.begin()->first);
  return inputs;
}

// The tuned shape; for a request under load, with the fewest rows.
Extents usual_shape(const TensorSpec& spec, bool is_request) {
  Extents shape = spec.range.opt;
  if (is_request && !spec.is_shape && !shape.empty())
    shape[0] = std::max<std::int64_t>(spec.range.min[0], 1);
  return shape;
}

// Sorted microseconds from before `enqueue` to after `synchronize`.
std::vector<double> time_runs(Execution& execution, const Tensors& buffers) {
  constexpr int warm_ups = 3;
  constexpr std::size_t fewest = 5;
  constexpr std::size_t most = 2000;
  std::vector<double> times;
  const auto deadline = Clock::now() + std::chrono::seconds(1);
  while (times.size() < warm_ups + fewest || (times.size() < most && Clock::now() < deadline)) {
    const auto start = Clock::now();
    execution.enqueue(buffers);
    execution.synchronize();
    times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  times.erase(times.begin(), times.begin() + warm_ups);
  std::sort(times.begin(), times.end());
  return times;
}

class Bench final : public Command {
 public:
  explicit Bench(Parser& parser) : model_(parser), load_(parser) {
    parser.option("--input", inputs_, "A safetensors or .npz file, or NAME=FILE.npy");
    parser.option("--at", shapes_,
                  "NAME=1x128: made-up data of this shape (default: the opt shape)");
    parser.flag(
        "--profile", profile_,
        "Also time each step and operator, against the device's peak bandwidth and arithmetic");
    parser.option("--trace", trace_, "Write the steps' times as JSON that Perfetto opens");
  }

  Report run() override {
    Tensors inputs = read_inputs("--input", inputs_);
    std::optional<Load> load = load_.load();
    const std::vector<std::int64_t> lengths = load_.lengths();
    if (load && (profile_ || !trace_.empty()))
      throw UsageError("--profile and --trace time single runs, so they go with no load");
    NamedShapes shapes;
    for (const std::string& text : shapes_) {
      const std::pair at = split_assignment("--at", text);
      shapes[at.first] = parse_option("--at", [&] { return parse_shape_range(at.second).opt; });
    }
    Report report;
    const Engine engine = model_.open(report);
    if (!report.ok) return report;
    for (const TensorSpec& spec : engine.inputs()) {
      if (!spec.optional && !inputs.contains(spec.name))
        shapes.emplace(spec.name, usual_shape(spec, load.has_value()));
    }
    if (load) {
      for (const std::int64_t length : lengths)
        load->requests.push_back(with_made_up(inputs, shapes, engine, length));
      if (lengths.empty()) load->requests.push_back(with_made_up(inputs, shapes, engine));
      load_.measure(*load, engine, report);
      return report;
    }
    Execution execution = engine.execution();
    // A shape out of range is refused before memory is taken for it.
    if (inputs.empty()) execution.set_shapes(shapes);
    inputs = with_made_up(std::move(inputs), shapes, engine);

    const Tensors buffers = device_buffers(engine, execution, inputs);
    const std::vector<double> times = time_runs(execution, buffers);
    const double median = times[times.size() / 2];
    const double slow = times[times.size() * 9 / 10];
    report.json.update({{"inputs", describe(inputs)},
                        {"runs", times.size()},
                        {"median_us", median},
                        {"min_us", times[0]},
                        {"p90_us", slow}});
    for (const auto& [name, tensor] : inputs) report.text += formatted("{}: {}\n", name, tensor);
    report.text += formatted("median {:.1f} us, min {:.1f}, p90 {:.1f} over {} runs\n", median,
                             times[0], slow, times.size());
    if (engine.device().is_cuda() && !engine.capture_obstacle().empty()) {
      report.json["capture_obstacle"] = engine.capture_obstacle();
      report.text += formatted("no CUDA graph is replayed: {}\n", engine.capture_obstacle());
    }
    if (!profile_ && trace_.empty()) return report;
    const std::vector<TimedStep> steps = profile_steps(engine, buffers);
    if (!trace_.empty()) write_file(trace_, json_text(trace_of(steps, engine.device())));
    if (profile_) add_profile(engine, steps, report);
    return report;
  }

 private:
  static Tensors device_buffers(const Engine& engine, Execution& execution, Tensors buffers) {
    NamedShapes shapes;
    for (auto& [name, tensor] : buffers) {
      const auto is_shape = [&name = name](const TensorSpec& spec) {
        return spec.name == name && spec.is_shape;
      };
      if (std::any_of(engine.inputs().begin(), engine.inputs().end(), is_shape)) {
        shapes[name] = shape_numbers(tensor, name);
      } else {
        shapes[name] = tensor.shape();
        tensor = copy_to(tensor, engine.device());
      }
    }
    execution.set_shapes(shapes);
    // Where only a run tells an output's size, another run may give a somewhat larger one.
    const Tensors found =
        state_of(engine).plan().schedule.numbers.empty() ? Tensors() : execution.run(buffers);
    for (const Port& port : state_of(engine).plan().outputs) {
      const Extents shape = port.is_late ? Extents{2 * found.at(port.name).view().size() + 1024}
                                         : execution.output_shape(port.name);
      buffers.emplace(port.name, allocate(port.operand.dtype, shape, engine.device()));
    }
    return buffers;
  }

  ModelOptions model_;
  LoadOptions load_;
  std::vector<std::string> inputs_;
  std::vector<std::string> shapes_;
  std::string trace_;
  bool profile_ = false;
};

}  // namespace

std::unique_ptr<Command> bench_command(Parser& parser) { return std::make_unique<Bench>(parser); }

}  // namespace opweld::cli
