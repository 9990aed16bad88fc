// The candidates are fp32; fp16, with the layers kept whose tensors are too large; and each 8-bit
// type on top of that. One that drifts too far keeps the layers where its error grows, until it
// passes or is not worth pursuing. The fastest of those that pass is the answer.
#include "engine/precision/precision_search.hpp"

#include <algorithm>

#include "core/option_names.hpp"
#include "core/progress.hpp"
#include "core/text.hpp"
#include "engine/precision/large_tensors.hpp"
#include "engine/precision/layer_probes.hpp"
#include "engine/precision/samples.hpp"
#include "opweld/device.hpp"
#include "passes/layers.hpp"
#include "schedule/tuner.hpp"

namespace opweld {
namespace {

// The error over all samples stays this far below the tolerance, for the inputs that are to come.
constexpr double margin = 0.8;
// A mix has to be this much faster than a more exact one.
constexpr double least_gain = 1.03;
// Errors add as squares, so 8 bits that are further off would be left with few of their layers.
constexpr double most_excess_to_mend = 4;

struct Trial {
  Numerics numerics;
  double excess = HUGE_VAL;  ///< Its error, as a multiple of what is allowed.
  std::size_t worst_batch = 0;
  double microseconds = 0;

  bool passes() const { return excess <= 1; }
};

// An output's errors over the batches, in all and for each sample.
class SampleErrors {
 public:
  void add(const Tensor& found, const Tensor& expected, std::size_t batch, std::int64_t samples) {
    const bool has_rows =
        found.shape() == expected.shape() && !found.shape().empty() && found.shape()[0] == samples;
    for (std::int64_t i = 0; i < (has_rows ? samples : 1); ++i) {
      Distance own;
      own.add(has_rows ? found.slice(0, i, i + 1) : found,
              has_rows ? expected.slice(0, i, i + 1) : expected);
      whole_.add(own);
      if (is_float(expected.dtype())) samples_.emplace_back(own, batch);
    }
  }

  // A sample whose result is near zero counts as if it were of the usual size.
  void judge(Trial& trial, double tolerance) const {
    const auto note = [&](double error, std::size_t batch) {
      const double excess = error == 0 ? 0 : error / tolerance;
      if (excess > trial.excess) trial.worst_batch = batch;
      trial.excess = std::max(trial.excess, excess);
    };
    const double usual = whole_.squared_norm() / static_cast<double>(samples_.size());
    for (const auto& [distance, batch] : samples_) note(distance.value(usual), batch);
    note(whole_.value() / margin, trial.worst_batch);
  }

 private:
  Distance whole_;
  std::vector<std::pair<Distance, std::size_t>> samples_;
};

class PrecisionSearch {
 public:
  PrecisionSearch(const GraphData& graph, const BuildSettings& settings,
                  const EngineOptions& options, Runtime runtime, const Store& store)
      : graph_(graph), settings_(settings), options_(options), runtime_(runtime), store_(store) {
    settings_.has_one_plan = true;
  }

  Numerics run() {
    best_ = reference();
    Trial halves = attempt(with_large_layers_in(Precision::fp32));
    const bool keeps_large = halves.numerics.kept.size() > settings_.numerics.kept.size();
    if (keeps_large && runtime_ == Runtime::own && has_precision(Precision::bf16))
      consider(attempt(with_large_layers_in(Precision::bf16)));
    if (is_worth_mending(halves)) halves = mended(halves, Precision::fp32, 8);
    consider(halves);
    // 8 bits saturate with no error beyond the samples' range, so a wider tolerance must ask for
    // them.
    if (options_.tolerance.value_or(0) > automatic_tolerance)
      try_eight_bits(halves.passes() && is_cuda() ? halves.numerics : base(Precision::fp32));
    return best_.numerics;
  }

 private:
  bool is_cuda() const { return settings_.target.is_cuda(); }
  bool has_precision(Precision precision) const {
    return is_cuda() ? settings_.target.architecture >= least_architecture(precision)
                     : precision == Precision::int8;
  }

  Numerics base(Precision precision) const {
    Numerics numerics = settings_.numerics;
    numerics.precision = precision;
    return numerics;
  }

  // The last match counts, so the caller's own come last.
  static void keep(Numerics& numerics, const std::string& glob, Precision precision) {
    numerics.kept.insert(numerics.kept.begin(), {{glob, precision}});
  }

  BuildSettings settings_for(Numerics numerics) const {
    BuildSettings settings = settings_;
    settings.numerics = std::move(numerics);
    return settings;
  }

