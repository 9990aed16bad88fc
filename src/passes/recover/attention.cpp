// An attention that is written out becomes the operator. The match goes outwards from the softmax:
// whatever scales the scores becomes the scale, and whatever is added to them or hides them becomes
// the bias. masks.cpp then finds what that bias means.
//
// A later pass tries again on a GPU, where any pointwise steps can become the kernel's own formula.
#include <numeric>

#include "builtins/attention/attention_problem.hpp"
#include "codegen/formula_builder.hpp"
#include "codegen/indices.hpp"
#include "core/layout.hpp"
#include "graph/writer.hpp"
#include "passes/passes.hpp"
#include "passes/recover/reading.hpp"
#include "passes/scores/scores.hpp"

namespace opweld {
namespace {

using Node = GraphData::Node;

// One node between the GEMM of queries and keys and the softmax.
struct ScoreStep {
  const Node* node;
  int operand;  ///< The position of the scores among its inputs.
};

// What the steps become.
enum class StepsAs { bias, formula };

class AttentionMatch {
 public:
  AttentionMatch(const Match& match, StepsAs steps_as)
      : editor_(match.editor), root_(match.root), steps_as_(steps_as), writer_(editor_, root_) {}

  Outcome rewrite() {
    const Node* softmax = find_softmax(root_.input("a"));
    if (softmax == nullptr || !try_trace_scores(softmax->input("x"))) return {};
    if (const std::string obstacle = find_obstacle(*softmax); !obstacle.empty())
      return declined(obstacle);
    std::optional<Scores> formula;
    if (steps_as_ == StepsAs::formula) {
      formula = formula_of_steps(*softmax);
      if (!formula) return declined("no attention kernel takes the formula on its scores");
    }
    const Expr queries = writer_[without_scale(scores_->input("a"))];
    const Expr keys = writer_[without_scale(scores_->input("b"))];
    const Expr values = writer_[root_.input("b")];
    const Expr q = by_heads(with_rows(queries, writer_[root_.outputs[0]].dim(-2)));
    Expr k = by_heads(with_rows(transposed(keys), values.dim(-2)));
    Expr v = by_heads(values);
    if (const Expr shared = unrepeated(k);
        shared && unrepeated(v) && identical(shared.shape(), unrepeated(v).shape())) {
      k = shared;
      v = unrepeated(v);
    }
    if (formula) {
      const Expr y = writer_.call("attention", {q, k, v}, {{"scale", scale_}});
      formula->install(editor_, *editor_.source(y.id()));
      return writer_.replace_with(y);
    }
    for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) take(*step);
    const Expr bias =
        bias_ ? bias_.cast(q.dtype()).fitted_to({heads_[0], heads_[1], q.dim(2), k.dim(2)}) : bias_;
    return writer_.replace_with(
        writer_.call("attention", {q, k, v, {}, bias}, {{"scale", scale_}}));
  }

 private:
  Shape shape_of(int value) const { return editor_.operand(value).shape; }

  bool keeps_matrices(const Node& node) const {
    const Shape& from = shape_of(node.inputs[0]);
    const Shape& to = shape_of(node.outputs[0]);
    return from.size() >= 2 && to.size() >= 2 &&
           identical(Shape(from.end() - 2, from.end()), Shape(to.end() - 2, to.end()));
  }

  const Node* find_softmax(int value) {
    const Node* node = editor_.source(value);
    if (node == nullptr) return nullptr;
    between_.push_back(node);
    if (node->is("softmax")) {
      const int axis = node->attributes.at("axis").as<int>();
      return axis == -1 || axis + 1 == std::ssize(shape_of(value)) ? node : nullptr;
    }
    if (node->is("copy") || (node->is("cast") && is_float(editor_.operand(value).dtype)) ||
        (node->is("reshape") && keeps_matrices(*node)))
      return find_softmax(node->inputs[0]);
    // PyTorch zeroes the rows that see no key, as the operator does.
    const Node* test =
        node->is("where") ? made_by(editor_, node->input("condition"), "is_nan") : nullptr;
    if (test == nullptr || test->input("x") != node->input("b") ||
        lone_number(editor_.value(node->input("a"))) != 0)
      return nullptr;
    between_.push_back(test);
    return find_softmax(node->input("b"));
  }

