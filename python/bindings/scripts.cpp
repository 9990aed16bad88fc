// What `opweld.plugin` is made of: operators whose Script is Python.
#include <nanobind/stl/tuple.h>

#include "bindings.hpp"
#include "bundle/compile.hpp"
#include "bundle/cubin.hpp"
#include "codegen/scalar_node.hpp"
#include "core/digest.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "device/gpu.hpp"
#include "operator/builders.hpp"
#include "operator/formats.hpp"
#include "tools/packs/freeze.hpp"

namespace opweld::python {
namespace {

using Names = std::vector<std::string>;
using Shared = std::shared_ptr<PyObject>;

// A tensor whose channels lie in blocks has no strides, so Python gets all its memory instead.
nb::tuple to_python(const View& view, Device device, bool writable) {
  View memory = view;
  if (facts_of(view.layout).blocked) {
    memory.shape = {stored_volume(to_shape(view.shape), view.layout).value()};
    memory.strides = {1};
  }
  memory.layout = Layout::linear;
  return nb::make_tuple(adopt(memory, device, nullptr, writable), view.shape, view.strides);
}

// `body` gets the tensors, the workspace, the values of the tactic's numbers, and the stream.
std::function<void(const Call&)> to_callback(Shared body, std::size_t numbers) {
  return [body = std::move(body), numbers](const Call& call) {
    const CallState& state = state_of(call);
    const Device device =
        state.request.target.is_cuda() ? Device::cuda(Gpu::current_index()) : Device::cpu();
    std::vector<bool> writable(call.tensors().size(), true);
    std::fill_n(writable.begin(), state.request.inputs.size(), false);
    for (std::size_t i = 0; i < state.schema.outputs.size(); ++i) {
      if (const int input = state.schema.aliased_input(i); input >= 0) writable[input] = true;
    }
    const std::vector<std::int64_t> values(state.frame.numbers, state.frame.numbers + numbers);
    // PyTorch's ExternalStream takes neither name of the default stream: 0 gives it a new one.
    const bool is_default =
        device.is_cuda() && reinterpret_cast<std::uintptr_t>(call.stream()) <= 1;
    const Stream stream = is_default ? gpu_of(device)->default_stream_twin() : call.stream();
    in_python([&] {
      nb::list tensors;
      // PyTorch takes no CUDA array that is marked read-only.
      for (const View& view : call.tensors())
        tensors.append(to_python(view, device, device.is_cuda() || writable[tensors.size()]));
      const Pointer workspace({call.workspace(), values.at(0), device}, u8);
      nb::handle(body.get())(tensors, workspace, values, reinterpret_cast<std::uintptr_t>(stream));
    });
  };
}

// Passes and hosts ask the same thing many times, and an answer may run a compiler.
class ScriptedTactics {
 public:
  explicit ScriptedTactics(Shared list) : list_(std::move(list)) {}

  std::vector<ScriptedTactic> operator()(const Request& request,
                                         std::span<const Operand> outputs) const {
    constexpr std::size_t most = 64;
    Request asked{
        .attributes = request.attributes, .target = request.target, .typical = request.typical};
    for (const Operand& input : request.inputs)
      asked.inputs.push_back({.dtype = input.dtype, .shape = input.shape, .scale = input.scale});
    std::erase_if(asked.typical, [](const Typical& each) { return each.symbol.starts_with('&'); });
    const std::string key = wire::encode(asked);
    std::vector<ScriptedTactic> scripted_tactics;
    // The GIL guards the cache of answers.
    in_python([&] {
      if (const auto found = known_->find(key); found != known_->end()) {
        scripted_tactics = found->second;
        return;
      }
      scripted_tactics = nb::cast<std::vector<ScriptedTactic>>(
          nb::handle(list_.get())(std::move(asked), std::vector(outputs.begin(), outputs.end())));
      if (known_->size() >= most) known_->clear();
      known_->emplace(key, scripted_tactics);
    });
    return scripted_tactics;
  }

