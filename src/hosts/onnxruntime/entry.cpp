// What makes a pack a library of custom operators for ONNX Runtime.
//
// It registers one operator for each name and provider. Its inputs take any type and its outputs
// are one variadic list, so that the declaration decides the rest, for each of its versions.
#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <limits>

#include "core/onnx_types.hpp"
#include "hosts/hosted.hpp"
#include "hosts/onnxruntime/abi.hpp"
#include "opweld/device.hpp"

namespace opweld {
namespace {

// The same table for the life of the process, once a session has registered the pack.
std::atomic<const ort::Api*> known_api = nullptr;
const ort::Api& api() { return *known_api; }

// The runtime's own version, as 17 for 1.17.
std::atomic<int> runtime_version = 0;
// Before these, its shape inference crashes on a node with an input named "", and aborts when it is
// told of an output that the node does not list. It has no way to ask how many a node lists.
constexpr int first_with_safe_gaps = 24;
constexpr int first_with_safe_outputs = 28;

// Whether it is success. It is released either way.
bool succeeded(ort::Status* status) {
  if (status != nullptr) api().release_status(status);
  return status == nullptr;
}

void check(ort::Status* status) {
  const std::string message = status != nullptr ? api().message_of(status) : "";
  if (!succeeded(status)) throw Error(message);
}

// Calls a function whose last parameter receives its result.
template <class Result, class Function, class... Arguments>
Result get(Function function, Arguments... arguments) {
  Result result{};
  check(function(arguments..., &result));
  return result;
}

template <class Body>
ort::Status* guarded(const Body& body) noexcept try {
  body();
  return nullptr;
} catch (const std::exception& error) {
  return api().new_status(ort::failure, error.what());
}

using TypeAndShape = std::shared_ptr<ort::Type>;

TypeAndShape own(ort::Type* info) { return {info, api().release_type}; }

DType dtype_in(const ort::Type* info) {
  const auto type = get<int>(api().element_type, info);
  const auto* found = std::find(onnx_types.begin(), onnx_types.end(), type);
  if (found == onnx_types.end())
    throw Error("opweld lacks ONNX's element type " + std::to_string(type));
  return static_cast<DType>(found - onnx_types.begin());
}

Extents extents_in(const ort::Type* info) {
  std::vector<std::int64_t> extents(get<std::size_t>(api().rank, info));
  check(api().extents(info, extents.data(), extents.size()));
  return std::span<const std::int64_t>(extents);
}

// Neither way to read attributes tells their types, so each is tried.
std::optional<Attribute> attribute_of(const ort::Node* node, const char* name) {
  std::int64_t integer = 0;
  float real = 0;
  if (succeeded(api().integer_attribute(node, name, &integer))) return integer;
  if (succeeded(api().float_attribute(node, name, &real))) return std::vector{real};
  const auto read = [&]<class List>(List list, auto function) {
    std::size_t size = 0;
    if (succeeded(function(node, name, nullptr, &size)) && size > 0) {
      list.resize(size);
      check(function(node, name, list.data(), &size));
    }
    return list;
  };
  if (auto text = read(std::string(), api().text_attribute); !text.empty()) {
    return text.substr(0, text.size() - 1);
  }
  if (auto reals = read(std::vector<float>(), api().floats_attribute); !reals.empty()) return reals;
  std::size_t size = 0;
  if (!succeeded(api().integers_attribute(node, name, nullptr, &size))) return std::nullopt;
  return read(std::vector<std::int64_t>(), api().integers_attribute);
}

std::optional<Attribute> attribute_of(const ort::Inference* node, const char* name) {
  const ort::NodeAttribute* given = nullptr;
  if (!succeeded(api().find_attribute(node, name, &given)) || given == nullptr) return std::nullopt;
  constexpr std::pair<ort::Form, DType> forms[] = {{ort::Form::integer, i64},
                                                   {ort::Form::real, f32},
                                                   {ort::Form::integers, i64},
                                                   {ort::Form::reals, f32},
                                                   {ort::Form::text, u8}};
  for (const auto& [form, dtype] : forms) {
    std::size_t bytes = 0;
    succeeded(api().read_attribute(given, form, nullptr, 0, &bytes));
    std::vector<std::int64_t> room(bytes / sizeof(std::int64_t) + 2);
    if (bytes == 0 || !succeeded(api().read_attribute(given, form, room.data(), bytes, &bytes)))
      continue;
    Attribute value = std::string(reinterpret_cast<const char*>(room.data()), bytes);
    // Some versions count the NUL after a string.
    if (dtype == u8 && value.data.ends_with('\0')) value.data.pop_back();
    if (dtype != u8) std::tie(value.kind, value.dtype) = std::pair(Attribute::Kind::array, dtype);
    return value;
  }
  return "";
}

struct CustomOperator : ort::Operator {
  CustomOperator(const std::string& op_name, bool is_cuda);

