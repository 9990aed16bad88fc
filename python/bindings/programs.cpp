// The ways in for a PyTorch program, which `opweld.torch` has made ONNX in memory.
#include <cstring>

#include "bindings.hpp"
#include "core/files/input_files.hpp"
#include "core/memory.hpp"
#include "engine/open.hpp"
#include "tools/compare_layers.hpp"
#include "tools/verify.hpp"

namespace opweld::python {
namespace {

struct Program {
  explicit Program(const nb::bytes& bytes)
      : onnx(allocate_host(static_cast<std::int64_t>(bytes.size()))) {
    std::memcpy(onnx.data, bytes.data(), bytes.size());
  }

  Engine open(const EngineOptions& options, const std::vector<std::string>& state = {}) const {
    const InputFiles inputs;
    return open_graph(graph_of_program(onnx, options, state), options, TensorRt::installed);
  }

  std::vector<Path> write(const Path& file, const EngineOptions& options) const {
    const InputFiles inputs;
    return export_graph(graph_of_program(onnx, options), with_options({}, options), file, options);
  }

  Verdict check(const Tensors& samples, const EngineOptions& options,
                std::optional<double> tolerance, const std::vector<std::string>& state) const {
    const InputFiles inputs;
    const GraphData graph = graph_of_program(onnx, options, state);
    return verify(open_graph(graph, for_gate(options, samples, tolerance), TensorRt::installed),
                  graph, samples, tolerance);
  }

  LayerReport compare(const Tensors& inputs, const Tensors& reference, const EngineOptions& options,
                      std::optional<double> tolerance) const {
    const ComparedModel model{
        [&](const EngineOptions& chosen) { return graph_of_program(onnx, chosen); },
        [&](const EngineOptions& chosen) { return open(chosen); }};
    return compare_layers(model, inputs, reference, options, tolerance);
  }

  Buffer onnx;
};

}  // namespace

void bind_programs(nb::module_& module) {
  nb::class_<Program>(module, "Program")
      .def(nb::init<const nb::bytes&>())
      .def("open", &Program::open, "options"_a, "state"_a = std::vector<std::string>(),
           ReleasesGil())
      .def("export", &Program::write, ReleasesGil())
      .def("verify", &Program::check, ReleasesGil())
      .def("compare_layers", &Program::compare, ReleasesGil());
}

}  // namespace opweld::python