  // Adding a number this low to a score gives the number itself, after rounding. So replacing a
  // score by it is the same as adding it.
  bool is_hiding(int value) const {
    const std::optional<double> number = lone_number(editor_.value(value));
    return number && *number <= (editor_.operand(value).dtype == f16 ? -65504 : -1e9);
  }

  // The positions among a node's inputs where the scores may be.
  std::vector<int> score_operands(const Node& node) const {
    const auto beside = [&](const auto& is_other, int first, int second) {
      return is_other(node.inputs[second])  ? std::vector{first}
             : is_other(node.inputs[first]) ? std::vector{second}
                                            : std::vector<int>();
    };
    if (steps_as_ == StepsAs::formula && is_fusible(node.definition->schema())) {
      std::vector<int> all(node.inputs.size());
      std::iota(all.begin(), all.end(), 0);
      return all;
    }
    if (node.is("add")) return {0, 1};
    if (node.is("subtract|copy|broadcast") ||
        (node.is("cast") && is_float(editor_.operand(node.outputs[0]).dtype)) ||
        (node.is("reshape") && keeps_matrices(node)))
      return {0};
    if (node.is("where|maximum"))
      return beside([&](int value) { return is_hiding(value); }, node.is("where") ? 1 : 0,
                    node.is("where") ? 2 : 1);
    const std::optional<WithNumber> scaled = scaled_from(editor_, node.outputs[0]);
    if (!scaled || !(scaled->number > 0) || std::isinf(scaled->number)) return {};
    return {scaled->value == node.inputs[0] ? 0 : 1};
  }

  bool try_trace_scores(int value) {
    constexpr std::size_t max_steps = 12;
    const Node* node = editor_.source(value);
    if (node == nullptr || steps_.size() > max_steps) return false;
    if (node->is("matmul") && !node->epilogue) {
      scores_ = node;
      return true;
    }
    for (const int operand : score_operands(*node)) {
      steps_.push_back({node, operand});
      if (try_trace_scores(node->inputs[operand])) return true;
      steps_.pop_back();
    }
    return false;
  }

  // It also finds the batch and the heads.
  std::string find_obstacle(const Node& softmax) {
    between_.push_back(scores_);
    for (const ScoreStep& step : steps_) between_.push_back(step.node);
    for (const Node* node : between_) {
      for (const Use& use : editor_.of(node->outputs[0])) {
        if (use.node != &root_ && std::ranges::count(between_, use.node) == 0)
          return formatted("{} is read elsewhere too", node->name);
      }
    }
    const Operand& q = editor_.operand(scores_->input("a"));
    const Operand& v = editor_.operand(root_.input("b"));
    if (q.dtype != v.dtype || !identical(q.shape.back(), v.shape.back()))
      return "its queries and values differ in type or size";
    const Shape& result = shape_of(root_.outputs[0]);
    const Shape& products = shape_of(scores_->outputs[0]);
    const Shape& shares = shape_of(softmax.outputs[0]);

    if (!identical(volume(shares), volume(shape_of(root_.input("a")))) ||
        !identical(batch_size(shares), batch_size(result)))
      return "its scores are broadcast over the values' batch";
    // A GEMM may have the batch and the heads as one axis, where a mask has them apart.
    heads_ = result.size() == 4 ? Shape{result[0], result[1]} : Shape{batch_size(result), 1};
    for (const Node* node : between_) {
      const Shape& shape = shape_of(node->outputs[0]);
      if (result.size() != 4 && shape.size() == 4 &&
          identical(batch_size(shape), batch_size(result)))
        heads_ = {shape[0], shape[1]};
    }
    const bool is_repeated = !identical(batch_size(products), batch_size(result));
    return is_repeated && (products.size() != 4 || result.size() != 4)
               ? "its scores are broadcast over a batch"
               : "";
  }

  static Dim batch_size(const Shape& shape) {
    return volume(Shape(shape.begin(), shape.end() - 2));
  }

