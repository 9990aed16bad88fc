// Recurrent layers are loops. What each iteration needs of the inputs is computed for all
// iterations before.
#include "onnx/import/operators/operators.hpp"

namespace opweld::importing {
namespace {

using Activations = std::vector<std::function<Expr(const Expr&)>>;

// One direction of an RNN, a GRU or an LSTM.
struct Cell {
  const Op& op;
  Expr recurrence;  ///< [gates * hidden, hidden]
  Expr recurrent_bias;
  Expr peepholes;
  Activations activations;

  Dim hidden() const { return recurrence.dim(1); }
  Expr gate(const Expr& all, int index, int count = 1) const {
    return all.slice(-1, hidden() * index, hidden() * (index + count));
  }
  Expr recur(const Expr& state, int index, int count) const {
    return matmul(
        op, state,
        recurrence.slice(0, hidden() * index, hidden() * (index + count)).move_axis(0, 1));
  }
  Expr activated(std::size_t which, const Expr& sum) const {
    return activations[which](op.has("clip") ? sum.clamp(-op.real("clip", 0), op.real("clip", 0))
                                             : sum);
  }
};

// Each takes the projected input and the states, and gives the next states.
Exprs rnn_step(const Cell& cell, const Expr& input, const Exprs& states) {
  return {cell.activated(0, cell.recur(states[0], 0, 1) + input)};
}

Exprs gru_step(const Cell& cell, const Expr& input, const Exprs& states) {
  const Expr& state = states[0];
  const bool resets_after = cell.op.flag("linear_before_reset");
  const Expr sums = cell.recur(state, 0, resets_after ? 3 : 2);
  const auto own = [&](int gate) {
    return cell.gate(sums, gate) + cell.gate(cell.recurrent_bias, gate);
  };
  const Expr update = cell.activated(0, cell.gate(input, 0) + own(0));
  const Expr reset = cell.activated(0, cell.gate(input, 1) + own(1));
  const Expr memory = resets_after
                          ? reset * own(2)
                          : cell.recur(reset * state, 2, 1) + cell.gate(cell.recurrent_bias, 2);
  return {(1.0 - update) * cell.activated(1, cell.gate(input, 2) + memory) + update * state};
}

Exprs lstm_step(const Cell& cell, const Expr& input, const Exprs& states) {
  const Expr sums = cell.recur(states[0], 0, 4) + input;
  const auto gated = [&](int gate, const Expr& memory) {
    return cell.activated(0, cell.peepholes
                                 ? cell.gate(sums, gate) + cell.gate(cell.peepholes, gate) * memory
                                 : cell.gate(sums, gate));
  };
  const Expr admits = gated(0, states[1]);
  const Expr keeps = cell.op.flag("input_forget") ? 1.0 - admits : gated(2, states[1]);
  const Expr memory = keeps * states[1] + admits * cell.activated(1, cell.gate(sums, 3));
  return {gated(1, memory) * cell.activations[2](memory), memory};
}

struct CellKind {
  Exprs (*step)(const Cell&, const Expr&, const Exprs&);
  std::size_t states;
  std::vector<OnnxFile::Text> activations;
};

// For every direction. Only the functions that take an alpha or a beta use up one of those lists.
Activations activations_of(const Op& op, const CellKind& kind, std::size_t directions) {
  std::vector<OnnxFile::Text> names =
      op.has("activations") ? op.attribute("activations").texts : std::vector<OnnxFile::Text>();
  const std::size_t wanted = kind.activations.size() * directions;
  while (!op.has("activations") && names.size() < wanted)
    names.insert(names.end(), kind.activations.begin(), kind.activations.end());
  if (names.size() < wanted) fail("it needs {} activations, not {}", wanted, names.size());
  std::map<std::string_view, std::size_t> used;
  const auto take = [&](const char* list, std::string_view takers,
                        OnnxFile::Text name) -> std::optional<double> {
    if (!op.has(list) || find_word(takers, name) == std::string_view::npos ||
        used[list] >= op.attribute(list).reals.size())
      return std::nullopt;
    return op.attribute(list).reals[used[list]++];
  };
  Activations functions;
  for (const OnnxFile::Text name : names) {
    const std::optional<double> alpha = take(
        "activation_alpha", "Affine LeakyRelu ThresholdedRelu ScaledTanh HardSigmoid Elu", name);
    functions.push_back(activation(std::string(name), alpha,
                                   take("activation_beta", "Affine ScaledTanh HardSigmoid", name)));
  }
  return functions;
}

// The last states, and then every output. A sequence that has ended keeps its states, and gives
// zeros.
Exprs run_direction(const Cell& cell, const CellKind& kind, const Expr& projected,
                    const Exprs& initials, bool is_reversed) {
  const Op& op = cell.op;
  const Dim steps = projected.dim(0);
  const Expr lengths = op.optional(4) ? op[4].cast(i64).unsqueeze(1) : Expr();
  const Expr inputs = is_reversed ? projected.flip(0) : projected;
  Exprs results = op.writer.loop(steps, true, initials, [&](const Dim& index, const Exprs& states) {
    Exprs nexts = kind.step(cell, inputs.at(0, index), states);
    if (!lengths) return BodyResults{nexts, {nexts[0]}};
    const Expr is_running = lengths > (is_reversed ? steps - 1 - index : index);
    const Expr output = is_running.choose(nexts[0], 0);
    for (std::size_t i = 0; i < states.size(); ++i)
      nexts[i] = is_running.choose(nexts[i], states[i]);
    return BodyResults{nexts, {output}};
  });
  if (is_reversed) results.back() = results.back().flip(0);
  return results;
}

Results recurrent_layer(const Op& op, const CellKind& kind) {
  const bool has_batch_first = op.flag("layout");
  const auto time_first = [&](const Expr& value) {
    return has_batch_first ? value.move_axis(0, 1) : value;
  };
  const Expr x = time_first(op[0]);
  const std::string_view way = op.choice("direction", {"forward", "reverse", "bidirectional"});
  const std::size_t directions = way == "bidirectional" ? 2 : 1;
  const Activations activations = activations_of(op, kind, directions);

  std::vector<Exprs> results(kind.states + 1);
  for (std::size_t direction = 0; direction < directions; ++direction) {
    const auto own = [&](std::size_t input) {
      return op.optional(input) ? op[input].at(0, direction) : Expr();
    };
    const Dim width = own(2).dim(0);
    const Expr biases = own(3) ? own(3) : op.writer.zeros({2 * width}, x.dtype());
    const auto first = activations.begin() + direction * kind.activations.size();
    const Cell cell{op,
                    own(2),
                    biases.slice(0, width, 2 * width),
                    own(7),
                    {first, first + kind.activations.size()}};
    // A GRU may apply its reset to the recurrent bias, so that stays apart.
    const Expr bias = kind.step == gru_step ? biases.slice(0, 0, width)
                                            : biases.slice(0, 0, width) + cell.recurrent_bias;
    Exprs initials;
    for (std::size_t input = 5; input < 5 + kind.states; ++input)
      initials.push_back(op.optional(input)
                             ? op.fitted(time_first(op[input]).at(0, direction), 0, x.dim(1))
                             : op.writer.zeros({x.dim(1), cell.hidden()}, x.dtype()));
    const Exprs lasts = run_direction(cell, kind, matmul(op, x, own(1).move_axis(0, 1)) + bias,
                                      initials, way == "reverse" || direction == 1);
    for (std::size_t i = 0; i < lasts.size(); ++i) results[i].push_back(lasts[i]);
  }
  const Expr outputs = stack(results.back(), 1);
  Results all = has_batch_first ? outputs.move_axis(2, 0) : outputs;
  for (std::size_t i = 0; i < kind.states; ++i) all.emplace_back(time_first(stack(results[i], 0)));
  return all;
}

// The state is [batch, heads, key size, value size].
Results linear_attention(const Op& op) {
  const std::string_view rule =
      op.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const std::int64_t key_heads = op.count("kv_num_heads");
  const std::int64_t heads =
      op.integer("v_num_heads", 0) != 0 ? op.count("v_num_heads") : key_heads;
  const std::int64_t query_heads = op.count("q_num_heads");
  const auto by_heads = [&](std::size_t input, std::int64_t count) {
    return split_heads(op, op[input].widened(), count);
  };
  const Expr q = by_heads(0, query_heads).repeat(1, heads / key_heads);
  const Expr k = by_heads(1, key_heads).repeat(1, heads / key_heads);
  const Expr v = by_heads(2, heads);
  const Expr decays = rule.starts_with("gated") ? by_heads(4, heads).call("exp") : Expr();
  const Expr rates =
      rule.ends_with("delta") ? op[5].widened().move_axis(2, 1).unsqueeze(3) : Expr();
  const Expr initial = op.optional(3)
                           ? op[3].widened()
                           : op.writer.zeros({k.dim(0), heads, k.dim(3), v.dim(3)}, k.dtype());

  const Exprs results =
      op.writer.loop(q.dim(2), true, {initial}, [&](const Dim& index, const Exprs& states) {
        const Expr key = k.at(2, index).unsqueeze(3);
        Expr state = decays ? states[0] * decays.at(2, index).unsqueeze(3) : states[0];
        const Expr update =
            rates ? (v.at(2, index) - (state * key).sum({2})) * rates.at(2, index) : v.at(2, index);
        state = state + key * update.unsqueeze(2);
        const Expr output =
            (state.repeat(1, q.dim(1) / heads) * q.at(2, index).unsqueeze(3)).sum({2});
        return BodyResults{{state}, op.wants(2) ? Exprs{output, state} : Exprs{output}};
      });
  const Expr outputs = merge_heads(results[1].move_axis(0, 2));
  const double scale = op.real("scale", 0);
  const DType kept = op[op.optional(3) ? 3 : 0].dtype();
  const Expr scaled =
      scale != 0 ? outputs * scale : outputs * op.writer.number(k.dim(3), k.dtype()).call("rsqrt");
  return {scaled.cast(op[0].dtype()), results[0].cast(kept),
          op.wants(2) ? results[2].move_axis(0, 1).cast(kept) : Expr()};
}

}  // namespace

void add_recurrent(Translations& table) {
  table.add("RNN", [](const Op& op) { return recurrent_layer(op, {rnn_step, 1, {"Tanh"}}); });
  table.add("GRU", [](const Op& op) {
    return recurrent_layer(op, {gru_step, 1, {"Sigmoid", "Tanh"}});
  });
  table.add("LSTM", [](const Op& op) {
    return recurrent_layer(op, {lstm_step, 2, {"Sigmoid", "Tanh", "Tanh"}});
  });
  table.add("LinearAttention", linear_attention);
}

}  // namespace opweld::importing
