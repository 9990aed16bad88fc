#include "serving/batching.hpp"

#include "core/convert.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"
#include "engine/shapes.hpp"
#include "opweld/device.hpp"
#include "schedule/shape_class.hpp"

namespace opweld::serving {
namespace {

Tensor own_copy(const Port& port, const Tensor& tensor) {
  if (port.operand.has_values) return copy_to(tensor, Device::cpu());
  type_index(port, tensor);
  // The types that the engine would convert are converted here, so that they can be joined.
  return (tensor.device().is_cuda() ? copy_to(tensor, Device::cpu()) : tensor)
      .converted(port.operand.dtype);
}

// 0 unless all the inputs that have rows agree.
std::int64_t rows_in(const Batching& batching, const Part& part) {
  std::optional<std::int64_t> rows;
  for (std::size_t i = 0; i < part.inputs.size(); ++i) {
    if (!batching.inputs[i].has_rows || !part.inputs[i]) continue;
    const Extents& shape = part.inputs[i]->shape();
    if (shape.empty() || shape[0] != rows.value_or(shape[0])) return 0;
    rows = shape[0];
  }
  return rows.value_or(0);
}

// A request runs inside a batch whose number of rows the engine takes, so its own number of rows is
// not checked.
Bindings checked_bindings(const Batching& batching, const Part& part) {
  const LoadedEngine& engine = state_of(batching.engine);
  GivenShapes shapes(part.inputs.size());
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    const std::optional<Tensor>& input = part.inputs[i];
    if (!input) continue;
    const TensorSpec& spec = engine.inputs[i];
    Extents shape = spec.is_shape ? shape_numbers(*input, spec.name) : input->shape();
    if (batching.inputs[i].has_rows && part.rows > 0)
      shape[0] = std::max(std::min(part.rows, batching.part_rows), batching.min_rows);
    shapes[i] = shape;
  }
  Bindings bindings = typical_bindings(engine.plan());
  bind_shapes(engine, shapes, bindings);
  return bindings;
}

// Attention over a row that is all hidden may take in the padding too.
bool has_hidden_row(const View& mask) {
  for (std::int64_t row = 0; row < mask.dim(0); ++row) {
    std::int64_t at = 0;
    while (at < mask.dim(1) && mask.get(row * mask.dim(1) + at) == 0) ++at;
    if (at == mask.dim(1)) return true;
  }
  return false;
}

bool mask_hides_padding(const Batching& batching, const Part& part, std::size_t mask) {
  const std::int64_t length = part.input_shapes[mask][1];
  for (std::size_t i = 0; i < part.inputs.size(); ++i) {
    for (std::size_t axis = 0; axis < part.input_shapes[i].size(); ++axis) {
      if (batching.inputs[i].padded_axes[axis] && part.input_shapes[i][axis] != length)
        return false;
    }
  }
  const std::optional<Tensor>& given = part.inputs[mask];
  return given ? !has_hidden_row(given->view()) : length > 0;
}

void append_bytes(std::string& kind, const void* data, std::int64_t bytes) {
  kind.append(static_cast<const char*>(data), bytes);
}

// Sets the kind and the positions.
void classify(const Batching& batching, Part& part) {
  if (batching.mask && !mask_hides_padding(batching, part, *batching.mask)) return;
  part.kind = "+";
  for (std::size_t i = 0; i < part.inputs.size(); ++i) {
    const Batching::Input& rule = batching.inputs[i];
    const Extents& shape = part.input_shapes[i];
    std::int64_t positions = 1;
    for (std::size_t axis = rule.has_rows ? 1 : 0; axis < shape.size(); ++axis) {
      if (rule.padded_axes[axis]) {
        positions *= shape[axis];
      } else {
        append_bytes(part.kind, shape.begin() + axis, sizeof(std::int64_t));
      }
    }
    part.positions = std::max(part.positions, positions);
    if (rule.has_rows) continue;
    const std::optional<Tensor>& shared = part.inputs[i];
    part.kind += shared ? to_string(shared->dtype()) : "omitted";
    if (shared)
      append_bytes(part.kind, shared->data(), dense_bytes(shared->dtype(), shared->shape()));
  }
}

// Narrows a part to some of its rows.
Part with_rows(const Batching& batching, Part part, std::int64_t first, std::int64_t rows) {
  for (std::size_t i = 0; i < part.inputs.size(); ++i) {
    if (!batching.inputs[i].has_rows) continue;
    part.input_shapes[i][0] = rows;
    std::optional<Tensor>& input = part.inputs[i];
    if (input && rows < part.rows) input = input->slice(0, first, first + rows);
  }
  for (Extents& shape : part.output_shapes) shape[0] = rows;
  part.rows = rows;
  return part;
}

}  // namespace

std::vector<Part> Batching::parts_of(const Tensors& request) const {
  const Plan& plan = state_of(engine).plan();
  Part whole;
  whole.inputs.resize(inputs.size());
  for (const auto& [name, tensor] : request) {
    const std::size_t i = input_index(state_of(engine), name);
    whole.inputs[i] = own_copy(plan.inputs[i], tensor);
  }
  whole.rows = rows_in(*this, whole);
  const Bindings bindings = checked_bindings(*this, whole);
  std::vector<Part> parts;
  const std::int64_t rows = whole.rows;
  if (rows == 0) {
    parts.push_back(std::move(whole));
    return parts;
  }
  for (const Port& port : plan.inputs)
    whole.input_shapes.push_back(evaluate(port.operand.shape, bindings));
  for (const std::size_t i : outputs)
    whole.output_shapes.push_back(evaluate(plan.outputs[i].operand.shape, bindings));
  classify(*this, whole);
  std::int64_t first = 0;
  for (; rows - first > part_rows; first += part_rows)
    parts.push_back(with_rows(*this, whole, first, part_rows));
  parts.push_back(with_rows(*this, std::move(whole), first, rows - first));
  return parts;
}

Tensors concatenated(std::vector<Tensors> parts) {
  if (parts.size() == 1) return std::move(parts[0]);
  Tensors outputs;
  for (const auto& [name, first] : parts[0]) {
    Extents shape = first.shape();
    shape[0] = 0;
    for (const Tensors& part : parts) shape[0] += part.at(name).shape()[0];
    const Tensor& whole = outputs[name] = Tensor::empty(first.dtype(), shape);
    std::int64_t row = 0;
    for (const Tensors& part : parts) {
      const View& rows = part.at(name).view();
      copy_elements(whole.slice(0, row, row + rows.dim(0)).view(), rows);
      row += rows.dim(0);
    }
  }
  return outputs;
}

}  // namespace opweld::serving
