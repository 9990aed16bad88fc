// The engine in a file. A plan that does not suit this machine is tuned again where that is enough.
// Otherwise the file's graph is built again, into the cache: the file itself is never changed.
#include <algorithm>

#include "builtins/builtins.hpp"
#include "core/digest.hpp"
#include "core/files/input_files.hpp"
#include "core/text.hpp"
#include "device/selection.hpp"
#include "engine/file/weight_digest.hpp"
#include "engine/network/network_operator.hpp"
#include "engine/open.hpp"
#include "engine/other_weights.hpp"
#include "engine/precision/samples.hpp"
#include "engine/taps.hpp"
#include "schedule/tuner.hpp"

namespace opweld {
namespace {

// All of a callback's tactic that the rest of a plan relies on.
std::string needs_of(const ResolvedTactic& tactic) {
  return wire::encode(ResolvedTactic{.name = tactic.name,
                                     .operands = tactic.operands,
                                     .guard = tactic.guard,
                                     .workspace = tactic.workspace,
                                     .body = tactic.body,
                                     .capturable = tactic.capturable,
                                     .numbers = tactic.numbers});
}

bool still_has(const Definition& definition, const Step& step, const ResolvedTactic& saved) try {
  const std::vector<ResolvedTactic> current = definition.tactics(step.request);
  return std::any_of(current.begin(), current.end(), [&](const ResolvedTactic& tactic) {
    return needs_of(tactic) == needs_of(saved);
  });
} catch (const Error&) {
  return false;
}

// A transposed matrix is far quicker to read in the order in which it is stored.
std::string digest_of_constants(const GraphData& graph) {
  std::vector<Tensor> stored;
  Hasher hasher;
  for (const GraphData::Value& value : graph.values) {
    for (const Tensor& part : value.parts) {
      const bool is_transposed = part.shape().size() == 2 && part.strides()[0] < part.strides()[1];
      stored.push_back(is_transposed ? part.permute({1, 0}) : part);
      hasher.add(is_transposed ? "T" : "N");
    }
  }
  return hasher.add(digest_of_weights(stored)).digest();
}

class FileOpener {
 public:
  FileOpener(const Path& path, const EngineOptions& options, const FindTensorRt& tensorrt)
      : path_(path),
        options_(options),
        cache_(options, tensorrt),
        // With other weights, the engine keeps none of the file's memory.
        file_(read_engine_file(path, has_other_weights(options) ? map_file : load_file)),
        operators_(cache_.operators()) {
    operators_.insert(operators_.end(), own_operators().begin(), own_operators().end());
  }

  Engine open() {
    check_labels();
    describe_this_machine();
    if (options_.rebuild || chooses_outputs(options_)) return rebuild();
    const std::vector<std::string> foreign = what_is_foreign();
    std::string outdated = foreign.empty() ? outdated_callback(file_.plan) : "";
    if (foreign.empty() && outdated.empty()) return load(file_);

    if (std::optional<EngineFile> rebuilt = cache_.find(now_.key, true)) {
      outdated = outdated_callback(rebuilt->plan);
      if (outdated.empty()) return load(*rebuilt);
      cache_.start_afresh();
    }
    if (outdated.empty()) {
      fail("it was built for other conditions: its {}; {}", join(foreign, "; its "), remedy());
    }
    warn(formatted("building {} again, since {}", path_, outdated));
    return rebuild();
  }

 private:
  void check_labels() const {
    check_file_options(options_);
    const auto check = [](const char* label, const std::string& found, const std::string& wanted) {
      if (wanted.empty() || wanted == found) return;
      fail("its {} is \"{}\", but \"{}\" is expected", label, found, wanted);
    };
    check("name", file_.recipe.name, options_.name);
    check("graph_version", file_.recipe.graph_version, options_.graph_version);
  }

  // The key leaves out the packs, since whoever opens the result may have none.
  void describe_this_machine() {
    const Recipe& then = file_.recipe;
    const bool is_converted = options_.backend.value_or(then.backend) != then.backend;
    now_ = {
        .name = then.name,
        .graph_version = then.graph_version,
        .precision = options_.precision.value_or(then.precision),
        .tf32 = options_.tf32 || then.tf32,
        .backend = options_.backend.value_or(then.backend),
        .workspace_bytes = is_converted ? options_.tensorrt.workspace_bytes : then.workspace_bytes,
        .optimization_level =
            is_converted ? options_.tensorrt.optimization_level : then.optimization_level};
    const std::string source = ranges_digest(options_);
    const Numerics numerics = with_options(then.numerics(), options_);
    now_.kept = numerics.kept;
    now_.skips_padding = numerics.skips_padding;
    // Other weights bring their own ranges, which do not make the plan foreign.
    now_.ranges_source =
        source.empty() || has_other_weights(options_) ? then.ranges_source : source;
    now_.ranges = numerics.ranges;
    const bool stays_on_cpu = !then.target.is_cuda() && !is_converted;
    const std::string device = options_.device != "auto" ? options_.device
                               : stays_on_cpu            ? "cpu"
                                                         : to_string(find_gpu());
    cache_.choose_device(device, now_);
    cache_.add_software(now_);
    now_.content = then.content;
    std::erase_if(now_.content, [](const Property& each) { return each.name == "source engine"; });
    now_.content.push_back({"source engine", then.key});
    now_.key = key_of(now_);
  }