  static const CustomOperator& of(const ort::Operator* op) {
    return *static_cast<const CustomOperator*>(op);
  }

  template <class Node>
  std::pair<const HostedOperator&, NodeSettings> resolve(const Node* node) const {
    const std::string wanted =
        attribute_of(node, version_attribute).value_or("1").template as<std::string>();
    for (const HostedOperator* hosted : versions) {
      if (hosted->version != wanted) continue;
      Attributes given;
      for (const auto& [name, declared] : hosted->attributes) {
        if (std::optional<Attribute> value = attribute_of(node, name.c_str())) given[name] = *value;
      }
      return {*hosted, hosted->settings(given)};
    }
    throw Error(versions[0]->op.name() + " has no version " + wanted +
                "; set the node's plugin_version");
  }

  // Whether some version can do without the input at a position.
  bool may_omit(std::size_t position) const {
    return std::ranges::any_of(versions, [position](const HostedOperator* hosted) {
      return position >= hosted->inputs.size() ||
             hosted->inputs[position] == HostedOperator::Input::optional;
    });
  }

  std::vector<const HostedOperator*> versions;
  std::vector<HostedOperator::Input> inputs;  ///< What any version has at each position.
  bool is_cuda;
};

class NodeKernel {
 public:
  NodeKernel(bool is_cuda, const std::pair<const HostedOperator&, NodeSettings>& node)
      : is_cuda_(is_cuda), hosted_(node.first), call_(node.first, node.second) {}

  void compute(ort::Run* context) {
    const Device device = is_cuda_ ? current_gpu() : Device::cpu();
    std::vector<std::optional<Tensor>> inputs(get<std::size_t>(api().input_count, context));
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const auto* value = get<const ort::Value*>(api().input, context, i);
      if (value == nullptr) continue;
      const TypeAndShape info = type_of(value);
      const bool is_shape =
          i < hosted_.inputs.size() && hosted_.inputs[i] == HostedOperator::Input::shape;
      inputs[i] = borrow(data_of(value), dtype_in(info.get()), extents_in(info.get()),
                         is_shape ? Device::cpu() : device);
    }
    Stream stream = is_cuda_ ? get<void*>(api().stream, context) : nullptr;
    call_.run(std::move(inputs), device, stream,
              [&](std::size_t index, DType dtype, const Extents& shape) {
                return output(context, index, dtype, shape, device);
              });
  }

 private:
  static TypeAndShape type_of(const ort::Value* value) {
    return own(get<ort::Type*>(api().type_of, value));
  }

  static void* data_of(const ort::Value* value) {
    return get<void*>(api().data_of, const_cast<ort::Value*>(value));
  }

  // One that the node leaves out is computed all the same.
  Tensor output(ort::Run* context, std::size_t index, DType dtype, const Extents& shape,
                Device device) const {
    const bool is_listed = index < get<std::size_t>(api().output_count, context);
    auto* value = is_listed
                      ? get<ort::Value*>(api().output, context, index, shape.begin(), shape.size())
                      : nullptr;
    if (value == nullptr) return allocate(dtype, shape, device);
    if (dtype_in(type_of(value).get()) != dtype) {
      throw Error(hosted_.op.name() + ": the model must give output " + std::to_string(index) +
                  " the type " + to_string(dtype));
    }
    return borrow(data_of(value), dtype, shape, device);
  }

