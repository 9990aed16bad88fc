#include "serving/lane.hpp"

#include <bit>

#include "core/convert.hpp"
#include "core/integer.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"
#include "engine/execution.hpp"

namespace opweld::serving {
namespace {

// One of four extents in each doubling, so that a GPU sees few shapes and replays their graphs.
std::int64_t bucket_of(std::int64_t extent, std::int64_t least_step, std::int64_t most) {
  const auto step = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(extent) / 4);
  return std::max(extent, std::min(round_up(extent, std::max(step, least_step)), most));
}

// The elements of `whole` in the rows from `first_row`, at the start of each later axis.
View corner_of(const View& whole, std::int64_t first_row, const Extents& shape) {
  return {element_at(whole, first_row * whole.strides[0]), whole.dtype, shape, whole.strides};
}

void fill_with(const View& view, double value) {
  const Extents repeated = first_index(view.shape);
  if (view.is_dense()) return convert_run({view.data, view.dtype}, {&value, f64, 0}, view.size());
  copy_elements(view, {&value, f64, view.shape, repeated});
}

// The rows that only fill up a bucket are copies of the first row, so they raise no fault that the
// first does not.
void fill_spare_rows(const View& batch, std::int64_t first_spare, bool is_skipped_mask) {
  Extents shape = batch.shape;
  shape[0] -= first_spare;
  const View spare = corner_of(batch, first_spare, shape);
  if (is_skipped_mask) {
    fill_with(spare, 0);
    return fill_with(corner_of(spare, 0, {shape[0], 1}), 1);
  }
  View first = corner_of(batch, 0, shape);
  first.strides[0] = 0;
  copy_elements(spare, first);
}

bool has_nan(const Tensor& tensor) {
  bool is_found = false;
  with_type(tensor.dtype(), [&]<class T>(T) {
    if constexpr (!std::is_integral_v<T>) {
      for (const T value : std::span(tensor.view().as<T>(), tensor.view().size()))
        is_found |= std::isnan(static_cast<float>(value));
    }
  });
  return is_found;
}

}  // namespace

Lane::Lane(const Engine& engine)
    : gpu_(state_of(engine).code.gpu),
      own_(engine),
      inputs_(engine.inputs().size()),
      outputs_(engine.outputs().size()) {}

std::vector<Tensors> Lane::run(const Batching& batching, Parts parts) {
  std::vector<Tensors> results(parts.size());
  if (parts.size() == 1 && (parts[0]->rows == 0 || parts[0]->rows >= batching.min_rows)) {
    results[0] = run_as_it_is(batching, *parts[0]);
    return results;
  }
  std::size_t allocated = 0;
  const auto allocate = [&](DType dtype, const Extents& shape) {
    return tensor_in(outputs_.at(allocated++), dtype, shape);
  };
  const Tensors joined = run_for(own_.execution, batching.outputs, gather(batching, parts),
                                 {own_.stream.get(), allocate});
  for (std::size_t i = 0; i < batching.outputs.size(); ++i) {
    const std::string& name = batching.engine.outputs()[batching.outputs[i]].name;
    const Tensor& all = joined.at(name);
    // Packed attention multiplies a neighbour's values by zero, which leaves a NaN a NaN.
    if (parts.size() > 1 && batching.skips_padding() && has_nan(all))
      fail("{} has a NaN, which may have spread between rows", name);
    std::int64_t row = 0;
    for (std::size_t k = 0; k < parts.size(); ++k) {
      const Extents& shape = parts[k]->output_shapes[i];
      if (!std::ranges::equal(shape, all.shape(), std::less_equal()))
        fail("{} is {} alone, and so no part of the batch's {}", name, shape, all.shape());
      const Tensor& own = results[k][name] = Tensor::empty(all.dtype(), shape);
      copy_elements(own.view(), corner_of(all.view(), row, shape));
      row += parts[k]->rows;
    }
  }
  return results;
}