  std::vector<std::string> what_is_foreign() const {
    const auto describe = [&](const Recipe& recipe) {
      Properties properties{{"precision", to_string(recipe.precision)},
                            {"tf32", recipe.tf32 ? "on" : "off"},
                            {"backend", to_string(recipe.backend)}};
      if (recipe.backend == Backend::tensorrt && !recipe.software.empty())
        properties.push_back(recipe.software.back());
      std::ranges::copy(precisions_of(recipe), std::back_inserter(properties));
      // A CPU engine holds no machine code, so any CPU runs it.
      const std::size_t count = recipe.target.is_cuda() ? recipe.target.identity.size() : 1;
      for (const Property& property : std::span(recipe.target.identity).first(count)) {
        properties.push_back({"device's " + property.name, property.value});
      }
      return properties;
    };
    std::vector<std::string> found = differences(describe(file_.recipe), describe(now_));
    // A driver runs the cubins of its own major version of CUDA, and of earlier ones.
    if (major_version(file_.recipe, "NVRTC") > major_version(now_, "CUDA driver") &&
        found.empty()) {
      found.emplace_back("kernels need a newer driver");
    }
    return found;
  }

  static std::int64_t major_version(const Recipe& recipe, std::string_view software) {
    for (const Property& property : recipe.software) {
      if (property.name == software) return parse_integer(property.value).value_or(0) / 1000;
    }
    return 0;
  }

  std::string remedy() const {
    const Recipe& then = file_.recipe;
    if (then.graph().outputs.empty()) return "build it again here from its ONNX or its network";
    std::string command =
        "to build it for these, set EngineOptions::rebuild, or run: opweld build " +
        shell_word(path_);
    if (now_.backend != then.backend) command += formatted(" --backend {}", now_.backend);
    if (options_.device != "auto") command += " --device " + options_.device;
    if (now_.precision != then.precision) command += formatted(" --precision {}", now_.precision);
    if (now_.tf32 && !then.tf32) command += " --tf32";
    if (precisions_of(now_) != precisions_of(then))
      command += " with these --keep, --calibrate, --range and --skip-padding";
    if (then.operators.empty()) return command;
    return formatted("{} --pack LIB (for {})", command,
                     join(then.operators, ", ", &Property::name));
  }

  // The code of a callback may have changed since memory was planned for it.
  std::string outdated_callback(const Plan& plan) const {
    for (const Step& step : plan.schedule.steps) {
      for (const ResolvedTactic& saved : step.tactics) {
        if (saved.body != ResolvedTactic::Body::callback || step.op.name == network_operator_name)
          continue;
        const auto is_it = [&](const DefinitionPointer& op) { return op->schema().id == step.op; };
        const bool is_gone = step.op.space() == "opweld" && std::ranges::none_of(operators_, is_it);
        if (!is_gone && still_has(*find_operator(operators_, step.op), step, saved)) continue;
        return formatted("the tactic {} of {} is not here, or has other needs now", saved.name,
                         step);
      }
    }
    return "";
  }

  Engine load(EngineFile& file) {
    Properties current = conditions_of(now_);
    for (const DefinitionPointer& op : operators_) current.push_back(property_of(*op));
    const auto is_cudnn = [](const Property& each) { return each.name == "cuDNN"; };
    if (std::ranges::any_of(file.recipe.software, is_cudnn)) current.push_back(cudnn_property());
    std::erase_if(current, [](const Property& each) { return each.name == "NVRTC"; });
    if (!differences(conditions_of(file.recipe), current).empty()) choose_again(file.plan);
    if (!has_other_weights(options_)) return cache_.load(std::move(file), false);
    if (now_.backend == Backend::native) return refit(file.plan);
    warn(formatted("building {} again, since only opweld's own plans take other weights", path_));
    return rebuild();
  }