  bool is_cuda_;
  const HostedOperator& hosted_;
  HostCall call_;
};

// Nothing for one that is omitted.
std::optional<TensorType> input_type(const ort::Inference* context, std::size_t index) {
  const auto* info = get<ort::Type*>(api().input_type, context, index);
  if (get<int>(api().element_type, info) == ort::no_element_type) return std::nullopt;
  const Extents extents = extents_in(info);
  std::vector<const char*> names(extents.size());
  check(api().axis_names(info, names.data(), names.size()));
  TensorType type{dtype_in(info), {}};
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    const std::string unknown = "?" + std::to_string(index) + "." + std::to_string(axis);
    const bool is_named = names[axis] != nullptr && *names[axis] != '\0';
    type.shape.push_back(extents[axis] >= 0 ? Dim(extents[axis])
                                            : Dim::symbol(is_named ? names[axis] : unknown));
  }
  return type;
}

// Extents of one name are taken to be equal, so one that depends on this node gets a new name.
std::string name_for(const Dim& extent) {
  static std::atomic<std::int64_t> count = 0;
  if (extent.is_constant()) return "";
  const std::string text = to_string(extent);
  return text.find('?') == std::string::npos
             ? text
             : hosted_operators()[0].space + "_" + std::to_string(++count);
}

void infer_types(const CustomOperator& op, ort::Inference* context) {
  auto [hosted, settings] = op.resolve(context);
  std::vector<TensorType> inputs;
  while (inputs.size() < get<std::size_t>(api().input_type_count, context)) {
    const std::size_t at = inputs.size();
    const std::optional<TensorType> type = input_type(context, at);
    inputs.push_back(type.value_or(TensorType()));
    if (!type) settings.omitted.push_back(static_cast<std::int64_t>(at));
    if (settings.omits(at)) continue;
    // A tensor of unknown rank looks like a scalar. The model's own value_info must then serve.
    const bool is_shape =
        at < hosted.inputs.size() && hosted.inputs[at] == HostedOperator::Input::shape;
    if (inputs[at].shape.empty() || (is_shape && !inputs[at].shape[0].is_constant())) return;
  }
  const std::vector<TensorType> outputs = hosted.infer(settings, inputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    std::vector<std::int64_t> extents;
    std::deque<std::string> texts;
    std::vector<const char*> names;
    for (const Dim& extent : outputs[i].shape) {
      extents.push_back(extent.is_constant() ? extent.value() : -1);
      names.push_back(texts.emplace_back(name_for(extent)).c_str());
    }
    const TypeAndShape info = own(get<ort::Type*>(api().new_type));
    check(api().set_element_type(info.get(), onnx_type(outputs[i].dtype)));
    check(api().set_extents(info.get(), extents.data(), extents.size()));
    check(api().set_axis_names(info.get(), names.data(), names.size()));
    if (i > 0 && runtime_version < first_with_safe_outputs) return;
    // It fails past the last output that the node has.
    if (!succeeded(api().set_output_type(context, i, info.get()))) return;
  }
}

