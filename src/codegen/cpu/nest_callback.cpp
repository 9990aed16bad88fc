// One loop, the run loop, is walked a Block at a time, and the others an index at a time. For each
// block, the instructions that read indices are worked out here, and an Interpreter does the rest.
#include "codegen/cpu/nest_callback.hpp"

#include <cstring>
#include <map>
#include <numeric>

#include "codegen/cpu/index_program.hpp"
#include "codegen/formula_builder.hpp"
#include "codegen/indices.hpp"
#include "codegen/scalar_node.hpp"
#include "core/integer.hpp"
#include "core/interruption.hpp"

namespace opweld {
namespace {

// A shorter run costs more to start than a strided one costs to read.
constexpr std::int64_t min_nest_run = 16;
constexpr std::int64_t nest_grain = 1 << 13;
constexpr std::int64_t few_places = 16;
constexpr std::int64_t most_shares = 16;

bool is_given_to_sections(const Instruction& step) {
  return is_reduction(step.opcode) || step.opcode == Opcode::load || step.opcode == Opcode::index ||
         step.opcode == Opcode::checked || step.opcode == Opcode::scalar;
}

// Sums of floats are kept as f64.
DType accumulator_of(const Instruction& reduction) {
  return reduction.opcode == Opcode::reduce_sum && is_float(reduction.dtype) ? f64
                                                                             : reduction.dtype;
}

// The part of a formula that gives some values from those that are worked out here.
struct Section {
  std::vector<int> given;
  Interpreter interpreter;

  static Section of(const Formula& formula, const std::vector<int>& targets) {
    FormulaBuilder builder;
    std::int64_t number = 0;
    const std::vector<int> results =
        builder.append({formula.instructions, targets}, [&](Instruction step) {
          if (is_given_to_sections(step)) step = {Opcode::input, step.dtype, {}, number};
          ++number;
          return builder.add(std::move(step));
        });
    Formula part = builder.finish(results);
    std::vector<int> given;
    for (const Instruction& step : part.instructions) {
      if (step.opcode == Opcode::input) given.push_back(static_cast<int>(step.integer));
    }
    return {given, Interpreter(std::move(part), Interpreter::Outputs::apart)};
  }
};

// Some values for a block, and what must be fetched for them, in order.
struct Stage {
  std::vector<int> targets;  ///< Reductions, or else the numbers of results.
  std::vector<int> fetched;
  Section section;
};

// The plan, which all threads share. The variables of its index programs are the loops' indices,
// then a load's operands, and then the tactic's numbers.
struct NestPlan {
  static constexpr int max_gathered = 8;

  LoopNest nest;
  std::size_t run_loop = 0;
  bool reads_run_indices = false;
  Shape numbers;                       ///< The loops' extents come first.
  std::map<int, std::size_t> scalars;  ///< By instruction, the place among the numbers.
  /// By instruction. For a load: the offset, its stride, and whether it is read.
  std::vector<std::optional<IndexProgram>> indices;
  std::vector<Loop> combiners;  ///< By instruction, for a reduction.
  std::map<int, Section> checks;
  std::vector<IndexProgram> stores;
  std::vector<Stage> passes;
  std::optional<Stage> per_element;
  std::optional<Stage> per_row;

  NestPlan(const Tactic& t, LoopNest given) : nest(std::move(given)), numbers(nest.extents()) {
    choose_run_loop(typical_values(t));
    const Formula& formula = nest.formula;
    const Shape bits = scalar_bits(formula, state_of(t).request);
    for (const Instruction& step : formula.instructions) {
      const auto i = static_cast<int>(indices.size());
      indices.emplace_back();
      combiners.push_back(is_reduction(step.opcode)
                              ? find_loop(combiner_of(step.opcode), accumulator_of(step))
                              : nullptr);
      if (step.opcode == Opcode::load) indices[i].emplace(access(step.index[0], step.when));
      if (step.opcode == Opcode::index || step.opcode == Opcode::checked)
        indices[i].emplace(program(step.index));
      if (step.opcode == Opcode::checked) checks.emplace(i, Section::of(formula, step.operands));
      if (step.opcode == Opcode::scalar) {
        numbers.push_back(bits[scalars.size()]);
        scalars[i] = numbers.size() - 1;
      }
    }
    for (const std::vector<int>& reductions : nest.passes()) {
      std::vector<int> operands;
      for (const int i : reductions) operands.push_back(formula.instructions[i].operands[0]);
      passes.push_back(stage(reductions, operands));
    }
    for (std::size_t i = 0; i < formula.results.size(); ++i)
      stores.push_back(access(nest.offset_of_result(i), true));
    per_element = storing_stage(false);
    per_row = storing_stage(true);
  }

