#include <algorithm>

#include "codegen/cpu/interpreter.hpp"
#include "codegen/iteration.hpp"
#include "codegen/scalar_node.hpp"
#include "codegen/tactics.hpp"
#include "core/layout.hpp"
#include "operator/builders.hpp"

namespace opweld {
namespace {

// Fewer elements than this are not worth waking a thread for.
constexpr std::int64_t grain = 1 << 14;
constexpr std::int64_t min_run = 8;

class FormulaCallback final : public Callback {
 public:
  FormulaCallback(const Formula& formula, const Iteration& iteration, std::vector<int> order)
      : interpreter_(formula), inputs_(iteration.inputs.size()), order_(std::move(order)) {
    for (const Iteration::Tensor& tensor : iteration.tensors()) {
      positions_.push_back(tensor.position);
    }
    strides_.resize(positions_.size());
  }

  // Merges axes again, since real extents allow more than symbols do.
  void prepare(const Call& call, std::string_view) override {
    const Extents& shape = call.tensors().back().shape;
    shape_ = {};
    std::fill(strides_.begin(), strides_.end(), Extents());
    for (const int axis : order_) {
      if (shape[axis] == 1) continue;
      const auto stride = [&](std::size_t i) {
        const View& view = call.tensors()[positions_[i]];
        const int own = axis - static_cast<int>(shape.size() - view.shape.size());
        return own < 0 || view.shape[own] == 1 ? 0 : view.strides[own];
      };
      bool continues = !shape_.empty();
      for (std::size_t i = 0; i < strides_.size() && continues; ++i) {
        continues = strides_[i].back() == stride(i) * shape[axis];
      }
      if (!continues) add_axis();
      shape_[shape_.size() - 1] *= shape[axis];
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

  void run(const Call& call) override {
    call.parallel_for(volume(shape_), grain, [&](std::int64_t begin, std::int64_t end) {
      thread_local std::vector<Run> runs;
      runs.resize(positions_.size());
      while (begin < end) {
        const std::int64_t count = std::min(end - begin, shape_.back() - begin % shape_.back());
        for (std::size_t i = 0; i < runs.size(); ++i) {
          const View& view = call.tensors()[positions_[i]];
          runs[i] = {element_at(view, offset_of(begin, strides_[i])), view.dtype,
                     strides_[i].back()};
        }
        interpreter_.run(std::span(runs).first(inputs_), std::span(runs).subspan(inputs_), count,
                         call.state().frame.numbers);
        begin += count;
      }
    });
  }

 private:
  void add_axis() {
    shape_.push_back(1);
    for (Extents& strides : strides_) strides.push_back(0);
  }

  std::int64_t offset_of(std::int64_t element, const Extents& strides) const {
    std::int64_t offset = 0;
    for (std::size_t axis = shape_.size(); axis-- > 0; element /= shape_[axis]) {
      offset += element % shape_[axis] * strides[axis];
    }
    return offset;
  }

  Interpreter interpreter_;
  std::size_t inputs_;
  std::vector<int> order_;
  std::vector<int> positions_;
  Extents shape_;
  std::vector<Extents> strides_;
};

}  // namespace

void add_cpu_tactics(const Declaration& declaration) {
  declaration.cpu(std::string(reference_tactic), [](Tactic& t) {
    const Iteration iteration = plan_iteration(t);
    Tactic::State& state = t.state();
    state.result.numbers = scalar_bits(state.signature.formula.value(), state.request);
    t.stateful_callback(
        [iteration, formula = state.signature.formula.value(),
         order = axis_order(state.result.operands[state.request.inputs.size()].strides)] {
          return std::make_unique<FormulaCallback>(formula, iteration, order);
        });
  });
}

}  // namespace opweld