CustomOperator::CustomOperator(const std::string& op_name, bool is_cuda)
    : ort::Operator{}, is_cuda(is_cuda) {
  using Input = HostedOperator::Input;
  using Op = const ort::Operator*;
  for (const HostedOperator& hosted : hosted_operators()) {
    if (hosted.name != op_name) continue;
    versions.push_back(&hosted);
    inputs.resize(std::max(inputs.size(), hosted.inputs.size()));
    for (std::size_t i = 0; i < hosted.inputs.size(); ++i) {
      if (hosted.inputs[i] == Input::shape) inputs[i] = Input::shape;
    }
  }
  for (const HostedOperator* hosted : versions) {
    if (!hosted->inputs.empty() && hosted->inputs.back() == Input::variadic)
      inputs.back() = Input::variadic;
  }
  version = ort::api_version;
  name = [](Op op) { return of(op).versions[0]->name.c_str(); };
  provider = [](Op op) {
    return of(op).is_cuda ? "CUDAExecutionProvider" : "CPUExecutionProvider";
  };
  first_opset = [](Op) { return 1; };
  last_opset = [](Op) { return std::numeric_limits<int>::max(); };
  input_count = [](Op op) { return of(op).inputs.size(); };
  output_count = [](Op) { return std::size_t{1}; };
  input_type = output_type = [](Op, std::size_t) { return ort::no_element_type; };
  input_presence = [](Op op, std::size_t i) {
    if (of(op).inputs[i] == Input::variadic) return ort::Presence::variadic;
    return of(op).may_omit(i) ? ort::Presence::optional : ort::Presence::required;
  };
  output_presence = [](Op, std::size_t) { return ort::Presence::variadic; };
  input_memory = [](Op op, std::size_t i) {
    return of(op).inputs[i] == Input::shape ? ort::Memory::host_input : ort::Memory::providers;
  };
  fewest_variadic_inputs = fewest_variadic_outputs = [](Op) { return 1; };
  variadic_inputs_share_a_type = variadic_outputs_share_a_type = [](Op) { return 0; };
  new_kernel = [](Op op, const ort::Api*, const ort::Node* node, void** kernel) noexcept {
    return guarded([&] {
      *kernel = std::make_unique<NodeKernel>(of(op).is_cuda, of(op).resolve(node)).release();
    });
  };
  compute = [](void* kernel, ort::Run* context) noexcept {
    return guarded([&] { static_cast<NodeKernel*>(kernel)->compute(context); });
  };
  delete_kernel = [](void* kernel) { delete static_cast<NodeKernel*>(kernel); };
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (may_omit(i) && runtime_version < first_with_safe_gaps) return;
  }
  infer = [](Op op, ort::Inference* context) noexcept {
    ort::Status* status = guarded([&] { infer_types(of(op), context); });
    // ONNX Runtime drops it, and then says only that the output has no type.
    if (status != nullptr)
      static_cast<void>(std::fprintf(stderr, "opweld: %s\n", api().message_of(status)));
    return status;
  };
}

// From "1.17.3". Asking for a table that it lacks would print an error.
int minor_version(const ort::Runtime& base) {
  char* rest = nullptr;
  const long major = std::strtol(base.version_text(), &rest, 10);
  return major > 1 ? std::numeric_limits<int>::max()
                   : static_cast<int>(std::strtol(rest + 1, nullptr, 10));
}

// It is never released: sessions point to it.
ort::Domain* make_domain() {
  auto* domain = get<ort::Domain*>(api().new_domain, hosted_operators().at(0).space.c_str());
  std::map<std::string, bool> runs_on_cuda;
  for (const HostedOperator& hosted : hosted_operators())
    runs_on_cuda[hosted.name] |= hosted.runs_on_cuda;
  for (const auto& [name, on_cuda] : runs_on_cuda) {
    check(api().add_operator(domain, new CustomOperator(name, false)));
    if (on_cuda) check(api().add_operator(domain, new CustomOperator(name, true)));
  }
  return domain;
}

}  // namespace
}  // namespace opweld

extern "C" __attribute__((visibility("default"))) opweld::ort::Status* RegisterCustomOps(
    opweld::ort::SessionOptions* options, const opweld::ort::Runtime* base) noexcept {
  using namespace opweld;
  const ort::Api* found = base->api(ort::api_version);
  if (found == nullptr)
    return base->api(1)->new_status(ort::failure, "this pack needs ONNX Runtime 1.17 or later");
  known_api = found;
  runtime_version = minor_version(*base);
  return guarded([&] {
    static ort::Domain* const domain = make_domain();
    check(api().add_domain(options, domain));
  });
}
