#include "engine/work.hpp"

#include <algorithm>
#include <cmath>

namespace opweld {
namespace {

class WorkCounter {
 public:
  WorkCounter(const Step& step, const ResolvedTactic& tactic, const Bindings& bindings)
      : op_(step.op.name),
        operands_(tactic.operands),
        first_output_(operands_.size() - step.aliases.size()),
        bindings_(bindings) {}

  double operations() const {
    if (op_ == "opweld::linear" || op_ == "opweld::normed_linear" ||
        op_ == "opweld::quantized_linear" || op_ == "opweld::integer_linear")
      return 2 * elements(0) * extent(1, 0);
    if (op_ == "opweld::matmul")
      return 2 * elements(first_output_) * extent(0, operands_[0].shape.size() - 1);
    if (op_ == "opweld::attention" || op_ == "opweld::fused_attention")
      return 4 * elements(0) * extent(1, 2);
    return op_ == "opweld::conv2d" || op_ == "opweld::quantized_conv2d" ? convolution() : 0;
  }

  // A formula reads only some rows of a table, so its constants count as no more than its largest
  // other operand.
  double bytes() const {
    const bool looks_up = op_ == "opweld::gather" || op_ == "opweld::fused";
    double most = looks_up ? 0 : HUGE_VAL;
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      if (!operands_[i].is_constant) most = std::max(most, stored_elements(operands_[i]));
    }
    double total = 0;
    for (const Operand& operand : operands_)
      total += std::min(most, stored_elements(operand)) * size_of(operand.dtype);
    return total;
  }

 private:
  // A filter is applied once for each element of the side that has a channel for each filter. That
  // is the result, or the input of a transposed convolution; if both fit, the stride is on the
  // larger.
  double convolution() const {
    double applications = HUGE_VAL;
    for (const std::size_t side : {std::size_t{0}, first_output_}) {
      if (extent(side, 1) == extent(1, 0)) applications = std::min(applications, elements(side));
    }
    return std::isinf(applications) ? 0 : 2 * applications * elements(1) / extent(1, 0);
  }

  double value(const Dim& dim) const { return static_cast<double>(dim.evaluate(bindings_)); }
  double elements(std::size_t operand) const { return value(volume(operands_[operand].shape)); }
  double extent(std::size_t operand, std::size_t axis) const {
    return value(operands_[operand].shape[axis]);
  }

  double stored_elements(const Operand& operand) const {
    if (!operand.present || operand.has_values) return 0;
    double count = 1;
    for (std::size_t axis = 0; axis < operand.shape.size(); ++axis) {
      const bool repeats = axis < operand.strides.size() && identical(operand.strides[axis], 0);
      if (!repeats) count *= value(operand.shape[axis]);
    }
    return count;
  }

  const std::string& op_;
  const std::vector<Operand>& operands_;
  std::size_t first_output_;
  const Bindings& bindings_;
};

}  // namespace

Work work_of(const Step& step, const ResolvedTactic& tactic, const Bindings& bindings) {
  // A step with no outputs only checks or counts on the host.
  if (step.aliases.empty() || tactic.operands.size() < step.aliases.size()) return {};
  const WorkCounter counter(step, tactic, bindings);
  return {counter.bytes(), counter.operations(), tactic.operands[0].dtype};
}

}  // namespace opweld
