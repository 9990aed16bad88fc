#include "codegen/cuda/strided_kernels.hpp"

#include <algorithm>
#include <numeric>

#include "codegen/cuda/strided_source.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

using Axes = std::vector<std::size_t>;

constexpr int threads = 256;
constexpr std::int64_t max_group = 4;
constexpr std::int64_t min_tile_extent = 12;
constexpr std::int64_t max_tile_bytes = 48 << 10;

bool is_one_number(const Iteration::Tensor& tensor) { return identical(tensor.strides, Shape{0}); }

// Elements in the widest tensor's 16-byte access.
std::int64_t lanes_of(const Iteration& iteration) {
  std::int64_t widest = 1;
  for (const Iteration::Tensor& tensor : iteration.tensors()) {
    if (!is_one_number(tensor)) widest = std::max(widest, size_of(tensor.dtype));
  }
  return 16 / widest;
}

bool is_unit(const Dim& stride) { return identical(stride, 1) || identical(stride, -1); }

// An extent that may turn out to be 1 has a stride of 1 or 0. This guards that it is the usual one.
Iteration without_broadcasts(const StridedFormula& map) {
  Iteration iteration = map.iteration;
  for (Iteration::Tensor& input : iteration.inputs) {
    for (Dim& stride : input.strides) {
      if (stride.min() != 0 || stride.max() != 1) continue;
      const std::int64_t usual = map.tactic.typical(stride);
      map.tactic.guard(stride == usual);
      stride = usual;
    }
  }
  return iteration;
}

Axes axes_without(std::size_t rank, const Axes& left_out) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  for (const std::size_t axis : left_out) std::erase(axes, axis);
  return axes;
}

// Whether each tensor is contiguous, or else an input of one number.
bool is_dense(const Iteration& iteration) {
  const auto is_contiguous = [](const Iteration::Tensor& tensor) {
    return identical(tensor.strides, Shape{1});
  };
  return std::ranges::all_of(iteration.outputs, is_contiguous) &&
         std::ranges::all_of(iteration.inputs, [&](const Iteration::Tensor& tensor) {
           return is_contiguous(tensor) || is_one_number(tensor);
         });
}

// Statements for each tensor, or for only the inputs or the outputs.
template <class Statement>
std::string for_tensors(const StridedSource& kernel, std::optional<bool> inputs,
                        const Statement& statement) {
  std::string text;
  for (std::size_t i = 0; i < kernel.tensors().size(); ++i) {
    if (inputs.value_or(kernel.is_input(i)) == kernel.is_input(i)) {
      text += "    " + statement(i) + "\n";
    }
  }
  return text;
}

// A short axis, such as an image's colours, whose elements alternate along `along` in some tensor.
struct Interleaving {
  std::size_t along;
  std::optional<std::size_t> group;
};

Interleaving find_interleaving(const Iteration& iteration) {
  const std::size_t last = iteration.shape.size() - 1;
  for (std::size_t group = 0; group <= last && last > 0; ++group) {
    const Dim& extent = iteration.shape[group];
    const std::size_t along = group == last ? last - 1 : last;
    for (const Iteration::Tensor& tensor : iteration.tensors()) {
      const bool alternates =
          is_unit(tensor.strides[group]) && identical(tensor.strides[along], extent);
      if (alternates && extent.is_constant() && extent.value() > 1 && extent.value() <= max_group) {
        return {along, group};
      }
    }
  }
  return {last};
}

// A thread takes `lanes` neighbours along one axis, in one access where their stride is 1 or -1,
// and all of an interleaved axis. It does that for a few places, reading all before it writes any.
void rows(const StridedFormula& map, const Iteration& iteration, std::int64_t lanes) {
  Tactic& t = map.tactic;
  const Interleaving axes = find_interleaving(iteration);
  const std::int64_t group = axes.group ? iteration.shape[*axes.group].value() : 1;
  const std::int64_t places = group > 1 ? 1 : 2;
  Axes walked = axes_without(iteration.shape.size(), {axes.along, axes.group.value_or(axes.along)});
  const Axes outer = walked;
  walked.push_back(axes.along);
  Shape extents = iteration.shape;
  t.guard(extents[axes.along] % lanes == 0);
  extents[axes.along] = extents[axes.along] / lanes;
  const Dim count = volume(extents) / group;

  StridedSource kernel(map, iteration);
  const auto access = [&](std::size_t i) {
    const Shape& strides = kernel.tensors()[i].strides;
    const Dim& step = strides[axes.along];
    const Dim group_step = axes.group ? strides[*axes.group] : 0;
    const std::string start = formatted("(t{}[place], {}", i, kernel.address(i, walked));
    const std::string verb = kernel.is_input(i) ? "read" : "write";
    if (is_unit(group_step) && identical(step, group)) {
      kernel.guard_vectors(i, lanes, min(group_step * (group - 1), 0), outer);
      return formatted("{}_interleaved<{}>{});", verb, group_step, start);
    }
    const bool is_whole = is_unit(step) && lanes > 1;
    if (is_whole) {
      kernel.guard_vectors(i, lanes, min(step * (lanes - 1), 0),
                           axes_without(strides.size(), {axes.along}));
    }
    return formatted("{}<{}>{}, {}, {});", verb, is_whole ? step : 0, start, kernel.number(step),
                     kernel.number(group_step));
  };
  std::string locate = formatted(
      "    Index rest = (Index(blockIdx.x) * {} + place) * {} + threadIdx.x;\n    if (rest >= {}) "
      "continue;\n",
      places, threads, kernel.number(count));
  locate += kernel.split_index(walked, extents) + formatted("    i{} *= {};\n", axes.along, lanes);
  std::string body = for_tensors(kernel, {}, [&](std::size_t i) {
    return formatted("Vector<{}, {}> t{}[{}][{}];", kernel.type(i), lanes, i, places, group);
  });
  body += unrolled("place", places, locate + for_tensors(kernel, true, access));
  locate += unrolled("member", group,
                     unrolled("lane", lanes, kernel.compute("t{0}[place][member][lane]")));
  body += unrolled("place", places, locate + for_tensors(kernel, false, access));
  kernel.launch(body, cdiv(count, places * threads), threads);
}

