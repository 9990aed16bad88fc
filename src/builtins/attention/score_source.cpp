#include "builtins/attention/score_source.hpp"

#include "codegen/cuda/kernel_source.hpp"
#include "codegen/indices.hpp"
#include "core/dim/dim_bounds.hpp"
#include "core/dim/dim_node.hpp"
#include "embedded/scores.cuh.hpp"

namespace opweld {
namespace {

constexpr std::size_t key_axis = 3;

class ScoreWriter {
 public:
  ScoreWriter(Tactic& t, const ScoreFormula& scores, const Shape& extents)
      : t_(t), scores_(scores), source_(t, scores.formula) {
    // Arithmetic on positions then stays in 32 bits, though the axes are free.
    constexpr std::int64_t most = 1 << 28;
    for (const Dim& extent : extents) {
      t.guard(extent <= most);
      place_.push_back(axis_symbol(place_.size(), min(extent, most)));
    }
  }

  ScoreSource write() {
    const Dim seen = at_index(scores_.seen.indicator(), place_);
    const std::vector<SymbolRange> box{range_along(2), range_along(key_axis)};
    std::string functions = test("sees", "Place", seen);
    functions += test("sees_any", "Box", most_over(seen, box));
    functions += test("sees_all", "Box", least_over(seen, box));
    const std::string body = statements();
    functions += formatted(
        "  struct Span {{ {}}};\n"
        "  template <int Run>\n  Span span(const Place& at, int keys) const {{\n{}    return "
        "{{{}}};\n  }}\n",
        span_members_, indices("Place"), span_loads_);
    functions += formatted(
        "  template <int Run>\n  float modified(const Place& at, KeyOffset key, "
        "const Span& span, float score) const {{\n{}{}    return v{};\n  }}\n",
        indices("Place"), body, scores_.formula.results[0]);
    const std::string run = source_.parameter("i64", run_);
    functions += formatted("  int run() const {{ return {}; }}\n",
                           run_.is_constant() ? to_string(run_) : run);
    return {formatted("{}{}struct Scores {{\n  static constexpr bool modifies = {}, hides = {};\n"
                      "{}{}}};\n",
                      source_.headers(), embedded::scores_cuh, scores_.modifies(),
                      !scores_.seen.always(), source_.members(), functions),
            source_.record()};
  }

 private:
  // A Box's last query and key are the axes after the four.
  SymbolRange range_along(std::size_t axis) const {
    return {place_[axis], place_[axis], axis_symbol(axis + 2, place_[axis].max() + 1)};
  }

  std::string indices(std::string_view of) const {
    return formatted(
        "    const Index i0 = at.batch, i1 = at.head, i2 = at.query, i3 = at.key{};\n{}",
        of == "Box" ? ", i4 = at.last_query, i5 = at.last_key" : "", source_.sizes());
  }

  std::string test(std::string_view name, std::string_view of, const Dim& holds) {
    const std::string value = source_.number(holds);
    return formatted("  bool {}(const {}& at) const {{\n{}    return {} != 0;\n  }}\n", name, of,
                     indices(of), value);
  }

  std::string statements() {
    std::string text;
    std::vector<bool> follows_score;
    for (const Instruction& written : scores_.formula.instructions) {
      const std::size_t i = follows_score.size();
      const Instruction step = at_index(written, place_);
      follows_score.push_back(step.opcode == Opcode::input ||
                              std::ranges::any_of(step.operands, [&](int operand) -> bool {
                                return follows_score[operand];
                              }));
      if (step.opcode == Opcode::input) {
        text += definition_text(step, i, "score");
      } else if (const std::optional<std::string> position = float_position(step)) {
        text += definition_text(step, i, *position);
      } else if (step.opcode == Opcode::index) {
        text += definition_text(step, i, source_.number(step.index[0]));
      } else if (step.opcode == Opcode::load) {
        text += definition_text(step, i, loaded(step, i));
      } else if (step.opcode == Opcode::hyperbolic_tangent && follows_score[i] &&
                 step.dtype != f64 && t_.input("q").dtype() != f32) {
        text += definition_text(step, i, formatted("score_tanh(v{})", step.operands[0]));
      } else {
        text += source_.statement(i, "true");
      }
    }
    return text;
  }

