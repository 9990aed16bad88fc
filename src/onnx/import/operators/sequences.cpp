// Sequences and optionals exist only while a model is imported.
#include "onnx/import/operators/operators.hpp"

namespace opweld::importing {
namespace {

constexpr std::int64_t max_sequence_length = 1 << 14;

// `spare` is 1 where the place after the last element counts too.
std::size_t position_in(const Exprs& sequence, std::int64_t given, std::int64_t spare = 0) {
  if (given < -std::ssize(sequence) || given >= std::ssize(sequence) + spare)
    fail("a sequence of {} has no position {}", sequence.size(), given);
  return given < 0 ? given + sequence.size() : given;
}

Results sequence_insert(const Op& op) {
  Exprs sequence = op.sequence(0);
  sequence.insert(
      sequence.begin() +
          position_in(sequence, op.optional(2) ? op.constant(2) : std::ssize(sequence), 1),
      op[1]);
  return Item::of_sequence(sequence);
}

Results sequence_erase(const Op& op) {
  Exprs sequence = op.sequence(0);
  sequence.erase(sequence.begin() + position_in(sequence, op.optional(1) ? op.constant(1) : -1));
  return Item::of_sequence(sequence);
}

Results sequence_at(const Op& op) {
  const Exprs& sequence = op.sequence(0);
  if (op[1].is_constant()) return sequence[position_in(sequence, op.constant(1))];
  return stack(sequence, 0).gather(0, op[1].reshape({}));
}

Results split_to_sequence(const Op& op) {
  const std::int64_t axis = op.integer("axis", 0);
  if (op.optional(1) && op[1].rank() > 0)
    return Item::of_sequence(split_into(op[0], axis, op.extents(1)));
  const Dim whole = op[0].dim(axis);
  const Dim size = op.optional(1) ? max(op.extent(1), 1) : 1;
  const Dim count = cdiv(op.axes.filled(whole), op.axes.filled(size));
  if (!count.is_constant() || count.value() > max_sequence_length)
    fail("the length of its sequence must be a constant up to {}, but is {}", max_sequence_length,
         count);
  Shape sizes(count.value(), size);
  if (!sizes.empty()) sizes.back() = whole - size * (count - 1);
  Exprs parts = split_into(op[0], axis, sizes);
  for (Expr& part : parts) {
    if (!op.optional(1) && !op.flag("keepdims", true)) part = part.at(axis, 0);
  }
  return Item::of_sequence(parts);
}

Results sequence_map(const Op& op) {
  const std::size_t length = op.sequence(0).size();
  Results results(op.node.outputs.size(), Item::of_sequence({}));
  for (std::size_t position = 0; position < length; ++position) {
    Results arguments = op.inputs;
    for (Item& argument : arguments) {
      if (argument.sequence && argument.sequence->size() != length)
        fail("its sequences differ in length");
      if (argument.sequence) argument = Expr((*argument.sequence)[position]);
    }
    const Results own = op.run(op.graph("body"), arguments);
    if (own.size() != results.size()) fail("its body has {} outputs", own.size());
    for (std::size_t i = 0; i < own.size(); ++i)
      results[i].sequence.value().push_back(own[i].tensor);
  }
  return results;
}

bool has_element(const Op& op) {
  return !op.inputs.empty() && (op.inputs[0].tensor || op.inputs[0].sequence);
}

}  // namespace

void add_sequences(Translations& table) {
  table.add("SequenceEmpty", [](const Op&) { return Item::of_sequence({}); });
  table.add("SequenceConstruct", [](const Op& op) { return Item::of_sequence(op.tensors()); });
  table.add("SequenceLength", [](const Op& op) { return op.writer.number(op.sequence(0).size()); });
  table.add("SequenceInsert", sequence_insert);
  table.add("SequenceErase", sequence_erase);
  table.add("SequenceAt", sequence_at);
  table.add("SequenceMap", sequence_map);
  table.add("SplitToSequence", split_to_sequence);
  table.add("ConcatFromSequence", [](const Op& op) {
    return (op.flag("new_axis") ? stack : concat)(op.sequence(0), op.integer("axis"));
  });
  table.add("Optional", [](const Op& op) { return op.inputs.empty() ? Item() : op.inputs[0]; });
  table.add("OptionalHasElement",
            [](const Op& op) { return op.writer.number(has_element(op) ? 1 : 0, boolean); });
  table.add("OptionalGetElement", [](const Op& op) {
    if (!has_element(op)) fail("its optional is empty");
    return op.inputs[0];
  });
}

}  // namespace opweld::importing
