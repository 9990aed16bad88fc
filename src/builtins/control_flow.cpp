#include "builtins/control_flow.hpp"

#include "builtins/builtins.hpp"
#include "core/text.hpp"
#include "operator/builders.hpp"
#include "operator/onnx_form.hpp"

namespace opweld {
namespace {

std::vector<Operand> marked_values(const Signature& s) {
  std::vector<Operand> values;
  for (std::size_t i = 0; i < s.count("values"); ++i) {
    if (const TensorDesc value = s.input("values", i))
      values.push_back(dense_operand(value.dtype(), value.shape()));
  }
  return values;
}

const Shape& marker_numbers(const Signature& s, std::size_t count) {
  const Shape& numbers = s.input("numbers").values();
  if (numbers.size() != count) fail("it takes {} numbers, not {}", count, numbers);
  return numbers;
}

void set_results(Signature& s, std::vector<Operand> results) {
  if (results.empty()) fail("it has no result");
  for (std::size_t i = 0; i < results.size(); ++i) results[i].name = formatted("y{}", i);
  state_of(s).result.outputs = std::move(results);
}

// The first output stands for the symbol, so that whatever needs that keeps the node.
void add_number(Signature& s, const Dim& symbol, const Dim& typical) {
  state_of(s).result.sizes.push_back({symbol, Dim::unbounded, typical});
}

void if_end_shapes(Signature& s) {
  const Condition condition(marker_numbers(s, 1)[0]);
  const std::vector<Operand> values = marked_values(s);
  std::vector<Operand> results;
  for (std::size_t i = 0; i < values.size() / 2; ++i) {
    const Operand& other = values[values.size() / 2 + i];
    Shape shape = values[i].shape;
    if (other.dtype != values[i].dtype || other.shape.size() != shape.size())
      fail("one branch gives {} and the other {}, but they must have one type and rank", values[i],
           other);
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      shape[axis] = select(condition, shape[axis], other.shape[axis]);
    results.push_back(dense_operand(other.dtype, shape));
  }
  set_results(s, std::move(results));
}

void loop_start_shapes(Signature& s) {
  marker_numbers(s, 2);
  const LoopSymbols loop{s.attr<std::string>("name")};
  add_number(s, loop.index(), 0);
  add_number(s, loop.goes(), 1);
  const auto varying = s.attr<std::vector<std::int64_t>>("varying");
  std::vector<Operand> results{dense_operand(i64, {})};
  for (Operand& state : marked_values(s)) {
    const std::size_t position = results.size() - 1;
    for (std::size_t axis = 0; axis < state.shape.size(); ++axis) {
      if (std::ranges::count(varying, position * max_rank + axis) == 0) continue;
      add_number(s, loop.extent(position, axis), state.shape[axis]);
      state.shape[axis] = loop.extent(position, axis);
    }
    results.push_back(dense_operand(state.dtype, state.shape));
  }
  set_results(s, std::move(results));
}

void loop_end_shapes(Signature& s) {
  const Dim length = marker_numbers(s, 2)[1];
  const std::vector<Operand> values = marked_values(s);
  const auto states = s.attr<std::int64_t>("states");
  if (states < 0 || 2 * states > std::ssize(values))
    fail("it has too few values for {} states", states);
  std::vector<Operand> results(values.begin(), values.begin() + states);
  for (Operand item : std::span(values).subspan(2 * states)) {
    item.shape.insert(item.shape.begin(), length);
    results.push_back(dense_operand(item.dtype, item.shape));
  }
  set_results(s, std::move(results));
}

Declaration declare_marker(PackBuilder& pack, const char* name) {
  return with_stated_types(pack.op(name)).trait(internal_trait).output("y0");
}

}  // namespace

Dim LoopSymbols::extent(std::size_t state, std::size_t axis) const {
  return Dim::symbol(formatted("{}.state{}.axis{}", name, state, axis));
}

Dim number_symbol(const Attributes& attributes) {
  return Dim::symbol(attributes.at("name").data, attributes.at("min").as<std::int64_t>(),
                     attributes.at("max").as<std::int64_t>());
}

void declare_control_flow(PackBuilder& pack) {
  const auto declare_identity = [&](const char* name) {
    return with_onnx([](OnnxForm& f) { return f.tensor("x"); }, pack.op(name))
        .trait(internal_trait)
        .input("x")
        .output_like("y", "x")
        .view([](Tactic& t) { t.view(t.accept("x", Strides::any).strides()); });
  };
  declare_identity("enter").attr<std::string>("block");
  declare_identity("assume").shape_input("numbers").attr<std::string>("message").shapes(
      [](Signature& s) {
        s.require(Condition(marker_numbers(s, 1)[0]), s.attr<std::string>("message"));
      });

  declare_marker(pack, "read_number")
      .input("x", {i64})
      .attr<std::string>("name")
      .attr<std::int64_t>("min")
      .attr<std::int64_t>("max")
      .attr<std::int64_t>("typical")
      .shapes([](Signature& s) {
        s.require(s.input("x").rank() == 0, "x must be one number");
        add_number(s, number_symbol(by_name(state_of(s).request.attributes)),
                   s.attr<std::int64_t>("typical"));
        s.output("y0", i64, {});
      });

  declare_marker(pack, "if_start").shape_input("numbers").shapes([](Signature& s) {
    marker_numbers(s, 1);
    s.output("y0", i64, {});
  });
  declare_marker(pack, "if_else").input("token").variadic_input("values").shapes([](Signature& s) {
    std::vector<Operand> results = marked_values(s);
    results.insert(results.begin(), dense_operand(i64, {}));
    set_results(s, std::move(results));
  });
  declare_marker(pack, "if_end")
      .shape_input("numbers")
      .input("token")
      .variadic_input("values")
      .shapes(if_end_shapes);

  // `varying` has `state * max_rank + axis` for each extent that changes.
  declare_marker(pack, "loop_start")
      .shape_input("numbers")
      .variadic_input("values")
      .attr<std::string>("name")
      .attr<std::vector<std::int64_t>>("varying")
      .shapes(loop_start_shapes);
  declare_marker(pack, "loop_end")
      .shape_input("numbers")
      .input("token")
      .variadic_input("values")
      .attr<std::int64_t>("states")
      .shapes(loop_end_shapes);
}

}  // namespace opweld
