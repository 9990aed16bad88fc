#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include "bindings.hpp"
#include "device/target.hpp"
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

void make_options(EngineOptions* self, std::string device,
                  std::optional<std::string_view> precision,
                  const std::map<std::string, PythonRange>& shapes, std::vector<Pack> packs,
                  bool tf32, bool rebuild) {
  EngineOptions options{std::move(device), {}, {}, std::move(packs), tf32, rebuild};
  if (precision) options.precision = parse_precision(*precision);
  for (const auto& [name, range] : shapes) options.shapes[name] = to_range(range);
  new (self) EngineOptions(std::move(options));
}

template <class Runner>
Tensors run(Runner& runner, const Tensors& inputs, std::uintptr_t stream,
            const PythonAllocator& allocate) {
  return runner.run(inputs, {to_stream(stream), to_allocator(allocate)});
}

}  // namespace

void bind_engines(nb::module_& module) {
  nb::class_<EngineOptions>(module, "EngineOptions")
      .def("__init__", make_options, "device"_a, "precision"_a.none(), "shapes"_a, "packs"_a,
           "tf32"_a, "rebuild"_a);

  nb::class_<TensorSpec>(module, "TensorSpec", "An input or output of an engine.")
      .def_ro("name", &TensorSpec::name)
      .def_prop_ro("dtype", [](const TensorSpec& spec) { return long_name(spec.dtype); })
      .def_ro("shape", &TensorSpec::shape)
      .def_prop_ro("min", [](const TensorSpec& spec) { return spec.range.min; })
      .def_prop_ro("opt", [](const TensorSpec& spec) { return spec.range.opt; })
      .def_prop_ro("max", [](const TensorSpec& spec) { return spec.range.max; })
      .def_ro("scale", &TensorSpec::scale)
      .def_ro("optional", &TensorSpec::optional)
      .def_ro("is_shape", &TensorSpec::is_shape)
      .def("__repr__", [](const TensorSpec& spec) {
        return escaped(formatted("{}: {}{}", spec.name, spec.dtype, spec.shape));
      });

  nb::class_<Execution>(module, "Execution")
      .def("set_shapes", &Execution::set_shapes)
      .def("output_shape", &Execution::output_shape)
      .def(
          "enqueue",
          [](Execution& self, const Tensors& buffers, std::uintptr_t stream) {
            self.enqueue(buffers, to_stream(stream));
          },
          ReleasesGil())
      .def("synchronize", &Execution::synchronize, ReleasesGil());

  nb::class_<Engine>(module, "Engine")
      .def_prop_ro("inputs", &Engine::inputs, nb::rv_policy::copy)
      .def_prop_ro("outputs", &Engine::outputs, nb::rv_policy::copy)
      .def_prop_ro("device", [](const Engine& self) { return to_string(self.device()); })
      .def_prop_ro("device_name",
                   [](const Engine& self) { return target_of(self.device()).identity.at(0).value; })
      .def_prop_ro("precision", [](const Engine& self) { return to_string(self.precision()); })
      .def_prop_ro("key", &Engine::key)
      .def_prop_ro("was_built", &Engine::was_built)
      .def("save", &Engine::save, ReleasesGil())
      .def("execution", &Engine::execution, ReleasesGil())
      .def("run", run<const Engine>, "inputs"_a, "stream"_a, "allocate"_a.none(), ReleasesGil())
      .def("steps", text<Engine>);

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
}

}  // namespace opweld::python
