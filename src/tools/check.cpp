#include "tools/check.hpp"

#include <algorithm>
#include <numeric>
#include <random>

#include "core/convert.hpp"

#include "core/dim/dim_node.hpp"
#include "core/integer.hpp"
#include "core/layout.hpp"
#include "core/text.hpp"
#include "operator/builders.hpp"
#include "schedule/cases.hpp"
#include "tools/trial.hpp"

namespace opweld {
namespace {

using Random = std::mt19937_64;

// Memory is poisoned with each of two patterns, since one of them might be the right answer.
constexpr unsigned char poisons[] = {0xff, 0x7b};
constexpr std::int64_t widest_sample = 1 << 21;

struct Sample {
  std::string_view name;
  /// A value for a symbol in `min..max`.
  std::int64_t (*pick)(std::int64_t min, std::int64_t max, Random& random);
  bool misaligned = false;
};

std::int64_t any_value(std::int64_t min, std::int64_t max, Random& random) {
  return std::uniform_int_distribution(std::max(min, std::min<std::int64_t>(max, 1)), max)(random);
}

std::int64_t round_value(std::int64_t min, std::int64_t max, Random& random) {
  const std::int64_t value = any_value(std::max(min, max / 2), max, random);
  return value / 16 * 16 >= std::max<std::int64_t>(min, 1) ? value / 16 * 16 : value;
}

std::int64_t odd_value(std::int64_t min, std::int64_t max, Random& random) {
  return std::min(any_value(min, max, random) | 1, max);
}

std::int64_t small_value(std::int64_t min, std::int64_t max, Random& random) {
  return random() % 2 == 0 ? min : any_value(min, max, random);
}

constexpr Sample samples[] = {
    {"round", round_value},
    {"odd", odd_value},
    {"misaligned", round_value, true},
    {"largest", [](std::int64_t, std::int64_t max, Random&) { return max; }},
    {"empty", [](std::int64_t min, std::int64_t, Random&) { return min; }},
    {"partly_empty", small_value},
};

double tolerance(DType dtype) {
  switch (dtype) {
    case f64: return 1e-12;
    case f32: return 2e-5;
    case f16: return 3e-3;
    case bf16: return 2e-2;
    case f8e4m3: return 0.125;
    case f8e5m2: return 0.25;
    default: return 0;
  }
}

Bindings pick_symbols(const Request& request, const Sample& sample, Random& random) {
  Bindings bindings;
  const auto bind = [&](const Dim& symbol) {
    if (bindings.find(symbol_name(symbol))) return symbol;
    const std::int64_t step = symbol.divisor();
    const std::int64_t max = symbol.max() > widest_sample ? symbol.min() + 64 * step : symbol.max();
    bindings.set(symbol_name(symbol), step * sample.pick(ceil_divide(symbol.min(), step),
                                                         floor_divide(max, step), random));
    return symbol;
  };
  for (const Operand& input : request.inputs) {
    for (const Dim& extent : input.has_values ? input.values : input.shape) {
      substitute(extent, bind);
    }
  }
  return bindings;
}

std::vector<Tensor> make_inputs(const Case& each, const Bindings& bindings, Random& random) {
  std::vector<Tensor> inputs(each.request.inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Operand& operand = each.request.inputs[i];
    if (!operand.present || operand.has_values) continue;
    inputs[i] = Tensor::empty(operand.dtype, evaluate(operand.shape, bindings));
    auto [low, high] = each.ranges[i];
    if (operand.dtype >= u8 && operand.dtype <= u64) low = std::max(low, 0.0);
    std::vector<double> values(inputs[i].view().size());
    for (double& value : values) {
      // Exact zeros are where masks, counts and divisions go wrong.
      value = !is_float(operand.dtype) ? std::floor(std::uniform_real_distribution(
                                             std::ceil(low), std::floor(high) + 1)(random))
              : low <= 0 && high >= 0 && random() % 8 == 0
                  ? 0
                  : std::uniform_real_distribution(low, high)(random);
    }
    convert_run({inputs[i].data(), operand.dtype}, {values.data(), f64}, std::ssize(values));
  }
  return inputs;
}

std::string_view element_bytes(const Tensor& tensor, std::int64_t index) {
  return {static_cast<const char*>(element_at(tensor.view(), index)),
          static_cast<std::size_t>(size_of(tensor.dtype()))};
}

// The error of one output. Throws for the first element that is too far off.
double compare(const Tensor& found, const Tensor& expected, const std::string& name,
               unsigned char poison, std::string_view reference) {
  if (found.shape() != expected.shape()) {
    fail("{} is {}, but {} gives {}", name, found, reference, expected);
  }
  const std::vector<double> got = found.to_vector<double>();
  const std::vector<double> wanted = expected.to_vector<double>();
  double scale = std::numeric_limits<double>::min();
  for (const double value : wanted) {
    scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
  }
  double worst = 0;
  for (std::int64_t i = 0; i < std::ssize(got); ++i) {
    const std::string_view bytes = element_bytes(found, i);
    const bool is_poison =
        bytes.find_first_not_of(static_cast<char>(poison)) == std::string_view::npos;
    if (bytes == element_bytes(expected, i) ||
        (std::isnan(got[i]) && std::isnan(wanted[i]) && !is_poison)) {
      continue;
    }
    const double error = std::abs(got[i] - wanted[i]) / scale;
    if (is_float(found.dtype()) && error <= tolerance(found.dtype())) {
      worst = std::max(worst, error);
      continue;
    }
    if (is_poison) fail("unwritten: element {} of {} ({}) still holds the poison", i, name, found);
    fail("element {} of {} ({}) is {}, but {} gives {}", i, name, found, got[i], reference,
         wanted[i]);
  }
  return worst;
}

// The tactics of one symbolic case.
class CaseChecker {
 public:
  CaseChecker(DefinitionPointer definition, DefinitionPointer reference, const Case& each,
              const CheckOptions& options, const Store& store)
      : definition_(std::move(definition)),
        reference_definition_(std::move(reference)),
        reference_name_(reference_definition_ == definition_ ? "the CPU body" : "the reference"),
        case_(each),
        options_(options),
        store_(store) {}