  std::size_t loops() const { return nest.extents().size(); }
  bool runs_across_rows() const { return run_loop < nest.kept || run_loop == loops(); }

  void choose_run_loop(const TypicalValue& typical) {
    if (loops() == 0) return;
    run_loop = nest.runs_across_rows && nest.kept > 0 ? nest.kept - 1 : loops() - 1;
    for (std::size_t loop = loops(); loop-- > 0;) {
      const std::int64_t length = typical(numbers[run_loop]);
      if (length < min_nest_run && typical(numbers[loop]) > 2 * length) run_loop = loop;
    }
  }

  IndexProgram program(const Shape& dims) {
    reads_run_indices |= uses_any_axis(dims, {static_cast<int>(run_loop)});
    return {dims, [&](const Dim& part) -> int {
              if (const auto axis = axis_number(part)) return *axis;
              if (const auto operand = gathered_number(part)) return loops() + *operand;
              const auto known = std::ranges::find_if(
                  numbers, [&](const Dim& each) { return identical(each, part); });
              const std::size_t place = known - numbers.begin();
              if (place == numbers.size()) numbers.push_back(part);
              return loops() + max_gathered + place;
            }};
  }

  // An offset that moves by a fixed stride is needed only for index 0 of the run loop.
  IndexProgram access(const Dim& offset, const Condition& when) {
    const std::optional<Dim> stride = stride_along(offset, run_loop);
    if (!stride || loops() == 0) return program({offset, 0, when.indicator()});
    return program({offset - *stride * axis_symbol(run_loop, nest.extents()[run_loop]), *stride,
                    when.indicator()});
  }

  Stage stage(std::vector<int> targets, const std::vector<int>& values) const {
    const std::vector<Instruction>& instructions = nest.formula.instructions;
    const std::vector<bool> is_needed = needed_for(
        instructions, values, [](const Instruction& step) { return is_reduction(step.opcode); });
    std::vector<int> fetched;
    for (int i = 0; i < std::ssize(instructions); ++i) {
      if (is_needed[i] && indices[i]) fetched.push_back(i);
    }
    return {std::move(targets), fetched, Section::of(nest.formula, values)};
  }

  std::optional<Stage> storing_stage(bool is_per_row) const {
    std::vector<int> targets;
    std::vector<int> values;
    for (int i = 0; i < std::ssize(nest.formula.results); ++i) {
      if (nest.is_stored_per_row(i) != is_per_row) continue;
      targets.push_back(i);
      values.push_back(nest.formula.results[i]);
    }
    return targets.empty() ? std::nullopt : std::optional(stage(targets, values));
  }
};

// Some of the places within a row.
struct Share {
  std::int64_t begin;
  std::int64_t end;
};

// One thread's walk over some rows.
class NestWalker {
 public:
  NestWalker(const NestPlan& plan, const Call& call)
      : plan_(plan),
        instructions_(plan.nest.formula.instructions),
        tensors_(call.tensors()),
        extents_(state_of(call).frame.numbers),
        memory_(thread_memory()) {
    const std::size_t loops = plan.loops();
    memory_.index.assign(loops + 1, 0);
    memory_.values.resize(instructions_.size());
    memory_.variables.resize(loops + NestPlan::max_gathered + plan.numbers.size());
    const std::size_t blocks =
        instructions_.size() + std::max(instructions_.size(), plan.stores.size()) + 1;
    if (memory_.blocks.size() < blocks) memory_.blocks.resize(blocks);
    for (std::size_t i = 0; i < loops; ++i) memory_.variables[i] = {&memory_.index[i]};
    for (std::size_t i = 0; i < plan.numbers.size(); ++i)
      memory_.variables[loops + NestPlan::max_gathered + i] = {extents_ + i};
    for (const auto& [i, place] : plan.scalars)
      memory_.values[i] = {const_cast<std::int64_t*>(extents_ + place), instructions_[i].dtype, 0};
  }

  // How many places some loops have, where a block of the run loop is one place.
  static std::int64_t places(const NestPlan& plan, const std::int64_t* extents, std::size_t first,
                             std::size_t end) {
    std::int64_t count = 1;
    for (std::size_t loop = first; loop < end; ++loop) count *= places_along(plan, extents, loop);
    return count;
  }

