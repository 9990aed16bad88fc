#include <algorithm>
#include <cctype>

#include "core/dim/dim_node.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"
#include "operator/builders.hpp"

namespace opweld {
namespace {

class FunctionCallback final : public Callback {
 public:
  explicit FunctionCallback(std::function<void(const Call&)> body) : body_(std::move(body)) {}
  void run(const Call& call) override { body_(call); }

 private:
  std::function<void(const Call&)> body_;
};

// The position of an input or output whose strides a tactic sets.
std::size_t rearranged_position(const TacticState& state, std::string_view name,
                                std::size_t index) {
  for (const OutputSchema& output : state.schema.outputs) {
    if (output.in_place && (output.like == name || output.name == name)) {
      fail("{} is changed in place, so its strides are those of its layout", name);
    }
    if (output.name == name) {
      return state.request.inputs.size() + state.schema.output_position(name);
    }
  }
  return input_position(state.schema, state.request, name, index);
}

}  // namespace

Argument::Argument(const TensorDesc& tensor) : kind_(Kind::tensor), position_(tensor.position_) {
  if (tensor.operand_->has_values) {
    fail("{} is a shape and has no memory on the device; pass its values()", tensor.operand_->name);
  }
}

Argument::Argument(const Attribute& attribute) {
  if (attribute.kind == Attribute::Kind::scalar) {
    *this = is_float(attribute.dtype) ? Argument(attribute.as<double>())
                                      : Argument(attribute.as<std::int64_t>());
  } else if (attribute.kind == Attribute::Kind::array && !is_float(attribute.dtype)) {
    const auto values = attribute.as<std::vector<std::int64_t>>();
    *this = Shape(values.begin(), values.end());
  } else {
    fail("a kernel cannot take an attribute of type {}; pass its parts", type_name(attribute));
  }
}

Argument Argument::record(const std::vector<Argument>& members) {
  constexpr int slot_bytes = 8;
  Argument argument;
  argument.kind_ = Kind::record;
  for (const Argument& member : members) {
    Field field{static_cast<int>(argument.text_.size()), member.kind_ > Kind::real};
    if (!field.is_pointer) field.dtype = member.kind_ == Kind::real ? f32 : i64;
    argument.set_field(field, member);
    argument.text_.append(slot_bytes, '\0');
  }
  return argument;
}

void Argument::set_field(const Field& field, Argument value) {
  if (value.kind_ == Kind::integers || value.kind_ >= Kind::tensor_map) {
    fail("the field at byte {} of a struct takes one pointer or number", field.offset);
  }
  std::erase_if(members_, [&](const Argument& set) { return set.field_->offset == field.offset; });
  value.field_ = field;
  members_.push_back(std::move(value));
}

void Argument::set_elements(Field first, std::size_t count, const Argument& values) {
  if (first.is_pointer || values.kind_ != Kind::integers) {
    fail("the field at byte {} of a struct is an array; set its elements, or give numbers a Shape",
         first.offset);
  }
  if (values.numbers_.size() > count) {
    fail("the field at byte {} of a struct holds {} numbers, but {} has {}", first.offset, count,
         values.numbers_, values.numbers_.size());
  }
  for (const Dim& value : values.numbers_) {
    set_field(first, value);
    first.offset += static_cast<int>(size_of(*first.dtype));
  }
}

Kernel Kernel::grid(const Dim& x, const Dim& y, const Dim& z) const {
  launch_.grid = {x, y, z};
  return *this;
}

Kernel Kernel::block(const Dim& x, const Dim& y, const Dim& z) const {
  launch_.block = {x, y, z};
  return *this;
}

Kernel Kernel::shared_bytes(const Dim& bytes) const {
  launch_.shared_bytes = bytes;
  return *this;
}

Kernel Kernel::cluster(int blocks) const {
  launch_.cluster = blocks;
  return *this;
}

Kernel Kernel::overlap_previous() const {
  launch_.overlaps_previous = true;
  return *this;
}

Kernel Kernel::source(std::string_view text) const {
  launch_.source = text;
  return *this;
}

Kernel Kernel::arg_list(const std::vector<Argument>& arguments) const {
  launch_.arguments.clear();
  for (const Argument& argument : arguments) {
    launch_.arguments.push_back(ArgumentData::of(argument));
  }
  return *this;
}

Tactic::Tactic(TacticState& state)
    : Arguments(state.schema, state.request, state.result.operands), state_(state) {}

TensorDesc Tactic::output(std::string_view name) const {
  const std::size_t position = request_.inputs.size() + schema_.output_position(name);
  return from_state<TensorDesc>(operands_[position], static_cast<int>(position));
}

int Tactic::architecture() const { return request_.target.architecture; }

int Tactic::multiprocessors() const { return request_.target.multiprocessors; }

void accept_strides(TacticState& state, std::size_t position, Strides strides) {
  const Request& request = state.request;
  const std::size_t inputs = request.inputs.size();
  if (position >= inputs + request.destinations.size()) return;
  Operand& operand = state.result.operands[position];
  const Operand& given =
      position < inputs ? request.inputs[position] : request.destinations[position - inputs];
  const bool has_rows =
      given.shape.empty() || given.shape.back().max() <= 1 || identical(given.strides.back(), 1);
  if (given.present && operand.layout == Layout::linear && !facts_of(given.layout).blocked &&
      identical(given.shape, operand.shape) && (has_rows || strides == Strides::any)) {
    operand.strides = given.strides;
    follow_input(operand, given);
  }
}

TensorDesc Tactic::accept(std::string_view name, Strides strides, std::size_t index) {
  const std::size_t position = rearranged_position(state_, name, index);
  accept_strides(state_, position, strides);
  return from_state<TensorDesc>(operands_[position], static_cast<int>(position));
}

std::int64_t Tactic::typical(const Dim& dim) const {
  const auto value_of = [&](const Dim& symbol) -> Dim {
    const auto found = std::ranges::find(request_.typical, symbol_name(symbol), &Typical::symbol);
    if (found != request_.typical.end()) return found->value;
    const bool is_address = symbol_name(symbol).starts_with('&');
    return std::clamp<std::int64_t>(is_address ? 0 : 4096, symbol.min(), symbol.max());
  };
  return substitute(dim, value_of).value();
}

void arrange_axes(TacticState& state, std::size_t position, const std::vector<int>& order) {
  Operand& operand = state.result.operands[position];
  operand.layout = Layout::linear;
  operand.strides = ordered_strides(operand.shape, order);
  if (position < state.request.inputs.size()) follow_input(operand, state.request.inputs[position]);
}

TensorDesc Tactic::arrange(std::string_view name, const std::vector<int>& order) {
  const std::size_t position = rearranged_position(state_, name, 0);
  arrange_axes(state_, position, order);
  const Operand& operand = state_.result.operands[position];
  if (position >= request_.inputs.size() &&
      !identical(operand.shape,
                 state_.signature.outputs[position - request_.inputs.size()].shape)) {
    fail("the shape of {} depends on the data, so it cannot be arranged", name);
  }
  return from_state<TensorDesc>(operand, static_cast<int>(position));
}

void Tactic::guard(const Condition& condition) {
  state_.result.guard = state_.result.guard && condition;
}

void Tactic::last_resort() { state_.result.last_resort = true; }

Argument Tactic::workspace(const Dim& bytes) {
  const Dim offset = cdiv(state_.result.workspace, buffer_alignment) * buffer_alignment;
  state_.result.workspace = offset + upper_bound(bytes);
  return ArgumentData{.kind = ArgumentData::Kind::workspace, .numbers = {offset}}.to_argument();
}

Argument Tactic::fault(std::string message) {
  if (message.empty() || (!state_.result.fault.empty() && state_.result.fault != message)) {
    fail("a tactic has one fault, which needs a message");
  }
  state_.result.fault = std::move(message);
  return ArgumentData{.kind = ArgumentData::Kind::fault}.to_argument();
}

Dim Tactic::upper_bound(const Dim& extent) const { return at_upper_bounds(extent, request_.sizes); }

Argument Tactic::on_device(const Dim& extent) const {
  ArgumentData pointer{.kind = ArgumentData::Kind::size};
  if (identical(upper_bound(extent), extent)) return pointer.to_argument();
  pointer.text = symbol_name(extent);
  if (pointer.text.empty()) {
    fail("{} is not on the device; only the sizes that it is made of are", extent);
  }
  return pointer.to_argument();
}

Kernel Tactic::add_kernel(std::string_view name, const std::vector<TemplateArgument>& arguments) {
  const auto is_letter = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == ':';
  };
  if (name.empty() || !std::all_of(name.begin(), name.end(), is_letter)) {
    fail("'{}' is not the name of a kernel; pass template arguments after it", name);
  }
  Launch& launch = state_.result.launches.emplace_back();
  launch.entry = arguments.empty()
                     ? std::string(name)
                     : formatted("{}<{}>", name, join(arguments, ", ", &TemplateArgument::text));
  return from_state<Kernel>(launch);
}

