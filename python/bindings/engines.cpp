#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include <array>
#include <memory_resource>

#include "bindings.hpp"
#include "core/digest.hpp"
#include "device/target.hpp"
#include "engine/execution.hpp"
#include "engine/file/weight_digest.hpp"
#include "engine/loaded_engine.hpp"
#include "engine/open.hpp"
#include "opweld/opweld.hpp"

namespace opweld::python {
namespace {

using PythonRange = std::variant<std::string, Extents, std::tuple<Extents, Extents, Extents>>;

ShapeRange to_range(const PythonRange& range) {
  if (const auto* text = std::get_if<std::string>(&range)) return parse_shape_range(*text);
  if (const auto* shape = std::get_if<Extents>(&range)) return {*shape, *shape, *shape};
  const auto& [min, opt, max] = std::get<2>(range);
  return {min, opt, max};
}

using PythonExpected =
    std::map<std::string, std::pair<std::optional<std::string>, std::optional<Extents>>>;

std::vector<ExpectedTensor> to_expected(const PythonExpected& given) {
  std::vector<ExpectedTensor> expected;
  for (const auto& [name, fields] : given) {
    const auto& [dtype, shape] = fields;
    expected.push_back({name, dtype ? std::optional(parse_dtype(*dtype)) : std::nullopt, shape});
  }
  return expected;
}

void bind_comparisons(nb::module_& module) {
  nb::class_<Comparison>(module, "Comparison", "How far one array is from another.")
      .def_ro("elements", &Comparison::elements)
      .def_ro("mismatches", &Comparison::mismatches, "Elements outside the tolerance.")
      .def_prop_ro("mismatch_share", &Comparison::mismatch_share,
                   "`mismatches` as a fraction of `elements`.")
      .def_ro("found_non_finite", &Comparison::found_non_finite,
              "The number of NaNs and infinities in `found`.")
      .def_ro("expected_non_finite", &Comparison::expected_non_finite, "The same for `expected`.")
      .def_ro("max_absolute_error", &Comparison::max_absolute_error)
      .def_ro("relative_l2", &Comparison::relative_l2,
              "The L2 norm of the difference, divided by that of `expected`.")
      .def_ro("cosine", &Comparison::cosine)
      .def_ro("worst_index", &Comparison::worst_index,
              "The element that is furthest outside its tolerance, or else nearest to it.")
      .def_ro("worst_found", &Comparison::worst_found)
      .def_ro("worst_expected", &Comparison::worst_expected)
      .def("__repr__", [](const Comparison& self) {
        return formatted(
            "<opweld.Comparison: {} of {} mismatch, max error {:.3g}, relative L2 {:.3g}>",
            self.mismatches, self.elements, self.max_absolute_error, self.relative_l2);
      });
  module.def(
      "compare",
      [](const Tensor& found, const Tensor& expected, double atol, double rtol,
         std::uintptr_t stream) {
        const auto on_host = [&](const Tensor& tensor) {
          return tensor.device().is_cuda() ? copy_to(tensor, Device::cpu(), to_stream(stream))
                                           : tensor;
        };
        return compare(on_host(found), on_host(expected), {atol, rtol});
      },
      ReleasesGil());
}

void bind_verdicts(nb::module_& module) {
  nb::class_<Verdict> verdict(module, "Verdict",
                              "How far an engine is from fp32, as relative L2 errors.");
  nb::class_<Verdict::Layer>(verdict, "Layer", "One layer and its error.")
      .def_ro("name", &Verdict::Layer::name)
      .def_ro("error", &Verdict::Layer::error)
      .def_ro("growth", &Verdict::Layer::growth,
              "Its error, relative to the largest error among the layers that it reads.");
  verdict
      .def_prop_ro(
          "passed", &Verdict::passed,
          "Whether every output is within the tolerance. The verdict as a bool is the same.")
      .def_ro("tolerance", &Verdict::tolerance)
      .def_ro("outputs", &Verdict::outputs, "Each output's error.")
      .def_ro("layers", &Verdict::layers,
              "The layers in which the error grows, with the largest growth first.")
      .def("__bool__", &Verdict::passed)
      .def("__repr__", text<Verdict>);
  using Tolerance = std::optional<double>;
  module.def("verify_path",
             nb::overload_cast<const std::filesystem::path&, const Tensors&, const EngineOptions&,
                               Tolerance>(verify),
             ReleasesGil());
  module.def(
      "verify_function",
      [](const std::function<void(Graph)>& define, const Weights& weights, const Tensors& samples,
         const EngineOptions& options, Tolerance tolerance) {
        return verify([&](Graph& graph) { define(Graph(graph)); }, weights, samples, options,
                      tolerance);
      },
      ReleasesGil());
}

void bind_options(nb::module_& module) {
  using Self = EngineOptions&;
  nb::class_<EngineOptions>(module, "EngineOptions")
      .def(nb::init<>())
      .def_rw("device", &EngineOptions::device)
      .def_rw("packs", &EngineOptions::packs)
      .def_rw("tf32", &EngineOptions::tf32)
      .def_rw("skip_padding", &EngineOptions::skip_padding)
      .def_rw("rebuild", &EngineOptions::rebuild)
      .def_rw("name", &EngineOptions::name)
      .def_rw("graph_version", &EngineOptions::graph_version)
      .def_rw("tolerance", &EngineOptions::tolerance)
      .def_rw("calibration", &EngineOptions::calibration)
      .def_rw("constants", &EngineOptions::constants)
      .def_rw("taps", &EngineOptions::taps)
      .def_rw("only", &EngineOptions::only)
      .def("set_weights",
           [](Self self, const std::variant<Weights, Path>& weights) {
             std::visit([&](const auto& given) { self.weights = given; }, weights);
           })
      .def("replace",
           [](Self self, const std::string& layers, const Operator& op,
              const std::map<std::string, nb::object>& attributes) {
             self.replace.push_back({layers, op, to_attributes(attributes)});
           })
      .def("keep",
           [](Self self, const std::string& layers, std::string_view precision) {
             self.keep.push_back({layers, parse_precision(precision)});
           })
      .def("add_range",
           [](Self self, const std::string& layers, double largest) {
             self.ranges.push_back({layers, largest});
           })
      .def("set_precision",
           [](Self self, std::string_view name) { self.precision = parse_precision(name); })
      .def("set_backend",
           [](Self self, std::string_view name) { self.backend = parse_backend(name); })
      .def("set_range", [](Self self, const std::string& input,
                           const PythonRange& range) { self.shapes[input] = to_range(range); })
      .def("expect",
           [](Self self, const PythonExpected& inputs, const PythonExpected& outputs) {
             self.inputs = to_expected(inputs);
             self.outputs = to_expected(outputs);
           })
      .def("set_tensorrt", [](Self self, std::int64_t workspace, int level,
                              std::vector<std::filesystem::path> plugins) {
        self.tensorrt = {workspace, level, std::move(plugins)};
      });
}

template <class Runner>
Tensors run(Runner& runner, const Tensors& inputs, std::uintptr_t stream,
            const PythonAllocator& allocate) {
  return runner.run(inputs, {to_stream(stream), to_allocator(allocate)});
}

// False, with nothing done, unless `buffers` is a dict of Tensors. After a long run the caches are
// cold, and copying them into a map would take longer than the driver takes to start the next.
bool try_enqueue(Execution& execution, nb::handle buffers, std::uintptr_t stream) {
  if (!PyDict_CheckExact(buffers.ptr())) return false;
  const auto entries = nb::borrow<nb::dict>(buffers);
  std::array<std::byte, 1024> stack;
  std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
  std::pmr::vector<NamedBuffer> listed(&memory);
  // Another thread may change the dict.
  std::pmr::vector<std::pair<nb::object, nb::object>> held(&memory);
  listed.reserve(entries.size());
  held.reserve(entries.size());
  for (const auto& [key, value] : entries) {
    std::string_view name;
    Tensor* tensor = nullptr;
    if (!nb::try_cast(key, name) || !nb::try_cast(value, tensor, false) || tensor == nullptr)
      return false;
    listed.push_back({name, tensor});
    held.emplace_back(nb::borrow(key), nb::borrow(value));
  }
  const WithoutGil without_gil;
  enqueue(execution, listed, to_stream(stream));
  return true;
}

}  // namespace

void bind_engines(nb::module_& module) {
  bind_options(module);
  bind_comparisons(module);
  bind_verdicts(module);

  nb::class_<TensorSpec>(module, "TensorSpec", "An input or output of an engine.")
      .def_ro("name", &TensorSpec::name)
      .def_prop_ro("dtype", [](const TensorSpec& spec) { return long_name(spec.dtype); })
      .def_ro("shape", &TensorSpec::shape)
      .def_prop_ro(
          "min", [](const TensorSpec& spec) { return spec.range.min; },
          "The smallest shape. For a shape input, `min`, `opt` and `max` bound its numbers.")
      .def_prop_ro(
          "opt", [](const TensorSpec& spec) { return spec.range.opt; },
          "The shape that the engine is tuned for.")
      .def_prop_ro(
          "max", [](const TensorSpec& spec) { return spec.range.max; }, "The largest shape.")
      .def_ro("scale", &TensorSpec::scale, "An int8 element stands for itself times this.")
      .def_ro("optional", &TensorSpec::optional, "Whether a caller may omit it.")
      .def_ro("is_shape", &TensorSpec::is_shape, "Whether it is an input of host integers.")
      .def("__repr__", [](const TensorSpec& spec) {
        return escaped(formatted("{}: {}{}", spec.name, spec.dtype, spec.shape));
      });

  nb::class_<Execution>(module, "Execution")
      .def("set_shapes", &Execution::set_shapes)
      .def("output_shape", &Execution::output_shape)
      .def("try_enqueue", try_enqueue, "buffers"_a.none(), "stream"_a)
      .def("synchronize", &Execution::synchronize, ReleasesGil());

  nb::class_<Engine>(module, "Engine")
      .def_prop_ro("inputs", &Engine::inputs, nb::rv_policy::copy)
      .def_prop_ro("outputs", &Engine::outputs, nb::rv_policy::copy)
      .def_prop_ro("device", [](const Engine& self) { return to_string(self.device()); })
      .def_prop_ro("device_name",
                   [](const Engine& self) { return target_of(self.device()).identity.at(0).value; })
      .def_prop_ro("kept",
                   [](const Engine& self) {
                     std::vector<std::pair<std::string, std::string>> kept;
                     for (const LayerPrecision& each : self.kept())
                       kept.emplace_back(each.layers, to_string(each.precision));
                     return kept;
                   })
      .def_prop_ro("precision", [](const Engine& self) { return to_string(self.precision()); })
      .def_prop_ro("backend", [](const Engine& self) { return to_string(self.backend()); })
      .def_prop_ro("key", &Engine::key)
      .def_prop_ro("was_built", &Engine::was_built)
      .def_prop_ro("capture_obstacle", &Engine::capture_obstacle)
      .def_prop_ro(
          "model",
          [](const Engine& self) {
            std::map<std::string, std::string> facts;
            for (const Property& each : model_of(state_of(self).file.recipe))
              facts[each.name] = each.value;
            return facts;
          },
          "What tells its model from another on any machine.")
      .def("save", &Engine::save, ReleasesGil())
      .def("execution", &Engine::execution, ReleasesGil())
      .def("run", run<const Engine>, "inputs"_a, "stream"_a, "allocate"_a.none(), ReleasesGil())
      .def("steps", text<Engine>);

  module.def(
      "find_device", [](std::string_view name) { return to_string(find_device(name)); },
      "name"_a = "auto", "The device that a name stands for, as \"cpu\" or \"cuda:0\".");
  module.def(
      "digest_of_weights",
      [](const Weights& weights) {
        std::vector<Tensor> tensors;
        for (const auto& [name, tensor] : weights.tensors) tensors.push_back(tensor);
        return digest_of(join(weights.tensors, " ", &Tensors::value_type::first) +
                         digest_of_weights(tensors));
      },
      ReleasesGil());
  module.def("open_path",
             nb::overload_cast<const std::filesystem::path&, const EngineOptions&>(open_engine),
             ReleasesGil());
  module.def(
      "open_function",
      [](const std::function<void(Graph)>& define, const Weights& weights,
         const EngineOptions& options) {
        return open_engine([&](Graph& graph) { define(Graph(graph)); }, weights, options);
      },
      ReleasesGil());
  using Path = const std::filesystem::path&;
  module.def("export_path", nb::overload_cast<Path, Path, const EngineOptions&>(export_onnx),
             ReleasesGil());
  module.def(
      "export_function",
      [](const std::function<void(Graph)>& define, const Weights& weights, Path file,
         const EngineOptions& options) {
        return export_onnx([&](Graph& graph) { define(Graph(graph)); }, weights, file, options);
      },
      ReleasesGil());
}

}  // namespace opweld::python