  std::vector<std::string> tactics() const {
    return tactics_of(*definition_, case_.request, options_.device);
  }

  void check(const std::string& name, CheckRow& row) {
    std::optional<Trial> trial;
    for (const Sample& sample : samples) {
      const std::string full_name = formatted("{}/{}", name, sample.name);
      if (!full_name.starts_with(options_.only)) continue;
      try {
        Random random(Dim::symbol(formatted("{} {}", full_name, options_.seed)).hash());
        if (!trial) {
          trial.emplace(definition_, case_.request, row.tactic, options_.device, typical(), store_);
        }
        check_sample(*trial, sample, random, row);
      } catch (const Error& error) {
        row.failure = error.what();
        row.failed_case = full_name;
        return;
      }
    }
  }

 private:
  static constexpr int attempts = 200;

  std::vector<std::string> tactics_of(const Definition& definition, const Request& given,
                                      Device device) const {
    Request request = with_unknown_addresses(definition, given);
    request.target = target_of(device);
    request.set_typical(typical());
    std::vector<std::string> names;
    for (const ResolvedTactic& tactic : definition.tactics(request)) names.push_back(tactic.name);
    const bool only_shapes = std::all_of(request.destinations.begin(), request.destinations.end(),
                                         [](const Operand& output) { return output.has_values; });
    return only_shapes ? std::vector<std::string>{"shape"} : names;
  }

  Bindings typical() const {
    const std::vector<Constraint> constraints = definition_->signature(case_.request).constraints;
    Random random(1);
    Bindings bindings;
    for (int attempt = 0; attempt < attempts; ++attempt) {
      bindings = pick_symbols(case_.request, samples[attempt % 2], random);
      if (std::all_of(constraints.begin(), constraints.end(),
                      [&](const Constraint& c) { return c.holds.evaluate(bindings); })) {
        break;
      }
    }
    return bindings;
  }

  Trial& reference() {
    if (reference_) return *reference_;
    const Schema& schema = reference_definition_->schema();
    const auto is_for_gpu = [](const TacticName& each) {
      return each.device == Device::Kind::cuda;
    };
    if (!schema.tactics.empty() && std::ranges::all_of(schema.tactics, is_for_gpu))
      fail("there is none; for a frozen pack, run python -m opweld.check FILE.py --pack PACK");
    const Request request =
        make_request(schema, case_.request.inputs, by_name(case_.request.attributes));
    const std::vector<std::string> names =
        tactics_of(*reference_definition_, request, Device::cpu());
    if (names.empty()) fail("it has no CPU body for these types to compare with");
    const bool has_plain = std::count(names.begin(), names.end(), reference_tactic) > 0;
    return reference_.emplace(reference_definition_, request,
                              has_plain ? std::string(reference_tactic) : names[0], Device::cpu(),
                              typical(), store_);
  }