// The axis along which some input is contiguous, though the output is contiguous along the last.
std::optional<std::size_t> transposed_axis(const Iteration& iteration) {
  const std::size_t last = iteration.shape.size() - 1;
  for (const Iteration::Tensor& input : iteration.inputs) {
    if (is_unit(input.strides[last]) || identical(input.strides[last], 0)) continue;
    for (std::size_t axis = 0; axis < last; ++axis) {
      const bool is_large =
          std::min(iteration.shape[axis].max(), iteration.shape[last].max()) >= min_tile_extent;
      if (is_large && is_unit(input.strides[axis])) return axis;
    }
  }
  return std::nullopt;
}

// A block takes a square tile of that axis (its rows) and the last (its columns). Transposed inputs
// are read down the rows into shared memory, and taken from there along the columns.
void tiles(const StridedFormula& map, std::int64_t lanes) {
  Tactic& t = map.tactic;
  const Iteration iteration = without_broadcasts(map);
  const std::optional<std::size_t> found = transposed_axis(iteration);
  if (!found) return t.guard(false);
  const std::size_t down = *found;
  const std::size_t across = iteration.shape.size() - 1;

  const std::int64_t side = std::clamp<std::int64_t>(16 * lanes, 32, lanes == 16 ? 128 : 64);
  const std::int64_t places = side * side / lanes / threads;
  t.guard(iteration.shape[down] % lanes == 0 && iteration.shape[across] % lanes == 0);
  Shape extents = iteration.shape;
  for (const std::size_t axis : {down, across}) extents[axis] = cdiv(extents[axis], side);
  Axes walked = axes_without(extents.size(), {down, across});
  walked.insert(walked.end(), {down, across});

  StridedSource kernel(map, iteration);
  const auto is_staged = [&](std::size_t i) {
    const Shape& strides = kernel.tensors()[i].strides;
    return kernel.is_input(i) && is_unit(strides[down]) && !is_unit(strides[across]) &&
           !identical(strides[across], 0);
  };
  const auto access = [&](std::size_t i) {
    const std::size_t axis = is_staged(i) ? down : across;
    const Dim& step = kernel.tensors()[i].strides[axis];
    const bool is_whole = is_unit(step) && lanes > 1;
    if (is_whole) {
      kernel.guard_vectors(i, lanes, min(step * (lanes - 1), 0),
                           axes_without(extents.size(), {axis}));
    }
    return formatted("{}<{}>(t{}[place], {}, {}, 0);", kernel.is_input(i) ? "read" : "write",
                     is_whole ? step : 0, i, kernel.address(i, walked), kernel.number(step));
  };
  // A thread's vector lies along `inner`.
  const auto at_each_place = [&](std::size_t outer, std::size_t inner,
                                 const std::string& statements) {
    const std::string rows_left = kernel.number(iteration.shape[outer]);
    return unrolled("place", places,
                    formatted("    const int line = (place * {0} + threadIdx.x) / {1}, start = "
                              "(place * {0} + threadIdx.x) % {1} * {2};\n"
                              "    const Index i{3} = first{3} + line, i{4} = first{4} + start;\n  "
                              "  if (i{3} >= {5} || i{4} >= {6}) continue;\n{7}",
                              threads, side / lanes, lanes, outer, inner, rows_left,
                              kernel.number(iteration.shape[inner]), statements));
  };
  const auto for_staged = [&](bool staged, const auto& statement) {
    return for_tensors(kernel, true,
                       [&](std::size_t i) { return is_staged(i) == staged ? statement(i) : ""; });
  };

  std::int64_t shared_bytes = 0;
  std::string body = "  Index rest = blockIdx.x;\n" + kernel.split_index(walked, extents);
  body += formatted("  const Index first{0} = i{0} * {2}, first{1} = i{1} * {2};\n", down, across,
                    side);
  body += for_tensors(kernel, {}, [&](std::size_t i) {
    return formatted("Vector<{}, {}> t{}[{}][1];", kernel.type(i), lanes, i, places);
  });
  body += for_staged(true, [&](std::size_t i) {
    shared_bytes += side * side * size_of(kernel.tensors()[i].dtype);
    return formatted("__shared__ Tile<{}, {}, {}> tile{};", kernel.type(i), lanes, side, i);
  });
  t.guard(shared_bytes <= max_tile_bytes);
  body += at_each_place(across, down, for_staged(true, access));
  body += at_each_place(down, across, for_staged(false, access));
  body += at_each_place(across, down, for_staged(true, [](std::size_t i) {
                          return formatted("tile{0}.put(line, start, t{0}[place][0]);", i);
                        }));
  std::string finish = for_staged(true, [](std::size_t i) {
    return formatted("t{0}[place][0] = tile{0}.get(line, start);", i);
  });
  finish += unrolled("lane", lanes, kernel.compute("t{0}[place][0][lane]"));
  body += "  __syncthreads();\n" +
          at_each_place(down, across, finish + for_tensors(kernel, false, access));
  kernel.launch(body, volume(extents), threads);
}

}  // namespace