  Engine exact_engine(const GraphData& graph) const {
    BuildSettings settings = settings_for({.skips_padding = settings_.numerics.skips_padding});
    settings.tf32 = false;
    return build_in_memory(graph, settings, store_);
  }

  Trial reference() {
    progress_.update("choosing the precision: fp32");
    const Engine engine = exact_engine(graph_);
    batches_ = batches_of(options_.calibration, engine);
    for (const Tensors& batch : batches_) expected_.push_back(engine.run(batch));
    Numerics numerics = base(Precision::fp32);
    if (numerics.kept.empty()) return {numerics, 0, 0, time_of(engine)};
    // What the caller keeps may be in fewer bits, and is the answer even if it fails.
    add_ranges(numerics);
    return attempt(numerics);
  }

  Numerics with_large_layers_in(Precision precision) {
    Numerics numerics = base(Precision::fp16);
    add_ranges(numerics);
    if (!large_layers_)
      large_layers_ = layers_too_large(lowered_, settings_for(numerics), batches_, store_);
    for (const std::string& glob : *large_layers_) keep(numerics, glob, precision);
    return numerics;
  }

  void add_ranges(Numerics& numerics) const {
    if (!numerics.asks_for_eight_bits()) return;
    find_ranges(
        numerics, graph_, options_, [&] { return settings_.device.value(); }, store_);
  }

  double time_of(const Engine& engine) const {
    if (runtime_ == Runtime::other) return 0;
    Tensors inputs = batches_[0];
    for (const TensorSpec& input : engine.inputs()) {
      if (inputs.contains(input.name) && !input.is_shape)
        inputs[input.name] = copy_to(inputs[input.name], engine.device());
    }
    const auto run = [&] { engine.run(inputs); };
    // The first runs record a CUDA graph.
    for (int i = 0; i < 4 && is_cuda(); ++i) run();
    return measure(nullptr, nullptr, false, run);
  }

  Trial attempt(Numerics numerics) {
    progress_.update(formatted("choosing the precision: {}, with {} layers kept",
                               numerics.precision, numerics.kept.size()));
    const Engine engine = build_in_memory(graph_, settings_for(numerics), store_);
    Trial trial{std::move(numerics), 0};
    std::map<std::string, SampleErrors> errors;
    for (std::size_t i = 0; i < batches_.size(); ++i) {
      const std::optional<Tensors> found = results_of(engine, i);
      if (!found) return {trial.numerics, HUGE_VAL, i};
      for (const auto& [name, expected] : expected_[i])
        errors[name].add(found->at(name), expected, i, samples_in(batches_[i], engine));
    }
    for (const auto& [name, output] : errors)
      output.judge(trial, options_.tolerance.value_or(automatic_tolerance));
    trial.microseconds = time_of(engine);
    return trial;
  }

  // fp32 took the same batch, so any error is the lower precision's.
  std::optional<Tensors> results_of(const Engine& engine, std::size_t batch) const try {
    return engine.run(batches_[batch]);
  } catch (const Error&) {
    return std::nullopt;
  }

  bool is_faster(const Trial& trial) const {
    return runtime_ == Runtime::other || trial.microseconds * least_gain < best_.microseconds;
  }

  bool is_worth_mending(const Trial& trial) const { return !trial.passes() && is_faster(trial); }

  void consider(const Trial& trial) {
    if (trial.passes() && narrows_a_gemm(trial.numerics) && (is_faster(trial) || !best_.passes()))
      best_ = trial;
  }

  // Otherwise it gains nothing, whatever the noise in its time says.
  bool narrows_a_gemm(const Numerics& numerics) const {
    if (numerics.precision > Precision::bf16) return !quantized_gemms(lowered_, numerics).empty();
    return std::ranges::any_of(lowered_.nodes, [&](const GraphData::Node& node) {
      const auto keeps_it = [&](const Numerics::Kept& kept) {
        return kept.precision == Precision::fp32 && LayerPattern(kept.layers).match(node);
      };
      const bool is_gemm =
          node.definition->schema().has(Trait::absorbs_epilogue) || node.is("attention");
      return is_gemm && std::ranges::none_of(numerics.kept, keeps_it);
    });
  }

  void try_eight_bits(const Numerics& wider) {
    std::vector<Trial> trials;
    Numerics numerics = wider;
    for (const Precision precision : {Precision::int8, Precision::fp8}) {
      if (!has_precision(precision) || (precision == Precision::fp8 && runtime_ == Runtime::other))
        continue;
      numerics.precision = precision;
      if (!narrows_a_gemm(numerics)) return;
      if (trials.empty()) add_ranges(numerics);
      consider(trials.emplace_back(attempt(numerics)));
    }
    if (trials.empty()) return;
    const Trial& nearest = *std::ranges::min_element(trials, {}, &Trial::excess);
    if (is_worth_mending(nearest) && nearest.excess <= most_excess_to_mend)
      consider(mended(nearest, is_cuda() ? Precision::fp16 : Precision::fp32, 3));
  }