  void check_sample(Trial& trial, const Sample& sample, Random& random, CheckRow& row) {
    Trial::Setup setup{.misaligned = sample.misaligned};
    int attempt = 0;
    do {
      if (++attempt > attempts) return;
      setup.bindings = pick_symbols(case_.request, sample, random);
    } while (!trial.applies(setup));
    setup.inputs = make_inputs(case_, setup.bindings, random);
    const std::vector<Tensor> expected = about(reference_name_, [&] {
      return reference().run({setup.bindings, setup.inputs, false, 0});
    });
    const auto run = [&](Trial::Mode mode, unsigned char poison) {
      setup.mode = mode;
      setup.poison = poison;
      const std::vector<Tensor> found = trial.run(setup);
      try {
        for (std::size_t i = 0; i < found.size(); ++i) {
          const std::string& name = definition_->schema().outputs[i].name;
          row.error =
              std::max(row.error, compare(found[i], expected.at(i), name, poison, reference_name_));
        }
      } catch (const Error&) {
        // A stray read brings poison into the result, where it would look like another fault.
        if (mode == Trial::Mode::plain) trial.check_reads(setup);
        about(reference_name_, [&] { reference().check_reads({setup.bindings, setup.inputs}); });
        throw;
      }
      ++row.runs;
    };
    for (const unsigned char poison : poisons) run(Trial::Mode::plain, poison);
    if (std::exchange(is_timed_[&row], true)) return;
    if (options_.device.is_cuda()) {
      about("wrong stream: it is right on an idle stream, but not on a busy one",
            [&] { run(Trial::Mode::delayed, poisons[0]); });
    }
    if (trial.is_capturable()) {
      about("in a CUDA graph", [&] { run(Trial::Mode::captured, poisons[1]); });
    }
    if (row.microseconds == 0) row.microseconds = trial.time(setup);
  }

  DefinitionPointer definition_;
  DefinitionPointer reference_definition_;
  const char* reference_name_;
  const Case& case_;
  const CheckOptions& options_;
  const Store& store_;
  std::optional<Trial> reference_;
  std::map<const CheckRow*, bool> is_timed_;
};

// The f16 and f32 cases again, with two axes of the inputs swapped in memory: the last two of the
// first input, or the two before the last of all, which keeps rows whole. An image is also tried
// channels-last.
std::vector<Case> with_strided_cases(std::vector<Case> cases) {
  for (const Case& dense : std::vector(cases)) {
    const std::vector<Operand>& inputs = dense.request.inputs;
    if (inputs.empty() || (inputs[0].dtype != f16 && inputs[0].dtype != f32)) continue;
    if (inputs[0].shape.size() == 4) {
      Case& image = cases.emplace_back(dense);
      image.suffix = "c";
      image.request.inputs[0].strides = ordered_strides(inputs[0].shape, {0, 2, 3, 1});
    }
    for (std::size_t depth = 2; depth <= std::min<std::size_t>(inputs[0].shape.size(), 3);
         ++depth) {
      Case& strided = cases.emplace_back(dense);
      strided.suffix = depth == 2 ? "t" : "r";
      for (Operand& input :
           std::span(strided.request.inputs).first(depth == 2 ? 1 : inputs.size())) {
        std::vector<int> order(input.shape.size());
        std::iota(order.begin(), order.end(), 0);
        if (order.size() >= depth) {
          std::swap(order[order.size() - depth], order[order.size() - depth + 1]);
        }
        input.strides = ordered_strides(input.shape, order);
      }
    }
  }
  return cases;
}

bool may_match(const std::string& name, const std::string& only) {
  return name.starts_with(only) || only.starts_with(name + "/");
}

// Whether a tactic's name is a declared one, alone or followed by its layouts, config or variant.
bool is_variant_of(std::string_view tactic, std::string_view declared) {
  return tactic.starts_with(declared) &&
         (tactic.size() == declared.size() ||
          std::string_view("[: ").find(tactic[declared.size()]) != std::string_view::npos);
}

DefinitionPointer reference_for(const Operator& op, const CheckOptions& options) {
  const Schema& own = definition_of(op)->schema();
  for (const Operator& reference : options.references) {
    const Schema& other = definition_of(reference)->schema();
    if (other.id != own.id) continue;
    if (!std::ranges::equal(own.inputs, other.inputs, {}, &InputSchema::name, &InputSchema::name) ||
        own.outputs.size() != other.outputs.size()) {
      fail("it is {}, but its reference is {}", own, other);
    }
    return definition_of(reference);
  }
  return definition_of(op);
}

// The examples of one operator.
class OperatorChecker {
 public:
  OperatorChecker(const Operator& op, const CheckOptions& options, const Store& store,
                  CheckResult& result)
      : definition_(definition_of(op)),
        reference_(reference_for(op, options)),
        name_(op.version() == 1 ? op.name() : formatted("{}@{}", op.name(), op.version())),
        options_(options),
        store_(store),
        result_(result) {}

