#include <algorithm>
#include <chrono>
#include <random>

#include "cli/model_options.hpp"
#include "op/shape_class.hpp"

namespace opweld::cli {
namespace {

using Clock = std::chrono::steady_clock;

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
  explicit Bench(Parser& parser) : model_(parser) {
    parser.option("--input", inputs_, "A safetensors file, or NAME=FILE.npy");
    parser.option("--at", shapes_,
                  "NAME=1x128: made-up data of this shape (default: the opt shape)");
  }

  Report run() override {
    Tensors inputs = read_inputs(inputs_);
    std::map<std::string, Extents, std::less<>> shapes;
    for (const std::string& text : shapes_) {
      const std::pair at = split_assignment("--at", text);
      shapes[at.first] = parse_option("--at", [&] { return parse_shape_range(at.second).opt; });
    }
    Report report;
    const Engine engine = model_.open(report);
    for (const TensorSpec& spec : engine.inputs()) {
      if (!spec.optional && !inputs.contains(spec.name)) shapes.emplace(spec.name, spec.range.opt);
    }
    Execution execution = engine.execution();
    // A shape out of range is refused before memory is taken for it.
    if (inputs.empty()) execution.set_shapes(shapes);
    for (const TensorSpec& spec : engine.inputs()) {
      if (const auto shape = shapes.extract(spec.name)) {
        inputs.emplace(spec.name, made_up(spec, shape.mapped()));
      }
    }
    if (!shapes.empty()) fail("--at names {}, which is not an input", shapes.begin()->first);

    const std::vector<double> times =
        time_runs(execution, device_buffers(engine, execution, inputs));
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
    return report;
  }

 private:
  static Tensors device_buffers(const Engine& engine, Execution& execution, Tensors buffers) {
    std::map<std::string, Extents, std::less<>> shapes;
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
    for (const TensorSpec& spec : engine.outputs()) {
      buffers[spec.name] = allocate(spec.dtype, execution.output_shape(spec.name), engine.device());
    }
    return buffers;
  }

  ModelOptions model_;
  std::vector<std::string> inputs_;
  std::vector<std::string> shapes_;
};

}  // namespace

std::unique_ptr<Command> bench_command(Parser& parser) { return std::make_unique<Bench>(parser); }

}  // namespace opweld::cli