 private:
  Shared list_;
  std::shared_ptr<std::map<std::string, std::vector<ScriptedTactic>>> known_ =
      std::make_shared<std::map<std::string, std::vector<ScriptedTactic>>>();
};

Operator make_scripted_operator(const Schema& schema, nb::object signature,
                                nb::object scripted_tactics, const std::string& code) {
  const Script script{
      [function = share(std::move(signature))](const Request& request) {
        ResolvedSignature answer;
        in_python([&] {
          answer = nb::cast<ResolvedSignature>(nb::handle(function.get())(Request(request)));
        });
        return answer;
      },
      ScriptedTactics(share(std::move(scripted_tactics)))};
  const auto declare = [&](PackBuilder& pack) { declare_script(pack, schema, script); };
  return from_state<Operator>(
      declare_operators(schema.id.space(), declare, code.empty() ? "" : digest_of(code))[0]);
}

void bind_declaring(nb::module_& module) {
  module.def("scripted_operator", make_scripted_operator);
  module.def("expand_formats",
             [](std::string_view types, std::string_view layouts, std::size_t positions) {
               std::vector<std::pair<Names, Names>> combinations;
               for (const std::vector<DType>& dtypes : expand_types(types, positions)) {
                 for (const std::vector<Layout>& each : expand_layouts(layouts, positions)) {
                   auto& [type_names, layout_names] = combinations.emplace_back();
                   for (const DType dtype : dtypes) type_names.emplace_back(long_name(dtype));
                   for (const Layout layout : each) layout_names.push_back(to_string(layout));
                 }
               }
               return combinations;
             });
}

void bind_requests(nb::module_& module) {
  nb::class_<Operand>(module, "Operand")
      .def(
          "__init__",
          [](Operand* self, std::string_view dtype, Shape shape, double scale) {
            (new (self) Operand(dense_operand(parse_dtype(dtype), std::move(shape))))->scale =
                scale;
          },
          "dtype"_a, "shape"_a, "scale"_a = 1.0)
      .def_static("of_numbers", shape_operand)
      .def_prop_ro("dtype", [](const Operand& self) { return long_name(self.dtype); })
      .def_ro("shape", &Operand::shape, nb::rv_policy::copy)
      .def_ro("scale", &Operand::scale)
      .def("strides",
           [](const Operand& self, std::string_view layout) {
             return layout_strides(self.shape, parse_layout(layout));
           })
      .def("has_rank_for",
           [](const Operand& self, std::string_view layout) {
             return self.shape.size() >= facts_of(parse_layout(layout)).min_rank;
           })
      .def("stored_bytes",
           [](const Operand& self, std::string_view layout) {
             return stored_volume(self.shape, parse_layout(layout)) * size_of(self.dtype);
           })
      .def("__repr__", text<Operand>);

  nb::class_<Request>(module, "Request")
      .def_ro("inputs", &Request::inputs, nb::rv_policy::copy)
      .def_prop_ro("attributes",
                   [](const Request& self) {
                     std::map<std::string, nb::object> values;
                     for (const NamedAttribute& each : self.attributes)
                       values[each.name] = from_attribute(each.value);
                     return values;
                   })
      .def_prop_ro("typical",
                   [](const Request& self) {
                     std::map<std::string, std::int64_t> values;
                     for (const Typical& each : self.typical) values[each.symbol] = each.value;
                     return values;
                   })
      .def_prop_ro("architecture", [](const Request& self) { return self.target.architecture; });

  nb::class_<Size>(module, "Size")
      .def(nb::init<Dim, Dim, Dim, int>(), "symbol"_a, "upper"_a, "typical"_a, "output"_a)
      .def_ro("symbol", &Size::symbol, nb::rv_policy::copy)
      .def_ro("upper", &Size::upper, nb::rv_policy::copy)
      .def_ro("typical", &Size::typical, nb::rv_policy::copy)
      .def_ro("output", &Size::output);

  nb::class_<ResolvedSignature>(module, "Resolved")
      .def(
          "__init__",
          [](ResolvedSignature* self, std::vector<Operand> outputs,
             const std::vector<std::pair<Condition, std::string>>& rules, std::vector<Size> sizes) {
            new (self) ResolvedSignature{std::move(outputs), {}, std::move(sizes)};
            for (const auto& [holds, message] : rules)
              self->constraints.push_back({holds, message});
          })
      .def_ro("outputs", &ResolvedSignature::outputs, nb::rv_policy::copy)
      .def_ro("sizes", &ResolvedSignature::sizes, nb::rv_policy::copy)
      .def("upper_bound", [](const ResolvedSignature& self, const Dim& dim) {
        return at_upper_bounds(dim, self.sizes);
      });
}

void bind_kernels(nb::module_& module) {
  nb::class_<KernelFacts>(module, "Kernel")
      .def("__init__",
           [](KernelFacts* self, const std::string& symbol) {
             new (self) KernelFacts{symbol, symbol};
           })
      .def_ro("symbol", &KernelFacts::symbol)
      .def_rw("max_threads", &KernelFacts::max_threads)
      .def_ro("shared_bytes", &KernelFacts::shared_bytes)
      .def_prop_ro("sizes",
                   [](const KernelFacts& self) {
                     std::vector<int> sizes;
                     for (const Parameter& parameter : self.parameters)
                       sizes.push_back(parameter.size);
                     return sizes;
                   })
      .def("set_parameters", [](KernelFacts& self, const Names& types) {
        self.parameters.clear();
        for (const std::string& type : types) self.parameters.push_back(parse_parameter(type));
      });
  module.def("read_cubin", [](const nb::bytes& bytes) {
    const Elf elf({bytes.c_str(), bytes.size()});
    return std::pair(cubin_architecture(elf), cubin_kernels(elf));
  });
  module.def("shared_bytes_on",
             [](int architecture) { return cuda_target(architecture).shared_bytes; });

  nb::class_<Image>(module, "Image")
      .def(
          "__init__",
          [](Image* self, const nb::bytes& code, int architecture, KernelFacts kernel, bool is_ptx,
             bool is_specific) {
            const std::string bytes(code.c_str(), code.size());
            kernel.entry = bundle_entry(kernel.symbol, bytes + join(kernel.parameters));
            new (self) Image{bytes, architecture, {std::move(kernel)}, is_ptx, is_specific};
          },
          "code"_a, "architecture"_a, "kernel"_a, "is_ptx"_a, "is_specific"_a);
  module.def(
      "compile_file",
      [](const Path& file, const std::string& entry, int architecture) {
        Image image = compile_file_cached(Store(), file, entry, architecture);
        image.kernels.at(0).entry = bundle_entry(entry, image.bytes);
        return image;
      },
      ReleasesGil());

  using Kind = ArgumentData::Kind;
  nb::class_<ArgumentData>(module, "Argument")
      .def_static("integer", [](const Dim& value) { return ArgumentData::of(value); })
      .def_static("real", [](double value) { return ArgumentData::of(value); })
      .def_static(
          "tensor",
          [](int position) { return ArgumentData{.kind = Kind::tensor, .position = position}; })
      .def_static("workspace",
                  [](const Dim& offset) {
                    return ArgumentData{Kind::workspace, {offset}};
                  })
      .def_static("null", [] { return ArgumentData{Kind::size}; })
      .def_static(
          "record",
          [](const nb::bytes& bytes) {
            return ArgumentData{.kind = Kind::record, .text = {bytes.c_str(), bytes.size()}};
          })
      .def("add_member", [](ArgumentData& self, ArgumentData member, int offset,
                            const std::string& type, const std::string& name) {
        const Parameter parsed = parse_parameter(type);
        member.field = {offset, parsed.kind == Parameter::Kind::pointer, parsed.dtype, name};
        self.members.push_back(std::move(member));
      });

  nb::class_<Launch>(module, "Launch")
      .def(nb::init<>())
      .def_rw("entry", &Launch::entry)
      .def_rw("source", &Launch::source)
      .def_rw("grid", &Launch::grid)
      .def_rw("block", &Launch::block)
      .def_rw("shared_bytes", &Launch::shared_bytes)
      .def_rw("cluster", &Launch::cluster)
      .def_rw("overlaps_previous", &Launch::overlaps_previous)
      .def_rw("arguments", &Launch::arguments)
      .def("set_binary", [](Launch& self, const Image& image) {
        self.entry = image.kernels.at(0).entry;
        self.binary = image;
      });
}

void bind_scripted_tactics(nb::module_& module) {
  nb::class_<ScriptedTactic>(module, "ScriptedTactic")
      .def(nb::init<>())
      .def_rw("name", &ScriptedTactic::name)
      .def_rw("layouts", &ScriptedTactic::layouts)
      .def_rw("workspace", &ScriptedTactic::workspace, nb::rv_policy::copy)
      .def("require", [](ScriptedTactic& self,
                         const Condition& condition) { self.guard = self.guard && condition; })
      .def("require_aligned",
           [](ScriptedTactic& self, int position) { self.aligned.push_back(position); })
      .def("add_launch",
           [](ScriptedTactic& self, const Launch& launch,
              const std::vector<std::tuple<int, int, Scalar>>& reals) {
             for (const auto& [argument, member, value] : reals) {
               self.reals.push_back(
                   {static_cast<int>(self.launches.size()), argument, to_formula({value}), member});
             }
             self.launches.push_back(launch);
           })
      .def(
          "set_callback",
          [](ScriptedTactic& self, nb::object body, const Shape& numbers, bool capturable) {
            self.numbers = numbers;
            self.numbers.insert(self.numbers.begin(), self.workspace);
            self.callback = to_callback(share(std::move(body)), self.numbers.size());
            self.capturable = capturable;
          },
          "`body` gets the workspace's size before the other numbers.");
}

using PythonCase = std::tuple<std::vector<Operand>, std::map<std::string, nb::object>,
                              ResolvedSignature, std::map<int, std::vector<ScriptedTactic>>>;

FrozenCase to_case(const Schema& schema, const PythonCase& given) {
  const auto& [inputs, attributes, signature, scripted_tactics] = given;
  FrozenCase frozen{inputs, {}, signature};
  for (std::size_t i = 0; i < inputs.size(); ++i) frozen.inputs[i].name = schema.inputs.at(i).name;
  for (const auto& [name, value] : to_attributes(attributes)) {
    const Attribute& declared = schema.attributes[schema.attribute_position(name)].value;
    frozen.attributes.push_back({name, value.converted(declared.kind, declared.dtype)});
  }
  for (const auto& [architecture, each] : scripted_tactics)
    frozen.tactics.push_back({architecture, each});
  return frozen;
}

void bind_freezing(nb::module_& module) {
  module.def("free_integer", [](std::size_t position) {
    return Dim::symbol(scalar_symbol(position), -Dim::unbounded);
  });
  module.def("free_number", [](std::size_t position, std::string_view dtype) {
    return ScalarNode::attribute(position, parse_dtype(dtype));
  });
  module.def("freeze", [](const std::vector<std::pair<Schema, std::vector<PythonCase>>>& given,
                          const std::string& triton_version) {
    std::vector<FrozenOperator> operators;
    for (const auto& [schema, cases] : given) {
      operators.push_back({schema});
      for (const PythonCase& each : cases) operators.back().cases.push_back(to_case(schema, each));
    }
    const std::string bundle = pack_members(freeze(std::move(operators), triton_version));
    return nb::bytes(bundle.data(), bundle.size());
  });
}

}  // namespace

void bind_scripts(nb::module_& module) {
  bind_requests(module);
  bind_declaring(module);
  bind_kernels(module);
  bind_scripted_tactics(module);
  bind_freezing(module);
}

}  // namespace opweld::python