  Trial mended(Trial trial, Precision higher, int rounds) {
    for (int round = 0; round < rounds && is_worth_mending(trial); ++round) {
      const std::vector<Culprit> culprits = culprits_of(trial);
      double all = 0;
      for (const Culprit& culprit : culprits) all += culprit.squared_error;
      // The shares are estimates, so each round keeps at least twice as many layers as the last.
      const double wanted = all / (trial.excess * trial.excess);
      double left = all;
      int taken = 0;
      for (const Culprit& culprit : culprits) {
        if (taken >= 1 << round && left <= wanted) break;
        keep(trial.numerics, culprit.glob, higher);
        left -= culprit.squared_error;
        ++taken;
        // The layers after such a one may only be magnifying its error.
        if (round == 0 && 2 * culprit.squared_error > all) break;
      }
      if (taken == 0 || !narrows_a_gemm(trial.numerics)) break;
      trial = attempt(trial.numerics);
    }
    return trial;
  }

  struct Culprit {
    std::string glob;
    double squared_error;  ///< What it adds to that of its inputs.
  };

  // The layers that are not yet kept, from the worst. With 8 bits, only those that have them.
  std::vector<Culprit> culprits_of(const Trial& trial) {
    if (!probes_) {
      probes_.emplace(lowered_);
      exact_twin_ = exact_engine(probes_->graph());
    }
    const GraphData& graph = probes_->graph();
    const std::optional<Tensors> found =
        results_of(build_in_memory(graph, settings_for(trial.numerics), store_), trial.worst_batch);
    if (!found) return {};
    std::map<std::string, Distance> distances;
    for (const auto& [name, expected] : exact_twin_->run(batches_[trial.worst_batch]))
      distances[name].add(found->at(name), expected);

    const NodeTypes quantized = quantized_gemms(graph, trial.numerics);
    std::set<std::string> open;
    for (const GraphData::Node& node : graph.nodes) {
      if (trial.numerics.precision == Precision::fp16 || quantized.contains(node.name))
        open.insert(glob_for(node));
    }
    for (const Numerics::Kept& kept : trial.numerics.kept) open.erase(kept.layers);
    std::vector<Culprit> culprits;
    for (const ErrorGrowth& layer : probes_->growths(distances)) {
      const double error = std::min(layer.error, 1e3);
      const double inherited = std::isfinite(layer.error) ? error - layer.growth : 0;
      if (open.erase(layer.glob) > 0)
        culprits.push_back({layer.glob, error * error - inherited * inherited});
    }
    std::ranges::stable_sort(culprits, std::greater<>(), &Culprit::squared_error);
    return culprits;
  }

  const GraphData& graph_;
  const GraphData lowered_ = with_linears(graph_);
  BuildSettings settings_;
  const EngineOptions& options_;
  Runtime runtime_;
  const Store& store_;
  Progress progress_;
  std::vector<Tensors> batches_;
  std::vector<Tensors> expected_;
  std::optional<std::vector<std::string>> large_layers_;
  std::optional<LayerProbes> probes_;
  std::optional<Engine> exact_twin_;
  Trial best_;
};

}  // namespace

Numerics search_precisions(const GraphData& graph, const BuildSettings& settings,
                           const EngineOptions& options, Runtime runtime, const Store& store) {
  if (options.calibration.empty())
    fail("the precision auto needs sample inputs; give EngineOptions::calibration");
  if (options.tolerance && !(*options.tolerance >= 0))
    fail("a tolerance is 0 or more, not {}", *options.tolerance);
  Numerics numerics = about("choosing the precision", [&] {
    return PrecisionSearch(graph, settings, options, runtime, store).run();
  });
  if (!numerics.asks_for_eight_bits()) numerics.ranges.clear();
  return numerics;
}

void announce_choice(const Numerics& numerics) {
  std::vector<KeptLayer> kept;
  for (const Numerics::Kept& each : numerics.kept)
    kept.push_back({each.layers, to_string(each.precision)});
  inform(formatted(
      "auto chose {}{}", precision_options(to_string(numerics.precision), kept),
      numerics.asks_for_eight_bits() ? ", with these samples for EngineOptions::calibration" : ""));
}

}  // namespace opweld
