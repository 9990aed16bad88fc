#include "hosts/torch/kernel.hpp"

#include <bit>

#include "core/layout.hpp"
#include "core/text.hpp"
#include "hosts/torch/schema.hpp"
#include "schedule/direct_caller.hpp"

namespace opweld::torch {
namespace {

using Input = InputSchema::Kind;
using Kind = Attribute::Kind;

struct DeleteTensor {
  void operator()(Handle tensor) const { Shim::get().delete_tensor(tensor); }
};
using OwnedTensor = std::unique_ptr<void, DeleteTensor>;

Handle handle_in(StackValue value) { return std::bit_cast<Handle>(value); }

// Each of these frees what it reads, and refuses nothing, so that no argument is left behind.

std::optional<StackValue> take_optional(StackValue value) {
  auto* box = std::bit_cast<StackValue*>(value);
  if (box == nullptr) return std::nullopt;
  const StackValue content = *box;
  if (const auto release = Shim::get().delete_box) {
    release(box);
  } else {
    delete box;
  }
  return content;
}

template <class T>
T number_in(StackValue value) {
  if constexpr (std::is_same_v<T, bool>) {
    return (value & 0xffU) != 0;
  } else {
    return std::bit_cast<T>(value);
  }
}

template <class T>
std::vector<T> take_list(StackValue value) {
  const Shim& shim = Shim::get();
  std::size_t size = 0;
  shim.list_size(handle_in(value), &size);
  std::vector<T> items(size);
  for (std::size_t i = 0; i < size; ++i) {
    StackValue item = 0;
    shim.list_item(handle_in(value), i, &item);
    items[i] = number_in<T>(item);
  }
  shim.delete_list(handle_in(value));
  return items;
}

std::string take_string(StackValue value) {
  const Shim& shim = Shim::get();
  const char* data = nullptr;
  std::size_t length = 0;
  shim.string_data(handle_in(value), &data);
  shim.string_length(handle_in(value), &length);
  std::string text(data, length);
  shim.delete_string(handle_in(value));
  return text;
}

Attribute take_attribute(StackValue value, const Attribute& declared) {
  if (declared.kind == Kind::string) return take_string(value);
  const auto take = [&]<class T>(T) {
    return declared.kind == Kind::scalar ? Attribute(number_in<T>(value))
                                         : Attribute(take_list<T>(value));
  };
  return declared.dtype == boolean  ? take(false)
         : is_float(declared.dtype) ? take(0.0)
                                    : take(std::int64_t{0});
}

struct Argument {
  OwnedTensor tensor;
  std::vector<std::int64_t> numbers;  ///< Of a shape input.
};

void take_input(StackValue value, Input kind, std::vector<Argument>& arguments) {
  if (kind == Input::shape) {
    arguments.push_back({nullptr, take_list<std::int64_t>(value)});
  } else if (kind == Input::variadic) {
    for (Handle each : take_list<Handle>(value)) arguments.push_back({OwnedTensor(each)});
  } else {
    arguments.push_back({OwnedTensor(
        handle_in(kind == Input::optional ? take_optional(value).value_or(0) : value))});
  }
}

// The inputs, and the device of the first tensor among them.
Given borrow_all(const Schema& schema, const std::vector<Argument>& arguments, Device& device) {
  Given inputs(arguments.size());
  for (std::size_t i = arguments.size(); i-- > 0;) {
    const InputSchema& declared = schema.input_at(i);
    if (declared.kind == Input::shape) {
      inputs[i] = Tensor::of({std::ssize(arguments[i].numbers)}, arguments[i].numbers);
    } else if (arguments[i].tensor) {
      inputs[i] =
          about(declared.name, [&] { return Shim::get().borrow(arguments[i].tensor.get()); });
      device = inputs[i]->device();
    }
  }
  return inputs;
}

// The start of a tensor's memory, in a shape that depended on the data.
OwnedTensor narrowed(const OwnedTensor& tensor, const Extents& shape) {
  Handle view = nullptr;
  const Extents strides = dense_strides(shape);
  Shim::check(Shim::get().reinterpret(tensor.get(), std::ssize(shape), shape.begin(),
                                      strides.begin(), 0, &view),
              "view a result");
  return OwnedTensor(view);
}

}  // namespace

Kernel::Kernel(Operator op) : op_(std::move(op)) {
  for (const NamedAttribute& each : definition_of(op_)->schema().attributes)
    is_optional_.push_back(defaults_to_none(each));
}

void Kernel::call(StackValue* stack) const {
  const Schema& schema = definition_of(op_)->schema();
  const StackValue* next = stack;
  std::vector<Argument> arguments;
  arguments.reserve(schema.inputs.size());
  for (const InputSchema& input : schema.inputs) take_input(*next++, input.kind, arguments);
  Attributes attributes;
  for (std::size_t i = 0; i < schema.attributes.size(); ++i, ++next) {
    const NamedAttribute& declared = schema.attributes[i];
    if (const std::optional<StackValue> value = is_optional_[i] ? take_optional(*next) : *next) {
      attributes.emplace(declared.name, take_attribute(*value, declared.value));
    }
  }

  CallOptions options;
  const Given inputs = about(schema.id.name, [&] {
    for (const NamedAttribute& declared : schema.attributes) {
      if (declared.value.kind != Kind::bytes || !attributes.contains(declared.name)) continue;
      Attribute& value = attributes[declared.name];
      value =
          about("the attribute " + declared.name, [&] { return value.converted(Kind::array, u8); });
      value.kind = Kind::bytes;
    }
    return borrow_all(schema, arguments, options.device);
  });
  for (std::size_t i = 0; i < schema.outputs.size(); ++i) {
    if (!schema.outputs[i].in_place) continue;
    // A copy onto itself moves nothing, but tells autograd that a tensor which it saved has
    // changed.
    Handle changed = arguments[schema.aliased_input(i)].tensor.get();
    if (Shim::get().copy(changed, changed, 0) != 0)
      fail("{}: PyTorch does not let {} be changed in place", schema.id.name,
           schema.outputs[i].like);
  }
  options.stream = Shim::get().current_stream(options.device);
  std::vector<std::pair<OwnedTensor, Extents>> made;
  options.allocate = [&](DType dtype, const Extents& shape) {
    made.emplace_back(Shim::get().empty(dtype, shape, options.device), shape);
    return Shim::get().borrow(made.back().first.get());
  };
  const std::vector<Tensor> results =
      state_of(op_).call(inputs, attributes, options, {.dense = true});

  auto memory = made.begin();
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (schema.outputs[i].in_place) continue;
    auto& [tensor, bounds] = *memory++;
    if (results[i].shape() != bounds) tensor = narrowed(tensor, results[i].shape());
  }
  for (auto& [tensor, bounds] : made) *stack++ = std::bit_cast<StackValue>(tensor.release());
}

}  // namespace opweld::torch