  // Nothing unless each score comes from its own product alone.
  std::optional<Scores> formula_of_steps(const Node& softmax) const {
    const GraphData& graph = editor_.graph();
    const Operand& q = editor_.operand(scores_->input("a"));
    const Shape shape = shape_of(softmax.input("x"));
    if (!suits_tensor_cores(q.shape.back(), editor_.target().architecture) || !is_float(q.dtype) ||
        q.dtype == f64 || !identical(volume(shape), volume(shape_of(scores_->outputs[0]))))
      return std::nullopt;
    const Shape extents{heads_[0], heads_[1], shape.end()[-2], shape.back()};
    const Shape at = axis_symbols(extents);
    const Instruction read{.opcode = Opcode::load,
                           .dtype = editor_.operand(softmax.input("x")).dtype,
                           .index = reshaped_index(at, extents, shape)};
    Scores scores{{{{{read}, {0}, Loops{extents, {}, {{extents, at}}}}}, {softmax.input("x")}}};
    for (const ScoreStep& step : steps_) {
      const std::optional<FormulaNode> made = FormulaNode::of(editor_, *step.node);
      if (!made || !made->can_be_substituted() || made->outputs.size() > 1) return std::nullopt;
      scores.form = substituted(graph, *made, scores.form);
    }
    const int products = scores_->outputs[0];
    for (const Instruction* load : scores.form.loads_of(products)) {
      if (!identical(offset_at(load->index, dense_strides(shape_of(products))),
                     offset_at(at, dense_strides(extents))))
        return std::nullopt;
    }
    const auto is_a_step = [&](int value) {
      return value != products && std::ranges::count(between_, editor_.source(value)) > 0;
    };
    if (std::ranges::any_of(scores.form.inputs, is_a_step) || !excess_of(scores.form).empty())
      return std::nullopt;
    FormulaBuilder builder;
    scores.set_formula(builder.finish(builder.append(scores.form.formula(), [&](Instruction step) {
      const bool is_product =
          step.opcode == Opcode::load && scores.form.inputs[step.integer] == products;
      return builder.add(is_product ? Instruction{Opcode::input} : std::move(step));
    })));
    return scores;
  }

  // A factor may come before the views that split the heads.
  int without_scale(int operand) {
    int value = operand;
    while (editor_.of(value).size() == 1 && made_by(editor_, value, "reshape|transpose") != nullptr)
      value = editor_.source(value)->input("x");
    const std::optional<WithNumber> scaled = scaled_from(editor_, value);
    if (!scaled || !(scaled->number > 0) || std::isinf(scaled->number) ||
        editor_.of(value).size() > 1 ||
        editor_.operand(scaled->value).dtype != editor_.operand(value).dtype)
      return operand;
    scale_ *= scaled->number;
    editor_.replace_value(value, scaled->value);
    return without_scale(value == operand ? scaled->value : operand);
  }

  Expr transposed(const Expr& keys) {
    // PyTorch's exporter transposes them with the batch and the heads as one axis.
    if (const Node* merged = made_by(editor_, keys.id(), "reshape");
        merged != nullptr && keeps_matrices(*merged) &&
        made_by(editor_, merged->input("x"), "transpose") != nullptr) {
      Shape shape = keys.shape();
      std::swap(shape.back(), shape.end()[-2]);
      return transposed(writer_[merged->input("x")]).reshape(shape);
    }
    const Node* earlier = made_by(editor_, keys.id(), "transpose");
    if (earlier == nullptr) return keys.move_axis(-1, -2);
    auto order = earlier->attributes.at("order").as<Axes>();
    std::swap(order.back(), order.end()[-2]);
    const Expr x = writer_[earlier->input("x")];
    return std::ranges::is_sorted(order) ? x : x.transpose(order);
  }

  // Broadcasting the scores is the same as broadcasting the queries or the keys.
  static Expr with_rows(const Expr& x, const Dim& rows) {
    Shape shape = x.shape();
    shape.end()[-2] = rows;
    return x.broadcast(shape);
  }

  // An operand of one of the two GEMMs as [batch, heads, rows, columns].
  Expr by_heads(const Expr& x) {
    const Shape whole{heads_[0], heads_[1], x.dim(-2), x.dim(-1)};
    if (identical(batch_size(x.shape()), volume(heads_))) {
      const Node* merged = made_by(editor_, x.id(), "reshape");
      return merged != nullptr && identical(shape_of(merged->input("x")), whole)
                 ? writer_[merged->input("x")]
                 : x.reshape(whole);
    }
    Shape repeated = shape_of(root_.outputs[0]);
    repeated.end()[-2] = x.dim(-2);
    return x.broadcast(repeated).reshape(whole);
  }

