// A graph's inputs, and the ranges of their shapes.
#include <algorithm>

#include "core/convert.hpp"
#include "core/dim/dim_node.hpp"
#include "core/text.hpp"
#include "graph/graph_data.hpp"

namespace opweld {
namespace {

// The symbols of one input. They join the graph's only if the whole input is right.
class Ranges {
 public:
  Ranges(const GraphData& graph, const std::string& input) : graph_(graph) {
    if (const auto found = graph.ranges.find(input); found != graph.ranges.end()) {
      given_ = &found->second;
    }
  }

  Shape shape_of(std::vector<Axis> declared) {
    for (std::size_t i = 0; given_ != nullptr && i < 3; ++i) {
      const Extents& shape = i == 0 ? given_->min : i == 1 ? given_->opt : given_->max;
      if (shape.size() != declared.size()) {
        fail("it has {} axes, but its range has {}", declared.size(), shape);
      }
    }
    Shape shape;
    for (std::size_t i = 0; i < declared.size(); ++i) {
      Axis& axis = declared[i];
      if (!axis.name.empty()) axis.extent = add_symbol(axis, i);
      if (axis.extent.min() < 0) fail("axis {} is {}, which can be negative", i, axis.extent);
      const std::int64_t opt =
          about("an axis must be a number, a new range, or made of earlier ranges",
                [&] { return typical_value(axis.extent); });
      if (given_ != nullptr && std::tuple(axis.extent.min(), opt, axis.extent.max()) !=
                                   std::tuple(given_->min[i], given_->opt[i], given_->max[i])) {
        fail("axis {} cannot be {}:{}:{}, since it is {}{}", i, given_->min[i], given_->opt[i],
             given_->max[i], axis.extent,
             axis.extent.is_constant() ? "" : "; give the range for the first input that has it");
      }
      shape.push_back(axis.extent);
    }
    return shape;
  }

  /// Those that are new with this input.
  std::map<std::string, Axis> axes;
  Bindings typical;

 private:
  std::int64_t typical_value(const Dim& extent) const {
    Bindings known = typical;
    for_each_symbol(extent, [&](const Dim& symbol) {
      if (const auto value = graph_.typical.find(symbol_name(symbol)))
        known.set(symbol_name(symbol), *value);
    });
    return extent.evaluate(known);
  }

  Dim add_symbol(const Axis& declared, std::size_t index) {
    const std::map<std::string, Axis>& holder = axes.contains(declared.name) ? axes : graph_.axes;
    if (const auto known = holder.find(declared.name); known != holder.end()) {
      const Axis& first = known->second;
      if (std::tie(first.min, first.opt, first.max) ==
          std::tie(declared.min, declared.opt, declared.max)) {
        return first.extent;
      }
      fail("{} was declared as {}:{}:{} before", first.name, first.min, first.opt, first.max);
    }
    if (declared.name.find_first_of("&./#") != std::string::npos) {
      fail("the name of the range {} cannot hold any of & . / #", declared.name);
    }
    const auto [min, opt, max] =
        given_ == nullptr ? std::tuple(declared.min, declared.opt, declared.max)
                          : std::tuple(given_->min[index], given_->opt[index], given_->max[index]);
    if (min < 0 || min > opt || opt > max) {
      fail("the range of {} is {}:{}:{}, but needs 0 <= min <= opt <= max", declared.name, min, opt,
           max);
    }
    Axis& axis = axes.emplace(declared.name, declared).first->second;
    axis.extent = Dim::symbol(declared.name, min, max);
    typical.set(declared.name, opt);
    return axis.extent;
  }

