#include "cli/drawing.hpp"
#include "cli/model_options.hpp"
#include "cli/pass_report.hpp"
#include "core/option_names.hpp"
#include "device/nvrtc.hpp"
#include "engine/loaded_engine.hpp"
#include "tools/packs/inspect_path.hpp"

namespace opweld::cli {
namespace {

Report describe_code(const Inspection& item) {
  const Manifest& manifest = item.manifest;
  Report report{parse_json_object(manifest.text()), "", item.problems.empty()};
  if (manifest.digest.empty()) report.json = {{"images", report.json["images"]}};
  report.json.update({{"kind", item.kind}, {"problems", Json::array()}, {"ok", report.ok}});
  if (item.kind == "pack") {
    report.json["hosts"] = item.hosts;
    report.text += formatted("hosts: {}\n", join(item.hosts));
  }
  if (!manifest.digest.empty()) {
    std::string tools = "opweld " + manifest.opweld_version;
    if (manifest.nvrtc_version > 0)
      tools += " with NVRTC " + cuda_version_text(manifest.nvrtc_version);
    if (manifest.nvcc_version > 0) tools += " and nvcc " + cuda_version_text(manifest.nvcc_version);
    if (!manifest.triton_version.empty()) tools += " with Triton " + manifest.triton_version;
    report.text += formatted("built by {}\ndigest: {}\n", tools, manifest.digest);
  }
  for (const std::string& signature : manifest.operators) report.text += signature + "\n";
  std::vector<std::vector<std::string>> table{
      {"target", "kernel", "registers", "shared", "parameters"}};
  for (const Manifest::Entry& image : manifest.images) {
    for (const KernelFacts& kernel : image.kernels) {
      table.push_back({formatted("sm_{}{}{}", image.architecture, image.is_specific ? "a" : "",
                                 image.is_ptx ? " PTX" : ""),
                       kernel.entry, std::to_string(kernel.registers),
                       std::to_string(kernel.shared_bytes), join(kernel.parameters)});
    }
  }
  if (table.size() > 1) report.text += aligned_table(table);
  for (const Problem& problem : item.problems) {
    report.json["problems"].push_back(
        {{"kind", to_string(problem.kind)}, {"file", problem.file}, {"detail", problem.detail}});
    report.text += formatted("{}: {}: {}\n", problem.kind, problem.file, problem.detail);
  }
  return report;
}

Report describe_wheel(const std::map<std::string, Inspection>& items) {
  Report report{{{"kind", "wheel"}}};
  for (const auto& [name, item] : items) {
    const Report part = describe_code(item);
    report.json["members"][name] = part.json;
    report.text += formatted("\n{}: {}\n{}", name, item.kind, part.text);
    report.ok &= part.ok;
  }
  report.json["ok"] = report.ok;
  return report;
}

std::string limits_text(const Extents& largest) {
  return formatted("[{}]", join(largest, ",", [](std::int64_t extent) {
                     return extent > std::int64_t{1} << 48U ? "any" : std::to_string(extent);
                   }));
}

Report describe_engine(const EngineFile& file) {
  const Recipe& recipe = file.recipe;
  const Plan& plan = file.plan;
  std::vector<std::string> warnings;
  std::ranges::transform(recipe.warnings, std::back_inserter(warnings), in_callers_spelling);
  Report report{{{"kind", "engine"},
                 {"key", recipe.key},
                 {"precision", to_string(recipe.precision)},
                 {"device", describe(recipe.target.identity)},
                 {"conditions", describe(conditions_of(recipe))},
                 {"capture_obstacle", plan.schedule.capture_obstacle()},
                 {"warnings", warnings},
                 {"arena_bytes", plan.arena_bytes},
                 {"live_bytes", live_bytes(plan)},
                 {"constant_bytes", plan.constant_bytes}},
                formatted("key: {}\n", recipe.key)};
  for (const Property& condition : conditions_of(recipe)) {
    if (!condition.value.empty())
      report.text += formatted("{}: {}\n", condition.name, condition.value);
  }
  for (const std::string& warning : warnings) report.text += "warning: " + warning + "\n";
  report.text += formatted("memory: {} of constants, and {} for each execution\n",
                           size_text(plan.constant_bytes), size_text(plan.arena_bytes));
  if (!plan.slots.empty()) report.text += "an execution takes more as the shapes need it\n";
  if (recipe.target.is_cuda() && !plan.schedule.capture_obstacle().empty()) {
    report.text += formatted("it cannot be captured: {}\n", plan.schedule.capture_obstacle());
  }
  for (const std::string side : {"input", "output"}) {
    for (const TensorSpec& spec : specs_of(plan, side == "input" ? plan.inputs : plan.outputs)) {
      const auto list = [](const Extents& shape) {
        return std::vector(shape.begin(), shape.end());
      };
      report.json[side + "s"][spec.name] = {
          {"dtype", to_string(spec.dtype)}, {"shape", to_string(spec.shape)},
          {"optional", spec.optional},      {"min", list(spec.range.min)},
          {"opt", list(spec.range.opt)},    {"max", list(spec.range.max)}};
      report.text +=
          formatted("{} {}: {}{}, from {} to {}{}\n", side, spec.name, spec.dtype, spec.shape,
                    spec.range.min, limits_text(spec.range.max), spec.optional ? ", optional" : "");
    }
  }
  for (const ClassSteps& each : plan.classes) {
    report.json["plans"].push_back(
        {{"for", to_string(each.sizes)}, {"steps", each.end - each.first}});
    report.text += formatted("a plan of {} steps for {}{}\n", each.end - each.first, each.sizes,
                             &each == plan.classes.data() ? ", which is listed below" : "");
  }
  for (const Step& step : plan.typical_steps()) {
    report.json["steps"].push_back(
        {{"name", step.name}, {"operator", step.op.name}, {"tactic", step.tactics.at(0).name}});
  }
  report.text += describe_steps(plan);
  return report;
}

Report describe_weights(const Weights& weights) {
  Report report{{{"kind", "weights"},
                 {"tensors", describe(weights.tensors)},
                 {"metadata", weights.metadata},
                 {"skipped", weights.skipped}}};
  for (const auto& [key, value] : weights.metadata) {
    report.text += formatted("{} = {}\n", key, value);
  }
  for (const auto& [name, tensor] : weights.tensors) {
    report.text += formatted("{}: {}\n", name, tensor);
  }
  for (const std::string& name : weights.skipped) report.text += name + ": not a tensor\n";
  return report;
}

class Inspect final : public Command {
 public:
  explicit Inspect(Parser& parser) {
    parser.required("FILE", file_, "An engine, pack, bundle, cubin, wheel or weights");
    parser.flag("--passes", passes_.lists_rules,
                "For an engine: each rule that fires on its graph, and why a near match does not");
    parser.option("--after", passes_.after, "For an engine: its graph after the pass of this name");
    parser.option("--pack", passes_.packs, "A pack that the graph needs");
    parser.option("--draw", drawing_.picture, "For an engine: the SVG file to draw its steps in");
    parser.option("--color", drawing_.colors,
                  "For --draw: a file with the JSON of bench --profile or of run --reference");
  }