  void compute_rows(std::int64_t place) {
    enter(place);
    const Share whole{0, places(plan_, extents_, plan_.nest.kept, plan_.loops())};
    for (const Stage& pass : plan_.passes) {
      accumulate(pass, whole);
      join_lanes(pass);
    }
    store_elements(whole);
    store_rows();
  }

  // The rest are the parts of that, for threads that share some rows.

  void enter(std::int64_t place) {
    count_ = 1;
    move_to(place, 0, plan_.nest.kept);
  }

  // Each element of a block has an accumulator.
  void accumulate(const Stage& pass, const Share& share) {
    memory_.outputs.clear();
    for (const int i : pass.targets) {
      std::int64_t bits = constant_bits(identity_of(instructions_[i]));
      memory_.values[i] = {&memory_.blocks[i], accumulator_type(i)};
      convert_run(memory_.values[i], {&bits, is_float(instructions_[i].dtype) ? f64 : i64, 0},
                  accumulators());
      memory_.outputs.push_back({&target_block(memory_.outputs.size()), accumulator_type(i)});
    }
    const auto operand_of = [&](int i) { return memory_.values[instructions_[i].operands[0]]; };
    const auto is_at_hand = [&](int i) {
      return instructions_[instructions_[i].operands[0]].opcode == Opcode::load &&
             operand_of(i).stride == 1 && operand_of(i).dtype == accumulator_type(i) &&
             accumulator_type(i) != boolean;
    };
    for_each_block(share, [&] {
      fetch(pass);
      if (!std::ranges::all_of(pass.targets, is_at_hand))
        run_section(pass.section, memory_.outputs, count_);
      for (std::size_t k = 0; k < pass.targets.size(); ++k) {
        const int i = pass.targets[k];
        combine(i, is_at_hand(i) ? operand_of(i).data : &target_block(k), count_);
      }
    });
  }

  void save(const Stage& pass, Block* to) const {
    for (const int i : pass.targets) *to++ = memory_.blocks[i];
  }

  // Takes the accumulators of a pass from what each share of it has saved.
  void restore(const Stage& pass, std::span<const Block> saved) {
    for (std::size_t k = 0; k < saved.size(); ++k) {
      const int i = pass.targets[k % pass.targets.size()];
      memory_.values[i] = {&memory_.blocks[i], accumulator_type(i)};
      if (k < pass.targets.size()) {
        memory_.blocks[i] = saved[k];
      } else {
        combine(i, &saved[k], accumulators());
      }
    }
    join_lanes(pass);
  }

  void store_elements(const Share& share) {
    if (plan_.per_element) for_each_block(share, [&] { store(*plan_.per_element); });
  }

  void store_rows() {
    if (!plan_.runs_across_rows()) count_ = 1;
    if (plan_.per_row) store(*plan_.per_row);
  }

 private:
  struct Memory {
    std::vector<std::int64_t> index;
    std::vector<Integers> variables;
    std::vector<Run> values;
    std::vector<Run> inputs;
    std::vector<Run> outputs;
    std::vector<Block>
        blocks;  ///< One for each instruction, then for each target, and the run's indices.
  };

  static Memory& thread_memory() {
    thread_local Memory memory;
    return memory;
  }

  static std::int64_t places_along(const NestPlan& plan, const std::int64_t* extents,
                                   std::size_t loop) {
    return loop == plan.run_loop ? ceil_divide(extents[loop], Block::elements) : extents[loop];
  }

  Block& target_block(std::size_t target) { return memory_.blocks[instructions_.size() + target]; }
  std::int64_t run_start() const { return memory_.index[plan_.run_loop]; }

  void move_to(std::int64_t place, std::size_t first, std::size_t end) {
    for (std::size_t loop = end; loop-- > first;) {
      const std::int64_t count = places_along(plan_, extents_, loop);
      memory_.index[loop] = place % count;
      place /= count;
      if (loop != plan_.run_loop) continue;
      memory_.index[loop] *= Block::elements;
      count_ = std::min(Block::elements, extents_[loop] - run_start());
      std::int64_t* indices = memory_.blocks.back().integers();
      if (plan_.reads_run_indices && std::exchange(numbered_from_, run_start()) != run_start())
        std::iota(indices, indices + Block::elements, run_start());
      memory_.variables[loop] = {indices, 1};
    }
  }