  // If `x` repeats each of some heads several times in a row, as in grouped-query attention,
  // returns those heads; otherwise an omitted Expr.
  Expr unrepeated(const Expr& x) {
    int value = x.id();
    while (const Node* view = made_by(editor_, value, "reshape")) value = view->input("x");
    const bool is_merged = value != x.id();
    const Node* repeated = made_by(editor_, value, "broadcast");
    if (repeated == nullptr) return {};
    const Expr shared = writer_[repeated->input("x")];
    const Shape one_each{x.dim(0), shared.rank() == 5 ? shared.dim(1) : 1, 1, x.dim(2), x.dim(3)};
    const Shape heads{one_each[0], one_each[1], x.dim(2), x.dim(3)};
    if (!identical(shared.shape(), is_merged ? one_each : heads) ||
        !identical(shape_of(value).end()[-2], x.dim(2)) ||
        (is_merged && !identical(shape_of(value)[1], one_each[1])) ||
        !identical(shape_of(repeated->outputs[0])[0], x.dim(0)))
      return {};
    const Node* widened = made_by(editor_, shared.id(), "reshape");
    return widened != nullptr && identical(shape_of(widened->input("x")), heads)
               ? writer_[widened->input("x")]
               : shared.reshape(heads);
  }

  // An operand of a step, in axes that broadcast to [batch, heads, queries, keys].
  Expr in_four_axes(const ScoreStep& step, int value) {
    const Expr x = writer_[value];
    const Shape own = shape_of(step.node->outputs[0]);
    if (x.rank() <= 2 || (own.size() == 4 && (identical(Shape{own[0], own[1]}, heads_) ||
                                              !identical(batch_size(own), volume(heads_)))))
      return x;
    if (identical(batch_size(x.shape()), 1)) return x.reshape({x.dim(-2), x.dim(-1)});
    Shape whole(own.begin(), own.end() - 2);
    whole.insert(whole.end(), {x.dim(-2), x.dim(-1)});
    return x.broadcast(whole).reshape({heads_[0], heads_[1], x.dim(-2), x.dim(-1)});
  }

  void take(const ScoreStep& step) {
    const Node& node = *step.node;
    const auto other = [&](int sum_of_positions) {
      return in_four_axes(step, node.inputs[sum_of_positions - step.operand]);
    };
    if (node.is("add|subtract")) {
      const Expr addend = node.is("add") ? other(1) : -other(1);
      bias_ = bias_ ? bias_ + addend : addend;
    } else if (node.is("where")) {
      const Expr kept = bias_ ? bias_ : writer_.number(0, editor_.operand(node.outputs[0]).dtype);
      const Expr condition = in_four_axes(step, node.input("condition"));
      bias_ =
          step.operand == 1 ? condition.choose(kept, other(3)) : condition.choose(other(3), kept);
    } else if (node.is("maximum")) {
      if (bias_) bias_ = bias_.with("maximum", other(1));
    } else if (const std::optional<WithNumber> scaled = scaled_from(editor_, node.outputs[0])) {
      scale_ *= scaled->number;
      if (bias_) bias_ = bias_ * scaled->number;
    }
  }

  Editor& editor_;
  const Node& root_;
  StepsAs steps_as_;
  Writer writer_;
  std::vector<const Node*> between_;
  std::vector<ScoreStep> steps_;  ///< From the softmax back.
  const Node* scores_ = nullptr;
  Shape heads_;  ///< The batch and the heads.
  double scale_ = 1;
  Expr bias_;
};

}  // namespace

Rules attention_rules() {
  return {{"attention", pattern::op("matmul"),
           [](const Match& match) { return AttentionMatch(match, StepsAs::bias).rewrite(); }}};
}

Rules scored_attention_rules() {
  return {{"attention with a formula", pattern::op("matmul"),
           [](const Match& match) { return AttentionMatch(match, StepsAs::formula).rewrite(); }}};
}

}  // namespace opweld
