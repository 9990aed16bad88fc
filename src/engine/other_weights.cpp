#include "engine/other_weights.hpp"

#include <cmath>

#include "core/convert.hpp"
#include "core/files/input_files.hpp"
#include "core/layout.hpp"
#include "core/text.hpp"
#include "engine/file/recipe.hpp"
#include "io/adapter.hpp"
#include "io/contents.hpp"
#include "io/model_folder.hpp"
#include "io/weight_names.hpp"
#include "onnx/import/import.hpp"
#include "opweld/device.hpp"

namespace opweld {
namespace {

constexpr std::size_t max_listed = 40;

// One float converts to another, but the steps of an fp8 weight mean nothing without their scale.
bool converts_to(DType given, DType own) {
  const auto is_wide = [](DType dtype) { return is_float(dtype) && size_of(dtype) > 1; };
  return given == own || (is_wide(given) && is_wide(own));
}

class WeightReplacer {
 public:
  explicit WeightReplacer(GraphData& graph) : graph_(graph), table_(graph.weight_table) {
    if (table_.weights.empty())
      fail("it has no weights by name, so it takes no others; build it from its model instead");
    for (const NamedWeight& weight : table_.weights) {
      names_.add(weight.name);
      by_name_[weight.name] = &weight;
    }
    for (const std::string& name : table_.unused) names_.add(name);
  }

  void take(const Weights& weights) {
    InputFiles::add(weights.tensors);
    compare_settings(weights.settings);
    WeightNames given;
    for (const auto& [name, tensor] : weights.tensors) given.add(name);
    for (const NamedWeight& weight : table_.weights) {
      if (const std::optional<std::string> name = given.find(weight.name)) {
        replace(weight, weights.tensors.at(*name));
      } else if (!weight.is_optional && weight.fixed_digest.empty()) {
        problems_.push_back(formatted("{} is missing", weight.name));
      }
    }
    // A folder's settings say which layers it has, so the rest are heads that the graph leaves out.
    if (weights.settings.empty() || table_.settings.empty()) {
      for (const auto& [name, tensor] : weights.tensors) {
        if (is_float(tensor.dtype()) && !is_pretraining_head(name)) find(name);
      }
    }
    finish(weights.source.empty() ? "the weights that were given do"
                                  : formatted("the weights in {} do", weights.source));
  }

  void take(const Adapter& adapter) {
    compare_settings(adapter.settings());
    Tensors base;
    for (const std::string& target : adapter.targets()) {
      if (const NamedWeight* weight = find(target)) base[target] = current(*weight);
    }
    for (const auto& [name, tensor] : adapter.changes_to(base)) {
      if (const NamedWeight* weight = find(name)) replace(*weight, tensor);
    }
    finish(formatted("the adapter in {} does", adapter.folder()));
  }

 private:
  void compare_settings(const std::map<std::string, std::string>& given) {
    Properties settings;
    for (const auto& [key, value] : given) settings.push_back({key, value});
    for (const std::string& difference : differences(settings, table_.settings))
      problems_.push_back("their " + difference);
  }

  // Null for one that the graph does not use, which is a problem unless its source had it too.
  const NamedWeight* find(const std::string& name) {
    const std::optional<std::string> own = names_.find(name);
    if (!own) problems_.push_back(formatted("{} is not a weight of the model", name));
    return own && by_name_.contains(*own) ? by_name_.at(*own) : nullptr;
  }

  // The elements of a constant, within a dense tensor of the whole weight.
  Tensor shown_in(const Tensor& whole, const NamedWeight::Shown& view) const {
    if (view.value < 0 || view.value >= std::ssize(graph_.values) ||
        !graph_.values[view.value].is_constant())
      fail("it is damaged: its weights name the value {}", view.value);
    return {whole.buffer(), whole.dtype(), evaluate(graph_.values[view.value].operand.shape, {}),
            Extents(view.strides), whole.offset() + view.offset};
  }

  // What no constant shows is lost, and is NaN so that nothing is computed from it unnoticed.
  Tensor current(const NamedWeight& weight) const {
    Tensor whole = Tensor::of<float>({}, {NAN}).broadcast_to(Extents(weight.shape)).converted(f32);
    for (const NamedWeight::Shown& view : weight.views) {
      const Tensor place = shown_in(whole, view);
      copy_elements(place.view(), graph_.values[view.value].parts[0].view());
    }
    return whole;
  }

  void replace(const NamedWeight& weight, Tensor given) {
    if (given.shape() != Extents(weight.shape) || !converts_to(given.dtype(), weight.dtype)) {
      return problems_.push_back(
          formatted("{} is {}, not {}{}", weight.name, given, weight.dtype, Extents(weight.shape)));
    }
    if (given.device().is_cuda() || !given.view().is_dense()) given = copy_to(given, Device::cpu());
    if (!weight.fixed_digest.empty() &&
        digest_of_elements(given, weight.dtype) != weight.fixed_digest) {
      return problems_.push_back(
          formatted("{} differs, but its values are built into the graph; save the model with it, "
                    "and open that",
                    weight.name));
    }
    for (const NamedWeight::Shown& view : weight.views) {
      const Tensor part = shown_in(given, view);
      graph_.values[view.value].parts = {part};
    }
  }

  void finish(const std::string& subject) const {
    if (problems_.empty()) return;
    const std::size_t listed = std::min(problems_.size(), max_listed);
    fail("{} not fit:\n  {}{}", subject, join(std::span(problems_).first(listed), "\n  "),
         listed < problems_.size() ? formatted("\n  and {} more", problems_.size() - listed) : "");
  }

  GraphData& graph_;
  const WeightTable& table_;
  WeightNames names_;
  std::map<std::string, const NamedWeight*> by_name_;
  std::vector<std::string> problems_;
};

}  // namespace

void take_other_weights(GraphData& graph, const EngineOptions& options) {
  if (!has_other_weights(options)) return;
  WeightReplacer replacer(graph);
  if (const auto* weights = std::get_if<Weights>(&options.weights)) return replacer.take(*weights);
  const Path path = locate_weights(std::get<Path>(options.weights));
  if (const std::optional<Adapter> adapter = Adapter::alone_at(path))
    return replacer.take(*adapter);
  replacer.take(path.extension() == ".onnx" ? onnx_weights(path) : map_weights(path));
}

}  // namespace opweld