  // A position that is used as a float is worked out as one, which saves converting it for each
  // score.
  std::optional<std::string> float_position(Instruction step) {
    if (compute_type(step.dtype) != f32) return std::nullopt;
    if (step.opcode == Opcode::cast)
      step = at_index(scores_.formula.instructions[step.operands[0]], place_);
    return step.opcode == Opcode::index &&
                   (step.dtype == f32 || step.dtype == i32 || step.dtype == i64)
               ? in_floats(step.index[0])
               : std::nullopt;
  }

  // Nothing if a part of it might be rounded.
  std::optional<std::string> in_floats(const Dim& dim) {
    constexpr std::int64_t most_exact = 1 << 22;
    if (dim.min() < -most_exact || dim.max() > most_exact) return std::nullopt;
    if (const std::optional<Dim> step = stride_along(dim, key_axis);
        step && step->is_constant() && std::abs(step->value()) <= 1) {
      return formatted("(float({0} + {1} * key.first) + float({1} * key.ahead))",
                       source_.number(dim - *step * place_[key_axis]), *step);
    }
    const DimNode& node = *DimNode::of(dim);
    if (node.kind != DimNode::Kind::min && node.kind != DimNode::Kind::max) return std::nullopt;
    const auto first = in_floats(node.operands[0]);
    const auto second = in_floats(node.operands[1]);
    if (!first || !second) return std::nullopt;
    if (node.kind == DimNode::Kind::min) return formatted("fminf({}, {})", *first, *second);
    return identical(node.operands[0], -node.operands[1])
               ? formatted("fabsf({})", *first)
               : formatted("fmaxf({}, {})", *first, *second);
  }

  std::string loaded(const Instruction& load, std::size_t number) {
    const Operand& from = state_of(t_).result.operands.at(load.integer);
    const Dim offset = offset_at(load.index, from.strides);
    auto [entry, is_new] = pointers_.try_emplace(load.integer, formatted("p{}", load.integer));
    if (is_new) source_.pointer(static_cast<int>(load.integer), entry->second);
    const std::string address = formatted("{} + {}", entry->second, source_.number(offset));
    const std::optional<Dim> step = stride_along(offset, key_axis);
    const Dim row = offset - place_[key_axis];
    if (load.operands.empty() && load.when.always() && step && identical(*step, 1) &&
        !has_aligned_rows(from, row, 2).never()) {
      run_ = min(run_, select(has_aligned_rows(from, row, 8), 8,
                              select(has_aligned_rows(from, row, 2), 2, 1)));
      span_members_ += formatted("Vector<{}, 8> v{}; ", type_text(from.dtype), number);
      span_loads_ += formatted("load_span<Run>({}, keys), ", address);
      return formatted("Run > 1 ? span.v{}[key.in_span()] : *({})", number, address);
    }

    std::string gathered;
    std::string is_read = source_.number(load.when.indicator());
    for (std::size_t k = 0; k < load.operands.size(); ++k) {
      gathered += formatted("const Index g{} = v{}; ", k, load.operands[k]);
      is_read += formatted(" && g{} >= 0", k);
    }
    return formatted("[&] {{ {}return {} ? *({}) : {}(); }}()", gathered, is_read, address,
                     type_text(from.dtype));
  }

  static Condition has_aligned_rows(const Operand& tensor, const Dim& row_offset, int run) {
    const Expansion row(row_offset);
    const std::int64_t size = size_of(tensor.dtype);
    Condition holds = (tensor.address + row.fixed * size) % (run * size) == 0;
    for (const Dim& factor : row.factors) holds = holds && factor % run == 0;
    return holds;
  }

  Tactic& t_;
  const ScoreFormula& scores_;
  KernelSource source_;
  Shape place_;
  std::map<std::int64_t, std::string> pointers_;
  Dim run_ = 8;  ///< How many neighbouring keys' numbers one load may take.
  std::string span_members_;
  std::string span_loads_;
};

}  // namespace

ScoreSource source_of(Tactic& t, const ScoreFormula& scores, const Shape& extents) {
  return ScoreWriter(t, scores, extents).write();
}

}  // namespace opweld
