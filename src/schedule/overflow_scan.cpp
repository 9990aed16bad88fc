#include "schedule/overflow_scan.hpp"

#include <algorithm>
#include <array>

#include "core/convert.hpp"
#include "core/dim/dim_node.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "core/text.hpp"
#include "embedded/overflow_scan.cu.hpp"
#include "operator/builders.hpp"
#include "operator/overflow.hpp"

namespace opweld {
namespace {

constexpr int scan_threads = 256;
// A kernel reads at least this many inputs' places, so that most tactics share one.
constexpr std::size_t least_scanned_inputs = 4;
constexpr std::size_t span_members = 8;

// Whether an input could show that an infinity was there before. One that is overwritten cannot.
bool can_explain(std::span<const int> aliases, int input, DType dtype) {
  return (dtype == f16 || dtype == bf16 || dtype == f32) && std::ranges::count(aliases, input) == 0;
}

// As a `Span` in overflow_scan.cu.
std::vector<Argument> span_of_operand(const Operand& operand, int position,
                                      const std::vector<Size>& sizes) {
  Dim first;
  Dim count = stored_bytes(operand) / size_of(operand.dtype);
  if (operand.layout == Layout::linear) {
    Dim last;
    for (std::size_t axis = 0; axis < operand.shape.size(); ++axis) {
      first = first + (operand.shape[axis] - 1) * min(operand.strides[axis], 0);
      last = last + (operand.shape[axis] - 1) * max(operand.strides[axis], 0);
    }
    if (!identical(count, last - first + 1)) count = select(count > 0, last - first + 1, 0);
  }
  // A count that is not linear in one extent is left for the host to wait for.
  ArgumentData counted{.kind = ArgumentData::Kind::size};
  Dim each;
  Dim most;
  for (const Size& size : sizes) {
    const auto at = [&](std::int64_t value) {
      return substitute(count, [&](const Dim& symbol) {
        return identical(symbol, size.symbol) ? Dim(value) : symbol;
      });
    };
    const Dim slope = at(1) - at(0);
    if (identical(slope, 0) || !identical(at(0) + slope * size.symbol, count)) continue;
    counted.text = symbol_name(size.symbol);
    each = slope;
    most = size.upper;
    count = at(0);
    break;
  }
  return {ArgumentData{.kind = ArgumentData::Kind::tensor, .position = position}.to_argument(),
          first,
          count,
          each,
          counted.to_argument(),
          most,
          size_of(operand.dtype) / 2,
          operand.dtype == f16 ? 0x7c00 : 0x7f80};
}

// Whether `is_wanted` holds for anything from its first element in memory to its last.
template <class Test>
bool holds_any(const View& view, const Test& is_wanted) {
  const Reach reach = view.layout == Layout::linear
                          ? reach_of(view.shape, view.strides)
                          : Reach{0, stored_volume(to_shape(view.shape), view.layout).value()};
  std::array<float, 1024> piece{};
  for (std::int64_t start = reach.begin; start < reach.end; start += std::ssize(piece)) {
    const std::int64_t count = std::min(std::ssize(piece), reach.end - start);
    convert_run({piece.data(), f32}, {element_at(view, start), view.dtype}, count);
    if (std::any_of(piece.begin(), piece.begin() + count, is_wanted)) return true;
  }
  return false;
}

}  // namespace

void add_overflow_scan(ResolvedTactic& tactic, const Request& request,
                       std::span<const int> aliases) {
  if (!request.refuses_overflow || tactic.checks_overflow ||
      tactic.body == ResolvedTactic::Body::view)
    return;
  const auto inputs = static_cast<int>(request.inputs.size());
  std::vector<Argument> spans;
  for (int i = 0; i < inputs; ++i) {
    const Operand& input = tactic.operands[i];
    if (!can_explain(aliases, i, input.dtype) || !input.present || input.is_constant) continue;
    std::ranges::copy(span_of_operand(input, i, request.sizes), std::back_inserter(spans));
  }
  const std::size_t scanned = std::max(spans.size() / span_members, least_scanned_inputs);
  spans.resize((scanned + 1) * span_members, Argument(0));
  for (int i = inputs; i < std::ssize(tactic.operands); ++i) {
    const Operand& output = tactic.operands[i];
    if (output.dtype != f16) continue;
    std::vector<Argument> members = span_of_operand(output, i, request.sizes);
    members.insert(members.end(), spans.begin(), spans.end());
    const Dim bytes = at_upper_bounds(stored_bytes(output), request.sizes);
    Launch& launch = tactic.launches.emplace_back();
    launch.entry = formatted("scan_for_overflow<{}>", scanned);
    from_state<Kernel>(launch)
        .source(embedded::overflow_scan_cu)
        .grid(min(cdiv(bytes, 32 * scan_threads), 8 * request.target.multiprocessors))
        .block(scan_threads)
        .overlap_previous()
        .args(Argument::record(members),
              ArgumentData{.kind = ArgumentData::Kind::fault}.to_argument(),
              add_fault(tactic, overflow_refusal));
  }
}

void scan_for_overflow(const Step& step, std::span<const View> views) {
  const auto has_infinity = [](const View& result) {
    return result.dtype == f16 && holds_any(result, [](float x) { return std::isinf(x); });
  };
  if (std::ranges::none_of(views.last(step.aliases.size()), has_infinity)) return;
  for (int i = 0; i + step.aliases.size() < views.size(); ++i) {
    if (views[i].data != nullptr && can_explain(step.aliases, i, views[i].dtype) &&
        holds_any(views[i], [](float x) { return !std::isfinite(x); }))
      return;
  }
  throw Error(overflow_refusal);
}

}  // namespace opweld