  const GraphData& graph_;
  const ShapeRange* given_ = nullptr;
};

// An integer that wrapped on its way in could become a valid index.
void check_conversions(const InputOptions& options, DType dtype) {
  if (is_float(dtype)) return;
  const auto is_signed = [](DType type) { return type >= i8 && type <= i64; };
  for (const DType other : options.also) {
    const bool fits = other == dtype || other == boolean ||
                      (is_integer(other) && size_of(other) < size_of(dtype) &&
                       (is_signed(dtype) || !is_signed(other)));
    if (!fits) {
      fail("{} cannot hold every {}; declare the wider type, and list the narrower", dtype, other);
    }
  }
  const Tensor stored = Tensor::of<double>({}, {options.fill.value_or(0)}).converted(dtype);
  if (stored.view().get(0) != options.fill.value_or(0)) {
    fail("the fill {} does not fit {}", *options.fill, dtype);
  }
}

template <class MakeOperand>
int add_input(GraphData& graph, GraphData::Port port, const std::vector<Axis>& axes,
              const MakeOperand& make_operand) {
  graph.check_port_name(port.name);
  Ranges ranges(graph, port.name);
  const Operand operand = about("the input " + port.name, [&] {
    Operand made = make_operand(ranges.shape_of(axes));
    check_conversions(port.options, made.dtype);
    made.scale = port.options.scale;
    const bool is_free = std::ranges::count(made.shape, Dim::unbounded, &Dim::max) > 0;
    if (!is_free && stored_bytes(made).max() == Dim::unbounded)
      fail("its largest size overflows 64 bits");
    if (is_free && (port.options.fill || !port.options.also.empty()))
      fail("it is optional or takes other types, so each of its axes needs a largest extent");
    if (port.options.fill && !ranges.axes.empty()) {
      fail("it is optional, so its ranges must be those of an earlier input");
    }
    return made;
  });
  graph.axes.merge(ranges.axes);
  for (const auto& [name, value] : ranges.typical.values()) graph.typical.set(name, value);
  std::erase(port.options.also, operand.dtype);
  port.value = graph.add_value({port.name, operand});
  graph.port_names.insert(port.name);
  return graph.inputs.emplace_back(std::move(port)).value;
}

}  // namespace

ShapeRange range_of(const Shape& extents, const Bindings& typical) {
  ShapeRange range;
  for (const Dim& extent : extents) {
    range.min.push_back(std::max<std::int64_t>(extent.min(), 0));
    range.opt.push_back(extent.evaluate(typical));
    range.max.push_back(extent.max());
  }
  return range;
}

ShapeRange parse_shape_range(std::string_view text) {
  std::vector<Extents> shapes;
  for (const std::string& part : split(text, ':')) {
    shapes.emplace_back();
    for (const std::string& number : split(part, 'x')) {
      shapes.back().push_back(parse_integer(number).value_or(-1));
    }
  }
  const auto is_wrong = [&](const Extents& shape) {
    return shape.size() != shapes[0].size() || *std::min_element(shape.begin(), shape.end()) < 0;
  };
  if ((shapes.size() != 1 && shapes.size() != 3) ||
      std::any_of(shapes.begin(), shapes.end(), is_wrong)) {
    fail("{} is not a range of shapes; write MIN:OPT:MAX as in 1x1:8x128:64x512, or one shape",
         text);
  }
  return {shapes.front(), shapes[shapes.size() / 2], shapes.back()};
}

void check_ranges(const GraphData& graph) {
  for (const auto& range : graph.ranges) {
    const auto has_it = [&](const GraphData::Port& port) { return port.name == range.first; };
    if (std::any_of(graph.inputs.begin(), graph.inputs.end(), has_it)) continue;
    fail("there is a range for {}, but the inputs are {}", range.first,
         join(graph.inputs, ", ", &GraphData::Port::name));
  }
}

void GraphData::check_port_name(const std::string& name) const {
  if (name.empty()) fail("an input or output needs a name");
  if (port_names.contains(name)) {
    fail("the graph already has an input or output called {}", name);
  }
}

Value Graph::input(const std::string& name, DType dtype, const std::vector<Axis>& axes,
                   const InputOptions& options) const {
  return {state_, add_input(*state_, {name, -1, options}, axes,
                            [&](const Shape& shape) { return dense_operand(dtype, shape); })};
}

Value Graph::shape_input(const std::string& name, const std::vector<Axis>& numbers) const {
  return {state_, add_input(*state_, {name}, numbers, shape_operand)};
}

}  // namespace opweld