  Report run() override {
    Report report = describe_file();
    report.text =
        formatted("{}: {}\n{}", file_, report.json["kind"].get<std::string>(), report.text);
    return report;
  }

 private:
  Report describe_file() const {
    const bool shows_passes = passes_.lists_rules || !passes_.after.empty();
    if (!drawing_.picture.empty()) {
      if (shows_passes) throw UsageError("--draw goes with neither --passes nor --after");
      return draw_engine(file_, drawing_);
    }
    if (!drawing_.colors.empty()) throw UsageError("--color needs --draw");
    if (shows_passes) return describe_passes(file_, passes_);
    const std::map<std::string, Inspection> items = inspect_code(file_);
    if (!items.empty()) {
      return items.size() == 1 && items.contains("") ? describe_code(items.at(""))
                                                     : describe_wheel(items);
    }
    std::error_code ignored;
    if (is_regular_file(Path(file_), ignored) &&
        (is_engine_file(text_of(map_file(file_))) || file_.ends_with(".engine"))) {
      return describe_engine(read_engine_file(file_, map_file));
    }
    if (file_.ends_with(".onnx")) {
      fail("{} is an ONNX model; inspect reads engines, packs, bundles, cubins, wheels and weights",
           file_);
    }
    return describe_weights(read_tensors(file_));
  }

  std::string file_;
  PassQuestion passes_;
  DrawingRequest drawing_;
};

}  // namespace

std::unique_ptr<Command> inspect_command(Parser& parser) {
  return std::make_unique<Inspect>(parser);
}

}  // namespace opweld::cli
