#include "bindings.hpp"
#include "operator/definition.hpp"
#include "opweld/builtins.hpp"
#include "opweld/device.hpp"

namespace opweld::python {
namespace {

template <class T>
bool read_list(nb::handle value, Attribute& attribute, bool convert) {
  std::vector<T> list;
  if (!nb::try_cast(value, list, convert)) return false;
  attribute = list;
  return true;
}

const Schema& schema_of(const Operator& op) { return definition_of(op)->schema(); }

std::vector<std::pair<std::string, std::string>> inputs_of(const Operator& op) {
  constexpr const char* kinds[] = {"required", "optional", "variadic", "shape"};
  std::vector<std::pair<std::string, std::string>> inputs;
  for (const InputSchema& input : schema_of(op).inputs) {
    inputs.emplace_back(input.name, kinds[static_cast<int>(input.kind)]);
  }
  return inputs;
}

std::vector<std::pair<std::string, std::string>> attributes_of(const Operator& op) {
  std::vector<std::pair<std::string, std::string>> attributes;
  for (const NamedAttribute& each : schema_of(op).attributes)
    attributes.emplace_back(each.name, type_name(each.value));
  return attributes;
}

std::vector<int> aliases_of(const Operator& op) {
  std::vector<int> aliases;
  while (aliases.size() < schema_of(op).outputs.size())
    aliases.push_back(schema_of(op).aliased_input(aliases.size()));
  return aliases;
}

std::vector<Tensor> call(const Operator& op, const std::vector<std::optional<Tensor>>& inputs,
                         const std::map<std::string, nb::object>& values,
                         const std::vector<std::optional<Tensor>>& outputs, std::uintptr_t stream,
                         const PythonAllocator& allocate) {
  const Attributes attributes = about(op.name(), [&] { return to_attributes(values); });
  const WithoutGil without_gil;
  return op(inputs, attributes, {to_stream(stream), to_allocator(allocate), outputs});
}

}  // namespace

Attribute to_attribute(nb::handle given) {
  if (PyFloat_CheckExact(given.ptr()) != 0) return nb::cast<double>(given);
  nb::object value = nb::borrow(given);
  // NumPy's and PyTorch's scalars and arrays become Python's, exactly.
  if (PyLong_Check(value.ptr()) == 0 && nb::hasattr(value, "tolist")) {
    value = value.attr("tolist")();
  }
  if (nb::isinstance<nb::bool_>(value)) return nb::cast<bool>(value);
  if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
  if (std::int64_t number = 0; nb::try_cast(value, number)) return number;
  if (std::string text; nb::try_cast(value, text)) return text;
  if (nb::bytes bytes; nb::try_cast(value, bytes)) {
    const auto* start = static_cast<const std::byte*>(bytes.data());
    return Bytes(start, start + bytes.size());
  }
  Attribute list;
  if (read_list<bool>(value, list, false) || read_list<std::int64_t>(value, list, false) ||
      read_list<double>(value, list, true)) {
    return list;
  }
  fail("{} is not a 64-bit int, a float, a bool, a str, bytes or a flat list of numbers",
       nb::repr(value).c_str());
}

nb::object from_attribute(const Attribute& value) {
  if (value.kind == Attribute::Kind::string) return nb::cast(value.data);
  if (value.kind == Attribute::Kind::bytes) return nb::bytes(value.data.data(), value.data.size());
  const auto as = [&]<class T>(T) {
    return value.kind == Attribute::Kind::scalar ? nb::cast(value.as<T>())
                                                 : nb::cast(value.as<std::vector<T>>());
  };
  return value.dtype == boolean ? as(false) : is_float(value.dtype) ? as(0.0) : as(std::int64_t{0});
}

Attributes to_attributes(const std::map<std::string, nb::object>& values) {
  Attributes attributes;
  for (const auto& entry : values) {
    attributes[entry.first] =
        about("the attribute " + entry.first, [&] { return to_attribute(entry.second); });
  }
  return attributes;
}

Allocator to_allocator(const PythonAllocator& allocate) {
  if (!allocate) return nullptr;
  return [&function = *allocate](DType dtype, const Extents& shape) {
    return function(std::string(long_name(dtype)), shape);
  };
}

void bind_packs(nb::module_& module) {
  nb::class_<Operator>(module, "Operator")
      .def_prop_ro("name", &Operator::name)
      .def_prop_ro("version", &Operator::version)
      .def_prop_ro("signature", [](const Operator& op) { return text(schema_of(op)); })
      .def_prop_ro("schema", schema_of, nb::rv_policy::reference_internal)
      .def_prop_ro("doc", [](const Operator& op) { return escaped(schema_of(op).doc); })
      .def_prop_ro("inputs", inputs_of)
      .def_prop_ro("attributes", attributes_of, "Each one's name and type.")
      .def_prop_ro("aliases", aliases_of, "For each output, the input that it overwrites, or -1.")
      .def_prop_ro("code", [](const Operator& op) { return definition_of(op)->identity(); })
      .def_prop_ro("is_pointwise", [](const Operator& op) { return schema_of(op).is_pointwise; })
      .def_prop_ro("library",
                   [](const Operator& op) { return definition_of(op)->library().string(); })
      .def("call", call, "inputs"_a, "attributes"_a, "outputs"_a, "stream"_a, "allocate"_a.none());

  nb::class_<Pack>(module, "Pack")
      .def("__init__",
           [](Pack* self, std::string name, const std::vector<Operator>& operators) {
             std::vector<DefinitionPointer> definitions;
             for (const Operator& op : operators) definitions.push_back(definition_of(op));
             new (self) Pack(from_state<Pack>(std::move(name), definitions));
           })
      .def_prop_ro("name", &Pack::name)
      .def_prop_ro("operators", [](const Pack& pack) { return pack.operators(); })
      .def("op", [](const Pack& pack, std::string_view name, int version) {
        return pack.op(name, version);
      });
  module.def("load_pack", load_pack, ReleasesGil());
  module.def("builtins", [] { return builtins(); });
}

}  // namespace opweld::python