// Contiguous tensors of any length. A thread takes a vector; the last also takes what is left over.
// The text does not depend on the shapes, so a pack can carry it.
void launch_dense(const StridedFormula& map) {
  Tactic& t = map.tactic;
  const Iteration iteration = without_broadcasts(map);
  if (!is_dense(iteration)) return t.guard(false);
  const std::int64_t lanes = lanes_of(iteration);
  StridedSource kernel(map, iteration, StridedSource::Sizes::any);
  const Dim& extent = iteration.shape[0];
  const std::string count =
      state_of(t).request.sizes.empty() ? kernel.parameter("i64", extent) : kernel.number(extent);
  const auto advance = [&](std::string_view by) {
    return for_tensors(kernel, {}, [&](std::size_t i) {
      return is_one_number(kernel.tensors()[i]) ? "" : formatted("p{} += {};", i, by);
    });
  };
  std::string body = formatted(
      "  Index i = (Index(blockIdx.x) * {} + threadIdx.x) * {};\n{}  if (i + {} <= {}) {{\n",
      threads, lanes, advance("i"), lanes, count);
  body += for_tensors(kernel, {}, [&](std::size_t i) {
    const std::string vector = formatted("Vector<{}, {}> t{}", kernel.type(i), lanes, i);
    if (is_one_number(kernel.tensors()[i]))
      return vector + ";\n" + unrolled("lane", lanes, formatted("t{0}[lane] = *p{0};\n", i));
    kernel.guard_vectors(i, lanes, 0, {});
    return vector + (kernel.is_input(i) ? formatted(" = load<{}>(p{});", lanes, i) : ";");
  });
  body += unrolled("lane", lanes, kernel.compute("t{0}[lane]"));
  body +=
      for_tensors(kernel, false, [](std::size_t i) { return formatted("store(p{0}, t{0});", i); });
  body += formatted("    return;\n  }}\n#pragma unroll 1\n  for (; i < {}; ++i) {{\n    {}{}  }}\n",
                    count, kernel.compute("*p{0}"), advance("1"));
  kernel.launch(body, cdiv(extent, lanes * threads), threads);
}

// Any rank and strides, an element to a thread. A pack can carry this one too.
void launch_any_strides(const StridedFormula& map) {
  const Iteration& iteration = map.iteration;
  StridedSource kernel(map, iteration, StridedSource::Sizes::any);
  std::string body =
      formatted("  const Index i = Index(blockIdx.x) * {} + threadIdx.x;\n  if (i >= {}) return;\n",
                threads, kernel.parameter("i64", volume(iteration.shape)));
  const std::string rank = kernel.parameter("int", iteration.shape.size());
  body += formatted("  const Extents index = unravel(i, {}, {});\n", rank,
                    kernel.parameter("Extents", iteration.shape));
  body += for_tensors(kernel, {}, [&](std::size_t i) {
    return formatted("p{} += dot(index, {});", i,
                     kernel.parameter("Extents", kernel.tensors()[i].strides));
  });
  kernel.launch(body + kernel.compute("*p{0}"), cdiv(volume(iteration.shape), threads), threads);
}

void launch_vectors(const StridedFormula& map) {
  const Iteration iteration = without_broadcasts(map);
  if (is_dense(iteration) || transposed_axis(iteration)) return map.tactic.guard(false);
  rows(map, iteration, lanes_of(iteration));
}

void launch_vector_tiles(const StridedFormula& map) { tiles(map, lanes_of(map.iteration)); }

void launch_tiles(const StridedFormula& map) { tiles(map, 1); }

}  // namespace opweld
