#include "graph/expr.hpp"

#include <numeric>

#include "core/integer.hpp"
#include "core/layout.hpp"
#include "graph/known_numbers.hpp"
#include "graph/writer.hpp"

namespace opweld {
namespace {

Dim reduced_numbers(std::string_view builtin, const Shape& numbers) {
  return std::accumulate(numbers.begin() + 1, numbers.end(), numbers[0],
                         [&](const Dim& a, const Dim& b) {
                           if (builtin == "reduce_sum") return a + b;
                           if (builtin == "reduce_product") return a * b;
                           return builtin == "reduce_max" ? max(a, b) : min(a, b);
                         });
}

}  // namespace

Writer& Expr::writer() const {
  if (writer_ == nullptr) fail("an input is missing");
  return *writer_;
}

const GraphData::Value& Expr::value() const { return writer().graph().values[id_]; }
int Expr::axis(std::int64_t given) const { return static_cast<int>(axis_index(given, rank())); }

std::optional<Shape> Expr::numbers() const {
  std::optional<Shape> known = known_numbers(value());
  if (known) writer().graph().rely_on(id_);
  return known;
}

std::vector<double> Expr::reals() const {
  if (!is_constant()) fail("{} must be a constant", value().name);
  writer().graph().rely_on(id_);
  return tensor_of(value()).to_vector<double>();
}

bool Expr::is_all(double element) const {
  const auto is_it = [&](double each) { return each == element; };
  if (!is_constant() || !std::ranges::all_of(tensor_of(value()).to_vector<double>(), is_it))
    return false;
  writer().graph().rely_on(id_);
  return true;
}

Expr Expr::call(std::string_view builtin, const Attributes& attributes) const {
  return writer().call(builtin, {*this}, attributes);
}

Expr Expr::with(std::string_view builtin, const Element& other) const {
  const Expr result = writer().call(builtin, writer().aligned({*this, other.beside(*this)}));
  return other.value() == nullptr && result.dtype() != boolean ? result.cast(dtype()) : result;
}

Expr Expr::choose(const Element& if_true, const Element& if_false) const {
  const Expr* model = if_true.value() != nullptr ? if_true.value() : if_false.value();
  const Expr like = model != nullptr ? *model : writer().number(0, f32);
  return writer()
      .call("where", writer().aligned({cast(boolean), if_true.beside(like), if_false.beside(like)}))
      .cast(like.dtype());
}

Expr Expr::clamp(const Element& low, const Element& high) const {
  return writer()
      .call("clamp", writer().aligned({*this, low.beside(*this), high.beside(*this)}))
      .cast(dtype());
}

Expr Expr::cast(DType to) const {
  return dtype() == to ? *this : call("cast", {{"to", to_string(to)}});
}
Expr Expr::widened() const { return is_float(dtype()) && dtype() != f64 ? cast(f32) : *this; }

Expr Expr::as_signed() const {
  if (dtype() == u64)
    return cast(i64).with("bitwise_xor", std::numeric_limits<std::int64_t>::min());
  return dtype() == u8 ? with("bitwise_xor", 128).cast(i8) : *this;
}

Expr Expr::reshape(const Shape& to) const {
  return identical(shape(), to) ? *this : writer().call("reshape", {*this, writer().shape(to)});
}

Expr Expr::reshape_axes(int first, int count, const Shape& to) const {
  Shape result = shape();
  if (first < 0 || count < 0 || first + count > rank()) fail("{} has too few axes", *this);
  result.insert(result.erase(result.begin() + first, result.begin() + first + count), to.begin(),
                to.end());
  return reshape(result);
}

Expr Expr::unsqueeze(std::int64_t at) const {
  return reshape_axes(static_cast<int>(axis_index(at, rank() + 1)), 0, {1});
}

Expr Expr::along(int at, int whole) const {
  Shape result(whole - axis_index(at, whole), 1);
  result[0] = size();
  return reshape(result);
}

Expr Expr::transpose(const Axes& order) const {
  return order == axes_from(0) ? *this : call("transpose", {{"order", order}});
}

Expr Expr::move_axis(std::int64_t from, std::int64_t to) const {
  Axes order = axes_from(0);
  std::erase(order, axis(from));
  order.insert(order.begin() + axis(to), axis(from));
  return transpose(order);
}

Expr Expr::broadcast(const Shape& to) const {
  return identical(shape(), to) ? *this : writer().call("broadcast", {*this, writer().shape(to)});
}

Expr Expr::fitted_to(const Shape& whole) const {
  Shape own = shape();
  for (int axis = -std::min<int>(rank(), whole.size()); axis < 0; ++axis) {
    if (!own.end()[axis].is_constant()) own.end()[axis] = whole.end()[axis];
  }
  return broadcast(own);
}

Expr Expr::slice(std::int64_t along, const Dim& start, const Dim& stop, std::int64_t step) const {
  if (identical(start, 0) && identical(stop, dim(along)) && step == 1) return *this;
  return writer().call("slice", {*this, writer().shape({start, stop})},
                       {{"axis", axis(along)}, {"step", step}});
}

Expr Expr::at(std::int64_t along, const Dim& index) const {
  // A slice would be refused at once, though it may be in a loop that never runs.
  if (identical(dim(along), 0) && !index.is_constant())
    return gather(along, writer().number(index));
  const Dim stop = identical(index, -1) ? dim(along) : index + 1;
  return slice(along, index, stop).reshape_axes(axis(along), 1, {});
}

Expr Expr::flip(std::int64_t along) const {
  return identical(dim(along), 1) ? *this : call("flip", {{"axis", axis(along)}});
}

Expr Expr::repeat(std::int64_t along, const Dim& count) const {
  if (identical(count, 1)) return *this;
  const int own = axis(along);
  Shape wider = shape();
  wider.insert(wider.begin() + own + 1, count);
  return unsqueeze(own + 1).broadcast(wider).reshape_axes(own, 2, {dim(own) * count});
}

Expr Expr::pad(std::int64_t along, const Dim& before, const Dim& after,
               const Element& filling) const {
  const Expr element = filling.beside(*this).cast(dtype()).reshape({});
  const auto margin = [&](const Dim& count) {
    Shape extents = shape();
    extents[axis(along)] = max(count, 0);
    return element.broadcast(extents);
  };
  std::vector parts{*this};
  if (before.max() > 0) parts.insert(parts.begin(), margin(before));
  if (after.max() > 0) parts.push_back(margin(after));
  const Expr padded = concat(parts, along);
  if (before.min() >= 0 && after.min() >= 0) return padded;
  const Dim start = max(-before, 0);
  return padded.slice(along, start, start + dim(along) + before + after)
      .reshape_axes(axis(along), 1, {dim(along) + before + after});
}

Expr Expr::gather(std::int64_t along, const Expr& indices) const {
  return writer().call("gather", {*this, indices}, {{"axis", axis(along)}, {"from_end", true}});
}

Expr Expr::reduce(std::string_view builtin, const Axes& axes, bool keeps_axes) const {
  if (axes.empty()) return *this;
  const bool is_extreme = builtin == "reduce_max" || builtin == "reduce_min";
  if (builtin == "reduce_mean" && !is_float(dtype())) {
    Dim count = 1;
    for (const std::int64_t each : axes) count = count * dim(each);
    return cast(i64).sum(axes, keeps_axes).with("truncate_divide", count).cast(dtype());
  }
  if (const std::optional<Shape> known = numbers();
      known && !known->empty() && rank() == 1 && axis(axes[0]) == 0)
    return writer()
        .number(reduced_numbers(builtin, *known))
        .cast(dtype())
        .reshape(Shape(keeps_axes ? 1 : 0, 1));

  Attributes attributes{{"axes", axes}, {"keep_axes", keeps_axes}};
  if (is_extreme) attributes["allow_empty"] = true;
  if (is_float(dtype()) || dtype() == i32 || dtype() == i64)
    return call(builtin, attributes).cast(dtype());
  // With its top bit flipped, a u64 sorts as an i64.
  const auto in_order = [&](const Expr& x) {
    return dtype() == u64 && is_extreme
               ? x.with("bitwise_xor", std::numeric_limits<std::int64_t>::min())
               : x;
  };
  const Expr result = in_order(in_order(cast(i64)).call(builtin, attributes));
  if (!is_extreme || dtype() == u64) return result.cast(dtype());
  // What an empty set gives must be the narrow type's own extreme.
  const std::int64_t values = dtype() == boolean ? 2 : std::int64_t{1} << 8 * size_of(dtype());
  const std::int64_t lowest = dtype() == i8 || dtype() == i16 ? -values / 2 : 0;
  return result.clamp(lowest, lowest + values - 1).cast(dtype());
}

Axes Expr::axes_from(int first) const {
  Axes axes(std::max(rank() - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Expr Element::beside(const Expr& other) const {
  if (value() != nullptr) return *value();
  const DType dtype = is_float(other.dtype()) && other.dtype() != f64 ? f32 : other.dtype();
  if (const Dim* number = std::get_if<Dim>(&held_)) return other.writer().number(*number, dtype);
  return other.writer().constant(
      Tensor::of<double>({}, {std::get<double>(held_)}).converted(dtype));
}

Expr concat(std::vector<Expr> parts, std::int64_t axis) {
  // The most that `concat` has a formula for, which keeps known numbers known.
  constexpr std::ptrdiff_t most_in_formula = 8;
  if (parts.empty()) fail("there is nothing to concatenate");
  const Expr first = parts[0];
  std::erase_if(parts, [&](const Expr& part) { return identical(part.dim(axis), 0); });
  if (parts.size() < 2) return parts.empty() ? first : parts[0];
  while (std::ssize(parts) > most_in_formula && std::ssize(parts) <= max_known_elements &&
         std::ranges::all_of(parts, [](const Expr& part) { return part.numbers().has_value(); })) {
    parts[0] = concat({parts.begin(), parts.begin() + most_in_formula}, axis);
    parts.erase(parts.begin() + 1, parts.begin() + most_in_formula);
  }
  return first.writer().call("concat", parts, {{"axis", first.axis(axis)}});
}

Expr stack(std::vector<Expr> parts, std::int64_t axis) {
  for (Expr& part : parts) part = part.unsqueeze(axis);
  return concat(std::move(parts), axis);
}

std::string to_string(const Expr& value) {
  return value ? to_string(value.dtype()) + to_string(value.shape()) : "omitted";
}

}  // namespace opweld
