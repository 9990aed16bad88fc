// A Writer that can branch, loop, and read numbers from the data.
#pragma once

#include "builtins/control_flow.hpp"
#include "graph/writer.hpp"

namespace opweld::importing {

using Exprs = std::vector<Expr>;

/// What one iteration of a loop gives.
struct BodyResults {
  Exprs states;
  Exprs items;
  Condition goes_on = true;
};

class BlockWriter final : public Writer {
 public:
  using Writer::Writer;

  bool is_in_block() const { return blocks_.size() > 1; }

  /// The integers in a tensor of constant shape. Those that are not known are read when the engine
  /// runs, and must then lie in `min..max`.
  Shape read(const Expr& value, std::int64_t min = -largest_number,
             std::int64_t max = largest_number);
  /// The same for a tensor of one element.
  Dim read_one(const Expr& value, std::int64_t min = -largest_number,
               std::int64_t max = largest_number);
  Condition read_truth(const Expr& value) { return read_one(value.cast(boolean), 0, 1) != 0; }

  /// `value`, but a run at whose shapes the condition fails ends in this error.
  Expr assume(const Expr& value, const Condition& condition, const std::string& message) {
    return call("assume", {value, shape({condition.indicator()})}, {{"message", message}});
  }

  /// The positions of the elements that are not 0, in a tensor's row-major order.
  Expr nonzero(const Expr& value);

  /// Nothing, with no node added, if the two give tensors of different ranks.
  std::optional<Exprs> branch(const Condition& condition, const std::function<Exprs()>& if_true,
                              const std::function<Exprs()>& if_false);

  using Body = std::function<BodyResults(const Dim& index, const Exprs& states)>;

  /// Runs `body` up to `limit` times. Returns the last states, and then the stack of each item.
  /// `body` is called again if it turns out to change a state's extents.
  Exprs loop(const Dim& limit, const Condition& starts, const Exprs& initials, const Body& body);

 private:
  struct Block {
    int first_value = 0;
    std::map<int, int> entered;
    std::map<int, Shape> read;
  };

  int reachable(int value) override;
  void open_block();
  std::string new_name(const char* kind);
  Expr as_in_first_iteration(const Expr& item, const LoopSymbols& loop, const Exprs& initials);
  Exprs end_loop(const LoopSymbols& loop, const Dim& length, const Exprs& start,
                 const BodyResults& iteration);

  std::vector<Block> blocks_{1};
  int names_ = 0;
};

}  // namespace opweld::importing