  void check() {
    if (!may_match(name_, options_.only)) return;
    const Schema& schema = definition_->schema();
    if (schema.tactics.empty() ||
        std::ranges::any_of(schema.tactics, std::bind_front(&OperatorChecker::is_for_device, this)))
      check_examples();
    list_unchecked_tactics();
    for (auto& [key, row] : rows_) {
      if (row.runs == 0 && row.failure.empty()) {
        row.failure = "its guard held for no sample; add an example() that it takes";
        row.failed_case = formatted("{}/{}/{}", name_, row.tactic, row.types);
      }
      result_.rows.push_back(std::move(row));
    }
  }

 private:
  bool is_for_device(const TacticName& tactic) const {
    return tactic.device.value_or(options_.device.kind) == options_.device.kind;
  }

  void add_failure(const std::string& reason) {
    result_.rows.push_back({name_, "-", "-", 0, 0, 0, reason, name_});
  }

  void check_examples() {
    const Schema& schema = reference_->schema();
    if (schema.examples.empty() && reference_ != definition_)
      return add_failure("it needs an example()");
    const bool is_guessed = schema.examples.empty();
    const std::vector<Example> examples =
        is_guessed ? guessed_examples(schema, schema.attributes, 4, 20) : schema.examples;
    std::string refusal;
    bool is_reached = false;
    for (std::size_t i = 0; i < examples.size(); ++i) {
      if (!is_guessed) refusal.clear();
      const std::vector<Case> cases =
          with_strided_cases(cases_of(*definition_, examples[i], TypeCoverage::in_step, &refusal));
      for (const Case& each : cases) check_case(each, i);
      is_reached |= !cases.empty();
      if (!cases.empty() || is_guessed) continue;
      // A frozen operator takes only some of the calls that its reference does.
      if (cases_of(*reference_, examples[i], TypeCoverage::in_step).empty()) {
        add_failure("it refuses its own example: " + refusal);
      } else {
        result_.not_run.push_back({name_, formatted("example {}", i), refusal});
      }
    }
    if (!is_reached && is_guessed) add_failure("it needs an example(): " + refusal);
  }

  void check_case(const Case& each, std::size_t example) {
    const std::string types = join(each.request.inputs, ",", [](const Operand& o) {
      return o.present ? to_string(o.dtype) : "-";
    });
    CaseChecker checker(definition_, reference_, each, options_, store_);
    for (const std::string& tactic : checker.tactics()) {
      const std::string case_name =
          formatted("{}/{}/{}/{}{}", name_, tactic, types, example, each.suffix);
      if (!may_match(case_name, options_.only)) continue;
      CheckRow& row =
          rows_.try_emplace({tactic, types}, CheckRow{name_, tactic, types}).first->second;
      if (row.failure.empty()) checker.check(case_name, row);
    }
  }

  void list_unchecked_tactics() {
    for (const TacticName& tactic : definition_->schema().tactics) {
      const auto is_its = [&](const auto& entry) {
        return is_variant_of(entry.second.tactic, tactic.name);
      };
      if ((is_for_device(tactic) && std::ranges::any_of(rows_, is_its)) ||
          !may_match(name_ + "/" + tactic.name, options_.only))
        continue;
      const char* reason = is_for_device(tactic) ? "it takes none of the examples on this device"
                           : options_.device.is_cuda() ? "it is for the CPU"
                                                       : "it needs a GPU";
      result_.not_run.push_back({name_, tactic.name, reason});
    }
  }

  DefinitionPointer definition_;
  DefinitionPointer reference_;
  std::string name_;
  const CheckOptions& options_;
  const Store& store_;
  CheckResult& result_;
  std::map<std::pair<std::string, std::string>, CheckRow> rows_;  ///< By tactic and types.
};

}  // namespace

CheckResult check_pack(const Pack& pack, const CheckOptions& options) {
  const Store store;
  CheckResult result;
  for (const Operator& op : pack.operators()) {
    about(op.name(), [&] { OperatorChecker(op, options, store, result).check(); });
  }
  if (result.rows.empty()) {
    const auto explain = [](const UncheckedTactic& each) {
      return formatted("\n  {}/{}: {}", each.op, each.tactic, each.reason);
    };
    fail("{} has no tactic for {}{}{}", pack.name(), options.device,
         options.only.empty() ? "" : " in a case that starts with " + options.only,
         join(result.not_run, "", explain));
  }
  return result;
}

}  // namespace opweld
