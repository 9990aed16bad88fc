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

// Two poisons, since one of them may be the right answer.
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
               unsigned char poison) {
  if (found.shape() != expected.shape()) {
    fail("{} is {}, but the CPU body gives {}", name, found, expected);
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
    fail("element {} of {} ({}) is {}, but the CPU body gives {}", i, name, found, got[i],
         wanted[i]);
  }
  return worst;
}

// The tactics of one symbolic case.
class CaseChecker {
 public:
  CaseChecker(DefinitionPointer definition, const Case& each, const CheckOptions& options,
              const Store& store)
      : definition_(std::move(definition)), case_(each), options_(options), store_(store) {}

  std::vector<std::string> tactics(Device device) const {
    Request request = with_unknown_addresses(*definition_, case_.request);
    request.target = target_of(device);
    request.set_typical(typical());
    std::vector<std::string> names;
    for (const ResolvedTactic& tactic : definition_->tactics(request)) names.push_back(tactic.name);
    const bool only_shapes = std::all_of(request.destinations.begin(), request.destinations.end(),
                                         [](const Operand& output) { return output.has_values; });
    return only_shapes ? std::vector<std::string>{"shape"} : names;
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
    const std::vector<std::string> names = tactics(Device::cpu());
    if (names.empty()) fail("it has no CPU body for these types to compare with");
    const bool has_plain = std::count(names.begin(), names.end(), reference_tactic) > 0;
    return reference_.emplace(definition_, case_.request,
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
    const std::vector<Tensor> expected = about("the CPU body", [&] {
      return reference().run({setup.bindings, setup.inputs, false, 0});
    });
    const auto run = [&](Trial::Mode mode, unsigned char poison) {
      setup.mode = mode;
      setup.poison = poison;
      const std::vector<Tensor> found = trial.run(setup);
      try {
        for (std::size_t i = 0; i < found.size(); ++i) {
          const std::string& name = definition_->schema().outputs[i].name;
          row.error = std::max(row.error, compare(found[i], expected[i], name, poison));
        }
      } catch (const Error&) {
        // A stray read brings poison into the result, where it would look like another fault.
        if (mode == Trial::Mode::plain) trial.check_reads(setup);
        about("the CPU body", [&] { reference().check_reads({setup.bindings, setup.inputs}); });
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

void check_operator(const Operator& op, const CheckOptions& options, const Store& store,
                    CheckResult& result) {
  auto& [rows, not_run] = result;
  const Schema& schema = op.definition()->schema();
  const std::string name =
      op.version() == 1 ? op.name() : formatted("{}@{}", op.name(), op.version());
  if (!may_match(name, options.only)) return;
  const std::vector<Example> examples = schema.examples.empty()
                                            ? guessed_examples(schema, schema.attributes, 4, 20)
                                            : schema.examples;
  std::map<std::pair<std::string, std::string>, CheckRow> found;
  std::string refusal;
  bool is_reached = false;
  for (std::size_t i = 0; i < examples.size(); ++i) {
    const std::vector<Case> cases = with_strided_cases(
        cases_of(*op.definition(), examples[i], TypeCoverage::in_step, &refusal));
    if (cases.empty() && !schema.examples.empty()) {
      rows.push_back({name, "-", "-", 0, 0, 0, "it refuses its own example: " + refusal, name});
    }
    for (const Case& each : cases) {
      is_reached = true;
      const std::string types = join(each.request.inputs, ",", [](const Operand& o) {
        return o.present ? to_string(o.dtype) : "-";
      });
      CaseChecker checker(op.definition(), each, options, store);
      for (const std::string& tactic : checker.tactics(options.device)) {
        const std::string case_name =
            formatted("{}/{}/{}/{}{}", name, tactic, types, i, each.suffix);
        if (!may_match(case_name, options.only)) continue;
        CheckRow& row =
            found.try_emplace({tactic, types}, CheckRow{name, tactic, types}).first->second;
        if (row.failure.empty()) checker.check(case_name, row);
      }
    }
  }
  if (!is_reached && schema.examples.empty()) {
    rows.push_back({name, "-", "-", 0, 0, 0, "it needs an example(): " + refusal, name});
  }
  for (const TacticName& tactic : schema.tactics) {
    const auto is_its = [&](const auto& entry) {
      return entry.first.first == tactic.name || entry.first.first.starts_with(tactic.name + "[");
    };
    const bool is_for_this = tactic.device.value_or(options.device.kind) == options.device.kind;
    if ((is_for_this && std::any_of(found.begin(), found.end(), is_its)) ||
        !may_match(name + "/" + tactic.name, options.only)) {
      continue;
    }
    const char* reason = is_for_this                ? "it takes none of the examples on this device"
                         : options.device.is_cuda() ? "it is for the CPU"
                                                    : "it needs a GPU";
    not_run.push_back({name, tactic.name, reason});
  }
  for (auto& [key, row] : found) {
    if (row.runs == 0 && row.failure.empty()) {
      row.failure = "its guard held for no sample; add an example() that it takes";
      row.failed_case = formatted("{}/{}/{}", name, row.tactic, row.types);
    }
    rows.push_back(std::move(row));
  }
}

}  // namespace

CheckResult check_pack(const Pack& pack, const CheckOptions& options) {
  const Store store;
  CheckResult result;
  for (const Operator& op : pack.operators()) {
    about(op.name(), [&] { check_operator(op, options, store, result); });
  }
  if (result.rows.empty()) {
    fail("{} has no tactic for {}{}", pack.name(), options.device,
         options.only.empty() ? "" : " in a case that starts with " + options.only);
  }
  return result;
}

}  // namespace opweld
