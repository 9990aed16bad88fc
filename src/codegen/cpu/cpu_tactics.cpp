#include <algorithm>

#include "codegen/cpu/interpreter.hpp"
#include "codegen/cpu/nest_callback.hpp"
#include "codegen/indices.hpp"
#include "codegen/iteration.hpp"
#include "codegen/scalar_node.hpp"
#include "codegen/tactics.hpp"

namespace opweld {
namespace {

// Fewer elements than this are not worth waking a thread for.
constexpr std::int64_t grain = 1 << 14;
constexpr std::int64_t min_run = 8;

// Runs an Iteration. The tactic's numbers are its shape, each tensor's offset and strides, and the
// formula's scalars.
class StridedCallback final : public Callback {
 public:
  StridedCallback(const Formula& formula, const Iteration& iteration)
      : interpreter_(formula), inputs_(iteration.inputs.size()), rank_(iteration.shape.size()) {
    for (const Iteration::Tensor& tensor : iteration.tensors())
      positions_.push_back(tensor.position);
    strides_.resize(positions_.size());
  }

  static Shape numbers_of(const Iteration& iteration, const Shape& scalars) {
    Shape numbers = iteration.shape;
    for (const Iteration::Tensor& tensor : iteration.tensors()) {
      numbers.push_back(tensor.offset);
      numbers.insert(numbers.end(), tensor.strides.begin(), tensor.strides.end());
    }
    numbers.insert(numbers.end(), scalars.begin(), scalars.end());
    return numbers;
  }

  void run(const Call& call) override {
    const std::int64_t* numbers = state_of(call).frame.numbers;
    merge_axes(numbers);
    call.parallel_for(volume(shape_), grain, [&](std::int64_t begin, std::int64_t end) {
      thread_local std::vector<Run> runs;
      runs.resize(positions_.size());
      while (begin < end) {
        const std::int64_t count = std::min(end - begin, shape_.back() - begin % shape_.back());
        for (std::size_t i = 0; i < runs.size(); ++i) {
          const View& view = call.tensors()[positions_[i]];
          runs[i] = {element_at(view, numbers[place_of(i)] + offset_of(begin, strides_[i])),
                     view.dtype, strides_[i].back()};
        }
        interpreter_.run(std::span(runs).first(inputs_), std::span(runs).subspan(inputs_), count,
                         numbers + place_of(runs.size()));
        begin += count;
      }
    });
  }

 private:
  std::size_t place_of(std::size_t tensor) const { return rank_ + tensor * (rank_ + 1); }

  // Real extents allow more merging than symbols do.
  void merge_axes(const std::int64_t* numbers) {
    shape_ = {};
    std::fill(strides_.begin(), strides_.end(), Extents());
    for (std::size_t axis = 0; axis < rank_; ++axis) {
      if (numbers[axis] == 1) continue;
      const auto stride = [&](std::size_t i) { return numbers[place_of(i) + 1 + axis]; };
      bool continues = !shape_.empty();
      for (std::size_t i = 0; i < strides_.size() && continues; ++i)
        continues = strides_[i].back() == stride(i) * numbers[axis];
      if (!continues) add_axis();
      shape_[shape_.size() - 1] *= numbers[axis];
      for (std::size_t i = 0; i < strides_.size(); ++i) strides_[i][shape_.size() - 1] = stride(i);
    }
    if (shape_.empty()) add_axis();
    // A run as short as a pixel's colours would cost more to start than to do.
    const std::size_t last = shape_.size() - 1;
    if (last > 0 && shape_[last] < std::min(min_run, shape_[last - 1])) {
      std::swap(shape_[last], shape_[last - 1]);
      for (Extents& strides : strides_) std::swap(strides[last], strides[last - 1]);
    }
  }

  void add_axis() {
    shape_.push_back(1);
    for (Extents& strides : strides_) strides.push_back(0);
  }

  std::int64_t offset_of(std::int64_t element, const Extents& strides) const {
    std::int64_t offset = 0;
    for (std::size_t axis = shape_.size(); axis-- > 0; element /= shape_[axis])
      offset += element % shape_[axis] * strides[axis];
    return offset;
  }

  Interpreter interpreter_;
  std::size_t inputs_;
  std::size_t rank_;
  std::vector<int> positions_;
  Extents shape_;
  std::vector<Extents> strides_;
};

}  // namespace

void add_cpu_tactics(const Declaration& declaration) {
  declaration.cpu(std::string(reference_tactic), [](Tactic& t) {
    t.last_resort();
    if (!state_of(t).signature.formula || state_of(t).request.is_for_any_shape)
      return t.guard(false);
    const Formula formula = own_formula(t);
    const Request& request = state_of(t).request;
    const std::optional<Iteration> iteration = plan_iteration(formula, FormulaOperands::of(t));
    if (!iteration)
      return run_nest(t, {with_loops(formula, shapes_of(request.inputs)), FormulaOperands::of(t),
                          typical_values(t)});
    state_of(t).result.numbers =
        StridedCallback::numbers_of(*iteration, scalar_bits(formula, request));
    t.stateful_callback(
        [iteration, formula] { return std::make_unique<StridedCallback>(formula, *iteration); });
  });
}

}  // namespace opweld