void Tactic::memset(const Argument& pointer, const Dim& bytes, std::uint8_t value) {
  const ArgumentData target = ArgumentData::of(pointer);
  const bool is_output = target.kind == ArgumentData::Kind::tensor &&
                         std::cmp_greater_equal(target.position, request_.inputs.size());
  if (!is_output && target.kind != ArgumentData::Kind::workspace) {
    fail("memset takes an output or a workspace");
  }
  from_state<Kernel>(state_.result.launches.emplace_back()).args(pointer, bytes, value);
}

void Tactic::callback(std::function<void(const Call&)> body) {
  stateful_callback([body = std::move(body)] { return std::make_unique<FunctionCallback>(body); });
}

void Tactic::stateful_callback(std::function<std::unique_ptr<Callback>()> make) {
  state_.result.body = ResolvedTactic::Body::callback;
  state_.make_callback = std::move(make);
}

void Tactic::capturable() { state_.result.capturable = true; }

void Tactic::view(Shape strides, const Dim& offset) {
  Operand& output = state_.result.operands.back();
  if (schema_.outputs.size() != 1 || request_.inputs.empty() ||
      output.dtype != request_.inputs[0].dtype || strides.size() != output.shape.size()) {
    fail("a view has one output, of its first input's type, and one stride for each axis");
  }
  output.strides = std::move(strides);
  state_.result.body = ResolvedTactic::Body::view;
  state_.result.view_offset = offset;
}

}  // namespace opweld
