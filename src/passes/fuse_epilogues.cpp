// A pointwise formula becomes the epilogue of the GEMM or convolution whose result it reads, unless
// - something else reads that result too, or the formula broadcasts it;
// - the formula has several results;
// - no fast kernel on the device takes it, as a vendor's library takes only a few.
#include "codegen/formula_builder.hpp"
#include "codegen/indices.hpp"
#include "core/text.hpp"
#include "passes/formula_node.hpp"
#include "passes/passes.hpp"
#include "passes/tactics.hpp"

namespace opweld {
namespace {

using Node = GraphData::Node;

bool takes_an_epilogue(const Node* node) {
  return node != nullptr && node->definition->schema().has(Trait::absorbs_epilogue) &&
         node->outputs.size() == 1;
}

// A formula that might become an epilogue.
class Candidate {
 public:
  Candidate(Editor& editor, Node& node, FormulaNode form, Formula pointwise)
      : editor_(editor), node_(node), form_(std::move(form)), pointwise_(std::move(pointwise)) {}

  Outcome absorb_pair() {
    Outcome outcome;
    for (const int first : form_.inputs) {
      for (const int second : form_.inputs) {
        if (first == second || editor_.sole_reader(first) != &node_ ||
            editor_.sole_reader(second) != &node_)
          continue;
        if (const Node* gemm = source_of_halves(first, second))
          return absorb(*gemm, {first, second});
        if (!are_sibling_gemms(first, second)) continue;
        outcome = pack(*editor_.source(first), *editor_.source(second));
        if (outcome.has_fired) return outcome;
      }
    }
    return outcome;
  }

  Outcome absorb_one() {
    Outcome outcome;
    for (const int input : form_.inputs) {
      const Node* source = editor_.source(input);
      const bool is_reshaped = source != nullptr && source->is("reshape");
      const Node* gemm = is_reshaped ? editor_.source(source->input("x")) : source;
      if (!takes_an_epilogue(gemm)) continue;
      if (editor_.sole_reader(input) != &node_ ||
          (is_reshaped && editor_.sole_reader(gemm->outputs[0]) != source)) {
        outcome = declined(formatted("{} is read elsewhere too", gemm->name));
      } else {
        outcome = is_reshaped ? move_before(*source) : absorb(*gemm, {input});
      }
      if (outcome.has_fired) break;
    }
    return outcome;
  }

 private:
  const Shape& shape() const { return editor_.operand(node_.outputs[0]).shape; }

  bool are_sibling_gemms(int first, int second) const {
    const Node* a = editor_.source(first);
    const Node* b = editor_.source(second);
    return a != nullptr && b != nullptr && editor_.precedes(a, b) &&
           a->is("linear|quantized_linear") && a->definition == b->definition &&
           a->input("x") == b->input("x") &&
           identical(editor_.operand(first).shape, editor_.operand(second).shape);
  }

  Outcome pack(Node& a, Node& b) {
    if (!is_bare_gemm(a) || !is_bare_gemm(b))
      return declined("one of its GEMMs has an epilogue already");
    if (packing_key(editor_, a).empty() || packing_key(editor_, b).empty())
      return declined(
          "its GEMMs need constant weights, no residual, and a width that fills 16 bytes");
    if (packing_key(editor_, a) != packing_key(editor_, b))
      return declined("its GEMMs differ in their attributes or scales");
    pack_linears(editor_, {&a, &b});
    return fired();
  }

  // The GEMM whose first and last columns two views show, if nothing else reads it.
  const Node* source_of_halves(int first, int second) const {
    const Node* gemm = nullptr;
    Shape index = axis_symbols(shape());
    for (const int half : {first, second}) {
      const Node* view = editor_.source(half);
      if (view == nullptr || !view->definition->schema().is_view() || shape().empty())
        return nullptr;
      const std::optional<FormulaNode> shown = FormulaNode::of(editor_, *view);
      if (!shown || !shown->fused.constraints.empty() ||
          !identical(shown->loops().extents, shape()) ||
          !identical(shown->formula().instructions[0].index, index))
        return nullptr;
      const Node* source = editor_.source(view->inputs[0]);
      if (!takes_an_epilogue(source) || (half == second && source != gemm)) return nullptr;
      gemm = source;
      index.back() = index.back() + shape().back();
    }
    Shape whole = shape();
    whole.back() = 2 * whole.back();
    const bool is_all = identical(editor_.operand(gemm->outputs[0]).shape, whole) &&
                        editor_.of(gemm->outputs[0]).size() == 2;
    return is_all ? gemm : nullptr;
  }