  template <class Body>
  void for_each_block(const Share& share, const Body& body) {
    for (std::int64_t place = share.begin; place < share.end; ++place) {
      if (place % 1024 == 1023) check_interruption();
      move_to(place, plan_.nest.kept, plan_.loops());
      body();
    }
  }

  void run_section(const Section& section, std::span<const Run> outputs, std::int64_t count) {
    memory_.inputs.clear();
    for (const int i : section.given) memory_.inputs.push_back(memory_.values[i]);
    section.interpreter.run(memory_.inputs, outputs, count);
  }

  void fetch(const Stage& stage) {
    for (const int i : stage.fetched) {
      const Opcode opcode = instructions_[i].opcode;
      memory_.values[i] = opcode == Opcode::load    ? load(i)
                          : opcode == Opcode::index ? index(i)
                                                    : check(i);
    }
  }

  Run index(int i) {
    const Integers values = plan_.indices[i]->run(memory_.variables.data(), count_)[0];
    std::copy_n(values.data, values.step == 0 ? 1 : count_, memory_.blocks[i].integers());
    return {&memory_.blocks[i], i64, values.step};
  }

  Run check(int i) {
    const Section& section = plan_.checks.at(i);
    const bool is_uniform = std::ranges::all_of(
        section.given, [&](int each) { return memory_.values[each].stride == 0; });
    const std::span values(memory_.blocks[i].integers(), is_uniform ? 1 : count_);
    const Run result{values.data(), i64};
    run_section(section, {&result, 1}, std::ssize(values));
    const std::int64_t extent = plan_.indices[i]->run(memory_.variables.data(), 1)[0][0];
    for (const std::int64_t value : values) {
      if (value < 0 || value >= extent) throw Error(fault_message(instructions_[i].text, value));
    }
    return {values.data(), i64, is_uniform ? 0 : 1};
  }

  Run load(int i) {
    const Instruction& step = instructions_[i];
    for (std::size_t operand = 0; operand < step.operands.size(); ++operand) {
      const Run& value = memory_.values[step.operands[operand]];
      memory_.variables.at(plan_.loops() + operand) = {static_cast<std::int64_t*>(value.data),
                                                       value.stride};
    }
    const std::span<const Integers> access =
        plan_.indices[i]->run(memory_.variables.data(), count_);
    const View& from = tensors_[step.integer];
    const Integers is_read = access[2];
    if (is_read.step == 0 && is_read[0] == 0) {
      *memory_.blocks[i].integers() = 0;
      return {&memory_.blocks[i], from.dtype, 0};
    }
    if (is_read.step == 0 && access[0].step == 0) return strided(from, access);
    with_word(from.dtype, [&]<class Word>(Word) {
      auto* to = reinterpret_cast<Word*>(&memory_.blocks[i]);
      for (std::int64_t k = 0; k < count_; ++k) {
        to[k] = 0;
        if (is_read[k] != 0)
          std::memcpy(to + k, static_cast<const Word*>(from.data) + offset(access, k),
                      sizeof(Word));
      }
    });
    return {&memory_.blocks[i], from.dtype};
  }

  template <class Body>
  static void with_word(DType dtype, const Body& body) {
    const std::int64_t bytes = size_of(dtype);
    if (bytes == 1) return body(std::uint8_t{});
    if (bytes == 2) return body(std::uint16_t{});
    if (bytes == 4) return body(std::uint32_t{});
    body(std::uint64_t{});
  }

  std::int64_t offset(std::span<const Integers> access, std::int64_t k) const {
    return access[0][k] + access[1][0] * (run_start() + k);
  }

  Run strided(const View& tensor, std::span<const Integers> access) const {
    return {element_at(tensor, offset(access, 0)), tensor.dtype, access[1][0]};
  }

  std::int64_t accumulators() const {
    return plan_.runs_across_rows()
               ? count_
               : std::clamp<std::int64_t>(extents_[plan_.run_loop], 1, Block::elements);
  }

  void combine(int i, const void* other, std::int64_t count) {
    const std::array<const void*, 2> operands{&memory_.blocks[i], other};
    plan_.combiners[i](&memory_.blocks[i], operands.data(), count);
  }

  DType accumulator_type(int reduction) const { return accumulator_of(instructions_[reduction]); }

  // Where a block lies along a row, its accumulators become one.
  void join_lanes(const Stage& pass) {
    if (plan_.runs_across_rows()) return;
    for (const int i : pass.targets) {
      for (std::int64_t left = accumulators(); left > 1; left -= left / 2) {
        combine(i,
                memory_.blocks[i].bytes.data() + (left - left / 2) * size_of(accumulator_type(i)),
                left / 2);
      }
      memory_.values[i].stride = 0;
    }
  }

