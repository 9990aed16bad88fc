#include "onnx/import/op.hpp"

#include "core/dim/dim_node.hpp"

namespace opweld::importing {
namespace {

constexpr std::int64_t largest_count = std::int64_t{1} << 31U;

// The extent for the -1 in `to`, if it needs no division when the engine runs. With no -1, it is 1
// if the volumes are sure to be equal.
std::optional<Dim> exact_rest(const InputAxes& axes, Shape from, Shape to) {
  std::erase_if(to, [&](const Dim& extent) {
    const auto same =
        std::ranges::find_if(from, [&](const Dim& other) { return identical(other, extent); });
    if (same == from.end()) return identical(extent, -1);
    from.erase(same);
    return true;
  });
  return axes.exact_quotient(volume(from), volume(to));
}

}  // namespace

Expr Op::operator[](std::size_t input) const {
  if (!optional(input)) fail("its input {} is missing, or is not a tensor", input);
  return inputs[input].tensor;
}

Exprs Op::tensors() const {
  Exprs all{(*this)[0]};
  while (all.size() < inputs.size()) all.push_back((*this)[all.size()]);
  return all;
}

const Exprs& Op::sequence(std::size_t input) const {
  if (input >= inputs.size() || !inputs[input].sequence)
    fail("its input {} is not a sequence", input);
  return *inputs[input].sequence;
}

Axes Op::constants(std::size_t input) const {
  const std::optional<Shape> known =
      identical((*this)[input].size(), 0) ? Shape() : (*this)[input].cast(i64).numbers();
  Axes values;
  for (const Dim& number : known.value_or(Shape())) {
    if (number.is_constant()) values.push_back(number.value());
  }
  if (!known || values.size() != known->size())
    fail("its input {} must be a constant", node.inputs[input]);
  return values;
}

std::int64_t Op::constant(std::size_t input) const {
  const Axes values = constants(input);
  if (values.size() != 1) fail("its input {} must be one number", node.inputs[input]);
  return values[0];
}

Axes Op::constants_or(std::size_t input, std::string_view attribute) const {
  return optional(input) ? constants(input) : integers(attribute);
}

const OnnxFile::Attribute& Op::attribute(std::string_view name) const {
  if (!has(name)) fail("its attribute {} is missing", name);
  return *attributes.at(name);
}

std::int64_t Op::integer(std::string_view name, std::optional<std::int64_t> otherwise) const {
  if (!has(name) && otherwise) return *otherwise;
  if (attribute(name).integers.size() != 1) fail("its attribute {} must be one integer", name);
  return attribute(name).integers[0];
}

std::int64_t Op::count(std::string_view name, std::optional<std::int64_t> otherwise) const {
  const std::int64_t value = integer(name, otherwise);
  if (value < 1 || value > largest_count)
    fail("its attribute {} must be from 1 to 2^31, not {}", name, value);
  return value;
}

double Op::real(std::string_view name, double otherwise) const {
  if (!has(name)) return static_cast<float>(otherwise);
  if (attribute(name).reals.size() != 1) fail("its attribute {} must be one float", name);
  return attribute(name).reals[0];
}

std::string_view Op::choice(std::string_view name,
                            std::initializer_list<std::string_view> choices) const {
  if (!has(name)) return *choices.begin();
  const std::vector<OnnxFile::Text>& texts = attribute(name).texts;
  if (texts.size() != 1 || std::ranges::count(choices, texts[0]) == 0)
    fail("its attribute {} must be one of {}, not {}", name, join(choices), join(texts));
  return texts[0];
}

Axes Op::sizes(std::string_view name, std::size_t size, std::int64_t least) const {
  Axes values = integers(name);
  if (values.empty()) values.assign(size, least);
  if (values.size() != size || std::ranges::any_of(values, [&](std::int64_t value) {
        return value < least || value > largest_count;
      }))
    fail("its attribute {} must be {} numbers from {} to 2^31, not [{}]", name, size, least,
         join(values, ","));
  return values;
}

DType Op::type(std::string_view name, DType otherwise) const {
  return integer(name, 0) == 0 ? otherwise : dtype_from_onnx(integer(name));
}

const OnnxFile::Graph& Op::graph(std::string_view name) const {
  if (!attribute(name).graph) fail("its attribute {} must be a graph", name);
  return *attribute(name).graph;
}

Dim Op::equal_extent(const Dim& a, const Dim& b) const {
  if (identical(a, b)) return a;
  // What a branch or a loop requires holds only where it runs.
  if (!writer.is_in_block()) axes.require_equal(a, b);
  const auto parts = [](const Dim& extent) {
    return extent.is_constant() ? 0 : DimNode::of(extent)->size;
  };
  return axes.tied(parts(b) < parts(a) ? b : a);
}

Expr Op::fitted(const Expr& x, std::int64_t axis, const Dim& extent) const {
  equal_extent(x.dim(axis), extent);
  if ((x.dim(axis) == extent).never()) fail("axis {} of {} must be {}", x.axis(axis), x, extent);
  return x.reshape_axes(x.axis(axis), 1, {extent});
}

Expr Op::reshaped(const Expr& x, Shape shape) const {
  const auto open =
      std::ranges::find_if(shape, [](const Dim& extent) { return identical(extent, -1); });
  const auto is_simple = [&](const Shape& both) {
    const std::optional<Dim> rest = exact_rest(axes, {both.begin(), both.begin() + x.rank()},
                                               {both.begin() + x.rank(), both.end()});
    return rest && (open != shape.end() || identical(*rest, 1));
  };
  Shape both = x.shape();
  both.insert(both.end(), shape.begin(), shape.end());
  if (!is_simple(both) && !writer.is_in_block()) axes.tie_to_simplify(both, is_simple);
  if (open != shape.end()) {
    const std::optional<Dim> rest = exact_rest(axes, x.shape(), shape);
    *open = 1;
    *open = rest ? *rest : x.size() / max(volume(shape), 1);
  }
  return x.reshape(shape);
}

}  // namespace opweld::importing
