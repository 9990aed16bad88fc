#include "c_api/arguments.hpp"

#include <charconv>

#include "core/layout.hpp"
#include "core/memory.hpp"
#include "engine/shapes.hpp"
#include "schedule/shape_class.hpp"
#include "serving/dlpack.hpp"

namespace opweld::c_api {
namespace {

Extents extents_of(const DLTensor& tensor) {
  return array_at<const std::int64_t>(tensor.shape, tensor.ndim, "extents");
}

Tensor view_of_caller(const DLTensor& tensor) {
  const Extents shape = extents_of(tensor);
  const Extents strides = tensor.strides == nullptr
                              ? dense_strides(shape)
                              : Extents(std::span(tensor.strides, shape.size()));
  if (volume(shape) > 0) non_null(tensor.data, "its data");
  return adopt({static_cast<std::byte*>(tensor.data) + tensor.byte_offset,
                serving::from_dlpack(tensor.dtype), shape, strides},
               serving::from_dlpack(tensor.device), nullptr);
}

// By name, what `read(name, tensor)` gives.
template <class Value, class Read>
std::map<std::string, Value, std::less<>> by_names(NamedTensors tensors, const Read& read) {
  std::map<std::string, Value, std::less<>> values;
  for (const opweld_named_tensor& each : tensors) {
    const std::string name = non_null(each.name, "a tensor's name");
    Value value = about(name, [&] { return read(name, *non_null(each.tensor, "its tensor")); });
    if (!values.emplace(name, std::move(value)).second) fail("{} is given twice", name);
  }
  return values;
}

using Setters = std::map<std::string_view, std::function<void(const std::string&)>>;

void set_options(std::span<const opweld_option> given, const Setters& setters) {
  for (const opweld_option& option : given) {
    const std::string_view name = non_null(option.name, "an option's name");
    const auto setter = setters.find(name);
    if (setter == setters.end())
      fail("there is no option {}; there are {}", name,
           join(setters, ", ", &Setters::value_type::first));
    about(name, [&] { setter->second(non_null(option.value, "its value")); });
  }
}

bool parse_truth(const std::string& text) {
  if (text != "true" && text != "false") fail("it is true or false, not '{}'", text);
  return text == "true";
}

template <class Number>
Number parse_number(const std::string& text) {
  Number number = 0;
  const char* end = text.data() + text.size();
  const std::from_chars_result read = std::from_chars(text.data(), end, number);
  if (read.ec != std::errc() || read.ptr != end)
    fail("'{}' is not {}", text, std::is_integral_v<Number> ? "an integer" : "a number");
  return number;
}

std::pair<std::string, std::string> name_and_value(const std::string& text) {
  const std::size_t sign = text.rfind('=');
  if (sign == std::string::npos) fail("it is NAME=VALUE, not '{}'", text);
  return {text.substr(0, sign), text.substr(sign + 1)};
}

}  // namespace

Tensors borrowed(NamedTensors tensors) {
  return by_names<Tensor>(
      tensors, [](const std::string&, const DLTensor& tensor) { return view_of_caller(tensor); });
}

std::map<std::string, Extents, std::less<>> shapes_in(NamedTensors tensors, const Engine& engine) {
  return by_names<Extents>(tensors, [&](const std::string& name, const DLTensor& tensor) {
    const bool is_shape = engine.inputs()[input_index(state_of(engine), name)].is_shape;
    return is_shape ? shape_numbers(view_of_caller(tensor), name) : extents_of(tensor);
  });
}

Exported exported(const Tensor& tensor) {
  struct Owner {
    Tensor tensor;
    DLManagedTensor managed;
  };
  auto* owner = new Owner{tensor};
  const View& view = owner->tensor.view();
  const DLTensor described{view.data,
                           serving::to_dlpack(tensor.device()),
                           static_cast<int>(view.shape.size()),
                           serving::to_dlpack(view.dtype),
                           const_cast<std::int64_t*>(view.shape.begin()),
                           const_cast<std::int64_t*>(view.strides.begin()),
                           0};
  owner->managed = {described, owner,
                    [](DLManagedTensor* self) { delete static_cast<Owner*>(self->manager_ctx); }};
  return Exported(&owner->managed);
}

EngineOptions engine_options(std::span<const opweld_option> given) {
  using Text = const std::string&;
  EngineOptions options;
  const auto add_shape = [&](Text text) {
    const auto [name, range] = name_and_value(text);
    options.shapes[name] = parse_shape_range(range);
  };
  set_options(given,
              {{"device", [&](Text text) { options.device = text; }},
               {"precision", [&](Text text) { options.precision = parse_precision(text); }},
               {"backend", [&](Text text) { options.backend = parse_backend(text); }},
               {"name", [&](Text text) { options.name = text; }},
               {"graph_version", [&](Text text) { options.graph_version = text; }},
               {"tf32", [&](Text text) { options.tf32 = parse_truth(text); }},
               {"skip_padding", [&](Text text) { options.skip_padding = parse_truth(text); }},
               {"rebuild", [&](Text text) { options.rebuild = parse_truth(text); }},
               {"pack", [&](Text text) { options.packs.push_back(load_pack(text)); }},
               {"shape", add_shape}});
  return options;
}

BatcherOptions batcher_options(std::span<const opweld_option> given) {
  using Text = const std::string&;
  constexpr auto count = parse_number<std::int64_t>;
  BatcherOptions options;
  const auto add_pad = [&](Text text) {
    const auto [name, value] = name_and_value(text);
    options.pad[name] = parse_number<double>(value);
  };
  set_options(given,
              {{"output", [&](Text text) { options.outputs.push_back(text); }},
               {"pad", add_pad},
               {"max_rows", [&](Text text) { options.max_rows = count(text); }},
               {"max_waiting", [&](Text text) { options.max_waiting = count(text); }},
               {"max_waiting_bytes", [&](Text text) { options.max_waiting_bytes = count(text); }}});
  return options;
}

}  // namespace opweld::c_api