  void store(const Stage& stage) {
    fetch(stage);
    const std::span<const View> outputs = tensors_.last(plan_.stores.size());
    memory_.outputs.clear();
    for (const int result : stage.targets) {
      const std::span<const Integers> access =
          plan_.stores[result].run(memory_.variables.data(), count_);
      const Run staged{&target_block(memory_.outputs.size()), outputs[result].dtype};
      memory_.outputs.push_back(access[0].step == 0 ? strided(outputs[result], access) : staged);
    }
    run_section(stage.section, memory_.outputs, count_);
    for (std::size_t k = 0; k < stage.targets.size(); ++k) {
      if (memory_.outputs[k].data != &target_block(k)) continue;
      const View& to = outputs[stage.targets[k]];
      const std::span<const Integers> access =
          plan_.stores[stage.targets[k]].run(memory_.variables.data(), count_);
      for (std::int64_t i = 0; i < count_; ++i) {
        std::memcpy(element_at(to, offset(access, i)),
                    target_block(k).bytes.data() + i * size_of(to.dtype), size_of(to.dtype));
      }
    }
  }

  const NestPlan& plan_;
  const std::vector<Instruction>& instructions_;
  std::span<const View> tensors_;
  const std::int64_t* extents_;
  Memory& memory_;
  std::int64_t count_ = 1;  ///< Elements in the current block.
  std::int64_t numbered_from_ = -1;
};

// For rows that are too few to keep the threads busy. The shares do not depend on the number of
// threads, so neither does the rounding.
void share_rows(const NestPlan& plan, const Call& call, std::int64_t place, std::int64_t shares) {
  const std::int64_t length =
      NestWalker::places(plan, state_of(call).frame.numbers, plan.nest.kept, plan.loops());
  thread_local std::vector<std::vector<Block>> own_saved;
  std::vector<std::vector<Block>>& saved = own_saved;
  saved.resize(std::max(saved.size(), plan.passes.size()));
  const auto walker_after = [&](std::size_t passes) {
    NestWalker walker(plan, call);
    walker.enter(place);
    for (std::size_t i = 0; i < passes; ++i) walker.restore(plan.passes[i], saved[i]);
    return walker;
  };
  const auto share = [&](std::int64_t i) {
    return Share{length * i / shares, length * (i + 1) / shares};
  };

  for (std::size_t done = 0; done < plan.passes.size(); ++done) {
    const Stage& pass = plan.passes[done];
    saved[done].resize(shares * pass.targets.size());
    call.parallel_for(shares, 1, [&](std::int64_t begin, std::int64_t end) {
      NestWalker walker = walker_after(done);
      for (std::int64_t i = begin; i < end; ++i) {
        walker.accumulate(pass, share(i));
        walker.save(pass, &saved[done][i * pass.targets.size()]);
      }
    });
  }
  call.parallel_for(plan.per_element ? shares : 0, 1, [&](std::int64_t begin, std::int64_t end) {
    walker_after(plan.passes.size()).store_elements({share(begin).begin, share(end).begin});
  });
  walker_after(plan.passes.size()).store_rows();
}

}  // namespace

void run_nest(Tactic& tactic, const LoopNest& nest) {
  const auto plan = std::make_shared<const NestPlan>(tactic, nest);
  state_of(tactic).result.numbers = plan->numbers;
  tactic.callback([plan](const Call& call) {
    const std::int64_t* extents = state_of(call).frame.numbers;
    const std::int64_t places = NestWalker::places(*plan, extents, 0, plan->nest.kept);
    const std::int64_t elements =
        std::accumulate(extents, extents + plan->loops(), std::int64_t{1}, std::multiplies<>());
    if (places > 0 && places < few_places && elements / places >= 4 * nest_grain &&
        !plan->passes.empty()) {
      for (std::int64_t place = 0; place < places; ++place)
        share_rows(*plan, call, place, std::min(elements / places / nest_grain, most_shares));
      return;
    }
    call.parallel_for(places, 1 + nest_grain * places / (1 + elements),
                      [&](std::int64_t begin, std::int64_t end) {
                        NestWalker walker(*plan, call);
                        for (std::int64_t place = begin; place < end; ++place) {
                          if (place % 256 == 255) check_interruption();
                          walker.compute_rows(place);
                        }
                      });
  });
}

}  // namespace opweld