void Lane::run_isolating_errors(const Batching& batching, Parts parts,
                                std::span<Outcome> outcomes) {
  try {
    std::vector<Tensors> results = run(batching, parts);
    for (std::size_t i = 0; i < parts.size(); ++i) outcomes[i].outputs = std::move(results[i]);
    return;
  } catch (...) {
    if (parts.size() == 1) outcomes[0].error = std::current_exception();
  }
  const std::size_t half = parts.size() / 2;
  if (half == 0) return;
  run_isolating_errors(batching, parts.first(half), outcomes.first(half));
  run_isolating_errors(batching, parts.subspan(half), outcomes.subspan(half));
}

Tensors Lane::run_as_it_is(const Batching& batching, const Part& part) {
  Tensors inputs;
  for (std::size_t i = 0; i < part.inputs.size(); ++i) {
    if (const std::optional<Tensor>& input = part.inputs[i])
      inputs.emplace(batching.engine.inputs()[i].name, *input);
  }
  return run_for(own_.execution, batching.outputs, inputs, {own_.stream.get()});
}

Tensors Lane::gather(const Batching& batching, Parts parts) {
  std::int64_t rows = 0;
  for (const Part* part : parts) rows += part->rows;
  const std::int64_t batch_rows =
      std::max(gpu_ ? bucket_of(rows, 1, batching.max_rows) : rows, batching.min_rows);
  Tensors inputs;
  for (std::size_t i = 0; i < batching.inputs.size(); ++i) {
    const Port& port = state_of(batching.engine).plan().inputs[i];
    const Batching::Input& rule = batching.inputs[i];
    if (!rule.has_rows) {
      if (const std::optional<Tensor>& shared = parts[0]->inputs[i]) inputs[port.name] = *shared;
      continue;
    }
    Extents shape = parts[0]->input_shapes[i];
    shape[0] = batch_rows;
    bool is_padded = false;
    for (std::size_t axis = 1; axis < shape.size(); ++axis) {
      const auto extent_in = [&](const Part* part) { return part->input_shapes[i][axis]; };
      const auto [shortest, longest] = std::ranges::minmax(parts, {}, extent_in);
      // Padding that is skipped costs nothing, and saves a CUDA graph for each rare length.
      const bool is_free = rule.padded_axes[axis] && batching.skips_padding() && parts.size() > 1;
      if (extent_in(shortest) == extent_in(longest) && !is_free) continue;
      is_padded = true;
      shape[axis] = extent_in(longest);
      if (gpu_) shape[axis] = bucket_of(shape[axis], 8, port.operand.shape[axis].max());
    }
    const auto gives_it = [&](const Part* part) { return part->inputs[i].has_value(); };
    if (std::ranges::none_of(parts, gives_it) && (!is_padded || port.fill == rule.pad)) continue;

    const View& batch =
        (inputs[port.name] = tensor_in(inputs_[i], port.operand.dtype, shape)).view();
    if (is_padded) fill_with(batch, rule.pad);
    std::int64_t row = 0;
    for (const Part* part : parts) {
      const View own = corner_of(batch, row, part->input_shapes[i]);
      if (const std::optional<Tensor>& input = part->inputs[i]) {
        copy_elements(own, input->view());
      } else {
        fill_with(own, port.fill.value_or(0));
      }
      row += part->rows;
    }
    fill_spare_rows(batch, rows, batching.mask == i && batching.skips_padding());
  }
  return inputs;
}

Tensor Lane::tensor_in(Buffer& buffer, DType dtype, const Extents& shape) const {
  const std::int64_t bytes = dense_bytes(dtype, shape);
  if (buffer.data == nullptr || buffer.bytes < bytes) {
    // Pinning takes milliseconds, so it should be rare.
    const std::int64_t room = std::max({bytes, 2 * buffer.bytes, std::int64_t{256} << 10});
    buffer = gpu_ ? gpu_->allocate_mapped(room) : allocate_host(room);
  }
  return {buffer, dtype, shape};
}

}  // namespace opweld::serving
