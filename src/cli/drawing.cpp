#include "cli/drawing.hpp"

#include <algorithm>
#include <cmath>

#include "core/files/file.hpp"
#include "core/files/new_file.hpp"
#include "engine/file/engine_file.hpp"
#include "tools/picture.hpp"

namespace opweld::cli {
namespace {

// Copies share the name of the step that they serve, so equal keys are taken in order.
using StepTimes = std::multimap<std::pair<std::string, std::string>, double>;

std::vector<std::optional<double>> times_of(std::span<const Step> steps, StepTimes times) {
  std::vector<std::optional<double>> found;
  for (const Step& step : steps) {
    const auto [first, end] = times.equal_range({step.name, step.op.name});
    found.push_back(first == end ? std::nullopt : std::optional(times.extract(first).mapped()));
  }
  return found;
}

// It draws the plan that was timed, which may be for other sizes than the typical ones.
void color_by_time(const Json& report, const Plan& plan, Picture& picture) {
  StepTimes times;
  double total = 0;
  double longest = 0;
  for (const Json& step : report.at("steps")) {
    const double time = step.at("us");
    times.emplace(std::pair<std::string, std::string>(step.at("name"), step.at("operator")), time);
    total += time;
    longest = std::max(longest, time);
  }
  const auto fit = [&](std::span<const Step> steps) {
    const auto untimed = std::ranges::count(times_of(steps, times), std::optional<double>());
    return std::ssize(steps) - 2 * untimed;
  };
  for (const ClassSteps& each : plan.classes) {
    if (fit(plan.steps_of(each.sizes)) > fit(picture.steps))
      picture.steps = plan.steps_of(each.sizes);
  }
  for (const std::optional<double>& time : times_of(picture.steps, times)) {
    picture.shades.push_back(
        time && longest > 0
            ? Shade{*time / longest, formatted("{:.1f} us, {:.1f}%", *time, 100 * *time / total)}
            : Shade());
  }
  picture.heading.push_back(
      formatted("colour is time: red is the longest step, {:.1f} us of {:.1f}", longest, total));
}

// The layer itself and, for `self.query+key`, `self.query` and `self.key`.
std::vector<std::string> layers_packed_in(const std::string& layer) {
  const std::size_t start = layer.rfind('.') + 1;
  std::vector<std::string> layers{layer};
  for (const std::string& name : split(layer.substr(start), '+'))
    layers.push_back(layer.substr(0, start) + name);
  return layers;
}

// A step that passes have fused has a new name, but is still in its layer.
void color_by_error(const Json& report, Picture& picture) {
  const auto layer_of = [](const std::string& node) { return node.substr(0, node.rfind('/')); };
  const double tolerance = report.at("tolerance");
  std::map<std::string, double> by_node;
  std::map<std::string, double> by_layer;
  for (const Json& tensor : report.at("tensors")) {
    const std::string node = tensor.at("node");
    const double error = tensor.at("error").is_null() ? HUGE_VAL : tensor.at("error").get<double>();
    by_node[node] = std::max(by_node[node], error);
    by_layer[layer_of(node)] = std::max(by_layer[layer_of(node)], error);
  }
  for (const Step& step : picture.steps) {
    Shade& shade = picture.shades.emplace_back();
    std::vector<double> errors;
    for (const std::string& layer : layers_packed_in(layer_of(step.name))) {
      if (by_layer.contains(layer)) errors.push_back(by_layer.at(layer));
    }
    if (errors.empty()) continue;
    const double error =
        by_node.contains(step.name) ? by_node.at(step.name) : std::ranges::max(errors);
    // Errors within the tolerance stay pale, and red is a thousand times the tolerance.
    const double share = error == 0 ? 0 : error / tolerance;
    shade = {share <= 1 ? share / 5 : 0.5 + std::log10(share) / 6, formatted("{:.3g}", error)};
  }
  picture.heading.push_back(
      formatted("colour is error: pale is within {:.3g}, and grey was not compared", tolerance));
  if (const Json& first = report.at("first_departure"); !first.is_null())
    picture.heading.push_back("the first to depart is " + first.get<std::string>());
}

void color_by(const Json& report, const Plan& plan, Picture& picture) try {
  if (report.contains("layers")) {
    color_by_error(report.at("layers"), picture);
  } else {
    color_by_time(report, plan, picture);
  }
  if (std::ranges::none_of(picture.shades, [](const Shade& each) { return each.heat.has_value(); }))
    fail("it measures none of this engine's steps");
} catch (const Json::exception&) {
  fail("it is not what bench --profile or run --reference prints with --json");
}

}  // namespace

Report draw_engine(const std::string& engine, const DrawingRequest& request) {
  if (!request.picture.ends_with(".svg"))
    throw UsageError("--draw takes a file that ends in .svg, not " + request.picture);
  const EngineFile file = read_engine_file(engine, map_file);
  Picture picture{{formatted("{}: {} on {}", Path(engine).filename(), file.recipe.precision,
                             file.recipe.target.identity.at(0).value)},
                  file.plan.typical_steps()};
  if (!request.colors.empty()) {
    const Buffer text = map_file(request.colors);
    about(request.colors, [&] { color_by(parse_json_object(text_of(text)), file.plan, picture); });
  }
  picture.shades.resize(picture.steps.size());
  write_file(request.picture, to_svg(file.plan, picture));
  return {{{"kind", "engine"}, {"file", request.picture}},
          formatted("wrote {}\n", request.picture)};
}

}  // namespace opweld::cli
