// Building a schedule, one operator at a time: compiles and times its tactics, keeps the cheapest
// with the copies that it needs counted in, and inserts those copies.
#pragma once

#include "schedule/precedent.hpp"
#include "schedule/size_class.hpp"
#include "schedule/tuner.hpp"

namespace opweld {

/// A tensor in a schedule.
struct Placed {
  Operand operand = absent_operand();
  Location location;
};

/// One operator to add.
struct Task {
  struct Output {
    /// Where it must end up, if anywhere.
    std::optional<Placed> destination;
    /// The layouts besides linear that all its readers take, and so cost no copy.
    std::vector<Layout> layouts;
    /// The strides that its readers would like, for a tactic that can write any.
    Operand preferred = absent_operand();
  };

  std::string name;
  DefinitionPointer definition;
  std::vector<Placed> inputs;
  Attributes attributes;
  std::vector<Output> outputs;  ///< May be left short.
  std::vector<int> expendable;  ///< Regions that an in-place operator may change.
  Condition runs = true;
  std::string sources;
  bool binds_scalars = false;  ///< See Request.
  /// If there are any, no other tactic is considered, and equal costs rank in this order.
  std::vector<std::string> only_tactics;
  std::optional<EpilogueData> epilogue;
  std::vector<std::string> narrowed_layers;  ///< This and the next are as in a Step.
  std::string epilogue_operators;
};

class Scheduler {
 public:
  /// With no device, every tactic is compiled and checked, and the first is taken.
  Scheduler(Target target, std::optional<Device> device, const Store& store, Bindings typical);

  /// Times nothing on the device, as while a stream is being captured.
  void use_only_stored_timings() { tuner_.value().use_only_stored_timings(); }

  /// For a scheduler with no device: it compiles nothing, but tells `wanted` of the kernels that
  /// one with a device is likely to compile. Its schedule cannot be run.
  void rehearse(std::function<void(const Launch&)> wanted) { wanted_ = std::move(wanted); }

  /// Takes the current plan's tactics from some steps of an earlier schedule, and its kernels from
  /// that schedule, wherever it has them.
  void follow(const Schedule& earlier, std::span<const Step> steps) {
    precedent_.emplace(earlier, steps, class_);
  }
  /// The steps for which it did not, and that had to be timed or compiled.
  const std::vector<std::string>& departures() const { return departures_; }

  /// Copies between linear tensors use this one-input operator, if it is faster than `reformat`.
  void copy_with(DefinitionPointer definition) { copy_ = std::move(definition); }

  /// A region that holds just this operand. An external one's address is its `address_symbol`.
  Placed place(Operand operand, Region::Kind kind);
  /// A constant, whose bytes `make` gives when they are needed.
  Placed place_constant(Operand operand, std::function<Buffer()> make);

  /// Adds the steps of a task, and returns its outputs.
  std::vector<Placed> add(Task task);
  /// Adds a copy into a tensor of the same shape.
  void copy(const Placed& from, const Placed& to, const std::string& name);

  /// The steps that are added from now on are the plan for some sizes, and are tuned for `typical`.
  /// Every plan must have the rules on shapes that the first has.
  void start_plan(const SizeClass& sizes, const Bindings& typical);

  /// The steps that are added from now on run only where this holds.
  void run_only_if(const Condition& condition);
  const Condition& condition() const { return condition_; }

  /// Adds a step in which the host waits for an i64 scalar, and gives a symbol its value.
  void read_number(Step step, const Placed& value, const Dim& symbol);

  /// Adds a step that only makes its assignments and its jump.
  void assign(Step step);

  const Schedule& schedule() const { return schedule_; }
  /// Makers of constant regions' bytes, by region.
  const std::map<int, std::function<Buffer()>>& constants() const { return constants_; }
  /// The operators whose steps have callbacks.
  const std::vector<DefinitionPointer>& callback_operators() const { return operators_; }
  /// The schedule, without the images that no step launches.
  Schedule finish();

 private:
  struct CompiledKernel {
    std::string image;  ///< Its digest.
    KernelFacts facts;
    int architecture = 0;  ///< Of the image.
  };

  /// What a task resolves to, whatever its name and wherever its tensors are.
  struct Resolution {
    ResolvedSignature signature;
    std::vector<ResolvedTactic> tactics;
  };

  Resolution resolve(const Task& task, Step& step);
  Request request_for(const Task& task) const;
  Step step_for(const Task& task, Request request) const;
  void add_constraints(const ResolvedSignature& signature, Step& step);
  std::vector<ResolvedTactic> choose(const Task& task, const Step& step);
  std::vector<ResolvedTactic> list_kernels(const std::vector<ResolvedTactic>& tactics,
                                           std::size_t competitors, const Bundle& bundle) const;
  Image image_for(const Launch& launch, const Definition& definition, const Step& step);
  void note_departure(const Step& step);
  double cost_of(const Task& task, const Step& step, ResolvedTactic& tactic, bool alone);
  double copy_cost(const Operand& from, const Operand& to);
  void compile(ResolvedTactic& tactic, const Definition& definition, const Step& step);

  Task copy_task(const Placed& from, const Operand& to) const;
  Placed arranged(const Placed& value, const Operand& wanted, const std::string& name);
  Placed shared_arrangement(const Placed& value, const Operand& wanted, const std::string& name);
  Placed copied(const Placed& value, const Operand& wanted, const std::string& name);
  Placed copied_with_gaps(const Placed& value, const Operand& wanted, const std::string& name);
  bool may_overrun(const Step& step, std::size_t input, const Placed& value) const;
  Placed place_output(const Task& task, const Step& step, std::size_t index, Operand operand);
  std::vector<Placed> emit(const Task& task, Step step, const ResolvedSignature& signature);
  void choose_direction(Step& step);
  void emit_check(const Step& step);
  void emit_on_host(Step step, const char* tactic);
  bool is_plausible(const Step& step, const ResolvedTactic& tactic) const;
  void await_sizes(Step& step);
  int add_region(Region::Kind kind, const Dim& bytes);

  Target target_;
  const Store& store_;
  std::optional<Tuner> tuner_;
  std::function<void(const Launch&)> wanted_;  ///< Null except in a rehearsal.
  std::optional<Precedent> precedent_;
  std::vector<std::string> departures_;
  Bindings typical_;
  DefinitionPointer copy_;
  SizeClass class_;
  Condition is_in_class_ = true;
  int plans_ = 0;
  bool ran_backwards_ = true;  ///< The last step. The first goes forwards.
  Condition condition_ = true;
  Schedule schedule_;
  std::vector<Size> sizes_;
  std::vector<std::string> awaited_;
  std::map<int, std::function<Buffer()>> constants_;
  std::vector<DefinitionPointer> operators_;
  std::map<std::string, CompiledKernel> compiled_;
  std::map<std::pair<DefinitionPointer, std::string>, Resolution> resolved_;
  std::map<int, std::map<std::string, Placed>> arrangements_;  ///< The copies of each region.
};

}  // namespace opweld