  // The file's graph with the options' outputs and weights, which `now_` describes from here on.
  GraphData wanted_graph() {
    GraphData graph = graph_in(file_, operators_);
    if (chooses_outputs(options_)) {
      Taps(options_).finish(graph);
      std::erase_if(now_.content, [](const Property& each) { return each.name == "graph"; });
      now_.content.push_back({"graph", digest_of_graph(graph)});
      now_.key = key_of(now_);
    }
    if (has_other_weights(options_)) {
      now_.ranges_source = ranges_digest(options_);
      if (now_.numerics().asks_for_eight_bits() && now_.ranges_source.empty()) {
        fail(
            "its 8-bit ranges were calibrated for its own weights; for others, give "
            "EngineOptions::calibration or EngineOptions::ranges again");
      }
      take_other_weights(graph, options_);
      other_weights_ = digest_of_constants(graph);
      std::erase_if(now_.content, [](const Property& each) { return each.name == "weights"; });
      now_.content.push_back({"weights", other_weights_});
      now_.key = key_of(now_);
    }
    cache_.add_operators(graph, now_);
    return graph;
  }

  Engine refit(const Plan& precedent) {
    const GraphData graph = wanted_graph();
    return cache_.refit(now_, graph, precedent);
  }

  // What a callback chose is meaningful only to the same version of it and of its library.
  void choose_again(Plan& plan) const {
    Tuner tuner(cache_.device(), now_.target, cache_.store());
    Bindings typical = typical_bindings(plan);
    for (Step& step : plan.schedule.steps) {
      for (const Typical& own : step.request.typical) typical.set(own.symbol, own.value);
      for (ResolvedTactic& tactic : step.tactics) {
        if (tactic.choice.empty()) continue;
        Step trial = step;
        trial.tactics = {tactic};
        tactic.choice = tuner
                            .time(trial, find_operator(operators_, step.op), plan.schedule.images,
                                  typical, true)
                            .choice;
      }
    }
  }

  Engine rebuild() {
    const GraphData graph = wanted_graph();
    const bool changes = now_.precision != file_.recipe.precision ||
                         precisions_of(now_)[0] != precisions_of(file_.recipe)[0];
    if (changes && !has_other_weights(options_) && has_rounded_weights(file_)) {
      now_.warnings.push_back(formatted(
          "its source holds its weights in {}, so the {} engine has no more digits of them",
          file_.recipe.precision, now_.precision));
    }
    const auto check = [&] {
      if (has_other_weights(options_))
        require_unchanged(other_weights_, digest_of_constants(graph));
    };
    Engine engine = cache_.open(now_, {.graph = graph, .check = check});
    // Another process may have got there first, with other packs.
    if (engine.was_built() || outdated_callback(state_of(engine).plan()).empty()) return engine;
    cache_.start_afresh();
    return cache_.open(now_, {.graph = graph, .check = check});
  }

  const Path& path_;
  const EngineOptions& options_;
  EngineCache cache_;
  EngineFile file_;
  std::vector<DefinitionPointer> operators_;
  Recipe now_;
  std::string other_weights_;  ///< Their digest.
};

}  // namespace

void check_file_options(const EngineOptions& options) {
  if (!options.shapes.empty())
    fail(
        "an engine file keeps its ranges of shapes; to use EngineOptions::shapes, open the model "
        "instead");
  if (!options.constants.empty())
    fail(
        "an engine file keeps its inputs; to use EngineOptions::constants, open the ONNX file "
        "instead");
  if (!options.replace.empty())
    fail("an engine file keeps its layers; to use EngineOptions::replace, open the model instead");
}

bool has_rounded_weights(const EngineFile& file) {
  if (file.recipe.precision == Precision::fp32 && file.recipe.kept.empty()) return false;
  return std::ranges::any_of(file.recipe.graph().values, [](const SavedGraph::Value& value) {
    return value.home && size_of(value.home->dtype) < size_of(value.operand.dtype);
  });
}

GraphData graph_in(const EngineFile& file, const std::vector<DefinitionPointer>& operators) {
  const SavedGraph saved = file.recipe.graph();
  if (saved.outputs.empty())
    fail("it has no graph, since TensorRT built it from ONNX or a network; use that instead");
  return restore_graph(saved, operators, file.weights);
}

Engine open_engine_file(const Path& path, const EngineOptions& options,
                        const FindTensorRt& tensorrt) {
  const InputFiles inputs;
  add_input_files(options);
  FileOpener opener(path, options, tensorrt);
  return about(path, [&] {
    Engine engine = opener.open();
    check_expectations(engine, options);
    return engine;
  });
}

}  // namespace opweld