  // `own` has the values that stand for the GEMM's result, or for its two halves.
  Outcome absorb(const Node& gemm, const std::vector<int>& own) {
    const Operand& result = editor_.operand(own[0]);
    if (!identical(result.shape, shape()))
      return declined("it broadcasts the result of " + gemm.name);
    if (!form_.fused.constraints.empty()) return declined("it has a rule on shapes to check");
    if (gemm.epilogue || size_of(result.dtype) == 1)
      return declined(gemm.name + " has an epilogue already");
    const bool is_cast = std::ranges::all_of(pointwise_.instructions, [](const Instruction& step) {
      return step.opcode == Opcode::input || step.opcode == Opcode::cast;
    });
    if (is_cast && gemm.definition->schema().has(Trait::channels_last))
      return declined("a cast can change the layout as it goes");

    Node fused = gemm;
    EpilogueData epilogue{pointwise_, form_.fused.types[0], own.size() == 2};
    for (Instruction& step : epilogue.formula.instructions) {
      if (step.opcode != Opcode::input) continue;
      const int value = form_.inputs[step.integer];
      step.integer = std::ranges::find(own, value) - own.begin();
      if (step.integer < std::ssize(own)) continue;
      step.integer = EpilogueData::first_operand + epilogue.operands++;
      fused.inputs.push_back(value);
    }
    fused.epilogue = std::move(epilogue);
    fused.origin = operators_in(node_);
    return replace_if_as_fast(editor_, node_, std::move(fused), gemm);
  }

  // Has the formula read what a reshape reads, and reshapes its result instead.
  Outcome move_before(const Node& reshape) {
    const int source = reshape.input("x");
    const Shape before = editor_.operand(source).shape;
    const bool keeps_columns =
        !before.empty() && !shape().empty() && identical(before.back(), shape().back());
    if (!identical(editor_.operand(reshape.outputs[0]).shape, shape()) ||
        !form_.fused.constraints.empty())
      return {};
    std::vector<Shape> shapes;
    for (const int input : form_.inputs) {
      const Shape& own = editor_.operand(input).shape;
      const bool is_row = keeps_columns && !own.empty() && identical(volume(own), own.back());
      if (!identical(own, shape()) && !is_row && !identical(volume(own), 1))
        return declined("a reshape comes between, across which an operand varies");
      shapes.push_back(identical(own, shape()) ? before : is_row ? Shape{own.back()} : Shape{});
    }
    GraphData& graph = editor_.graph();
    FormulaNode moved{{with_loops(pointwise_, shapes), form_.fused.types}};
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      const int input = form_.inputs[i];
      const bool fits = identical(editor_.operand(input).shape, shapes[i]);
      moved.inputs.push_back(
          input == reshape.outputs[0] ? source
          : fits                      ? input
                 : editor_.add(node_, "reshape", {input, graph.add_shape(shapes[i])}));
    }
    const int result = editor_.insert(node_, moved.to_node(node_)).outputs[0];
    graph.values[result].narrowed_in = graph.values[node_.outputs[0]].narrowed_in;
    editor_.replace(
        node_, graph.make_node(node_.layer, "reshape", {result, graph.add_shape(shape())}, {}));
    return fired();
  }

  Editor& editor_;
  Node& node_;
  FormulaNode form_;
  Formula pointwise_;
};

Rule epilogue_rule(std::string name, Outcome (Candidate::*absorb)()) {
  const auto is_one_formula = [](const Node& node) {
    return node.definition->schema().is_elementwise_formula() && node.outputs.size() == 1;
  };
  return {std::move(name), pattern::node(is_one_formula), [absorb](const Match& match) -> Outcome {
            std::optional<FormulaNode> form = FormulaNode::of(match.editor, match.root);
            std::optional<Formula> pointwise =
                form ? form->as_pointwise(match.editor.graph()) : std::nullopt;
            if (!pointwise) return {};
            return (Candidate(match.editor, match.root, std::move(*form), std::move(*pointwise)).*
                    absorb)();
          }};
}

// A graph may give a GEMM an activation that only its plain kernel computes.
Outcome split_activation(const Match& match) {
  Node bare = match.root;
  const std::string activation = std::exchange(bare.attributes.at("activation"), "none").data;
  if (activation == "none" || bare.epilogue || has_tuned_tactic(match.editor, match.root) ||
      !has_tuned_tactic(match.editor, bare))
    return {};
  bare.outputs.clear();
  const int sums = match.editor.insert(match.root, bare).outputs[0];
  match.editor.replace(match.root,
                       match.editor.graph().make_node(bare.layer, activation, {sums}, {}));
  return fired();
}

}  // namespace

bool is_bare_gemm(const Node& node) {
  const auto to = node.attributes.find("to");
  const bool rounds = to != node.attributes.end() && size_of(parse_dtype(to->second.data)) == 1;
  const auto activation = node.attributes.find("activation");
  return !node.epilogue && !rounds && activation != node.attributes.end() &&
         activation->second == Attribute("none");
}

Rules activation_rules() {
  return {{"activation out of GEMM", pattern::op("linear|conv2d"), split_activation}};
}

Rules epilogue_rules() {
  return {epilogue_rule("gated unit", &Candidate::absorb_pair),
          epilogue_rule("formula into epilogue", &Candidate::absorb_one)};
}

}  // namespace opweld
