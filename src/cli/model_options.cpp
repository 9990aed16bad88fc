#include "cli/model_options.hpp"

#include <chrono>

#include "io/contents.hpp"
#include "tools/verify.hpp"

namespace opweld::cli {
namespace {

Attribute to_attribute(const Json& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_string()) return value.get<std::string>();
  if (value.is_number())
    return value.is_number_float() ? Attribute(value.get<double>()) : value.get<std::int64_t>();
  if (!value.is_array() || !std::all_of(value.begin(), value.end(), std::mem_fn(&Json::is_number)))
    fail("{} is not a number, a bool, a string or a list of numbers", json_text(value));
  if (std::any_of(value.begin(), value.end(), std::mem_fn(&Json::is_number_float)))
    return value.get<std::vector<double>>();
  return value.get<std::vector<std::int64_t>>();
}

// `name=value, ...`, whose values are JSON or words.
Attributes parse_attributes(std::string_view text) {
  Attributes attributes;
  std::string part;
  const auto take = [&] {
    const auto [key, given] = split_assignment("an attribute", std::exchange(part, ""));
    const std::string name(trimmed(key));
    const std::string value(trimmed(given));
    const bool is_word = !value.empty() &&
                         std::isalpha(static_cast<unsigned char>(value[0])) != 0 &&
                         value != "true" && value != "false";
    const Attribute parsed =
        is_word ? Attribute(value)
                : to_attribute(parse_json_object("{\"value\":" + value + "}").at("value"));
    if (!attributes.emplace(name, parsed).second) fail("{} is given twice", name);
  };
  bool is_quoted = false;
  bool is_listed = false;
  for (const char letter : text) {
    is_quoted ^= letter == '"';
    is_listed = letter == '[' || (is_listed && letter != ']');
    if (letter == ',' && !is_quoted && !is_listed) {
      take();
    } else {
      part.push_back(letter);
    }
  }
  if (!part.empty()) take();
  return attributes;
}

Replacement parse_replacement(const std::string& text, std::vector<Pack> packs) {
  const std::pair assignment = split_assignment("--replace", text);
  const std::string& call = assignment.second;
  const std::string name = call.substr(0, call.find('('));
  if (name.find("::") == std::string::npos || (name != call && !call.ends_with(')')))
    throw UsageError("--replace takes LAYER_GLOB=ns::op, not " + text);
  const Attributes attributes = parse_option("--replace", [&] {
    return name == call
               ? Attributes()
               : parse_attributes(call.substr(name.size() + 1, call.size() - name.size() - 2));
  });
  packs.push_back(builtins());
  for (const Pack& pack : packs) {
    if (name.starts_with(pack.name() + "::")) return {assignment.first, pack.op(name), attributes};
  }
  fail("--replace needs the pack that declares {}; pass it with --pack", name);
}

// FILE gives all its tensors. NAME=FILE gives its only one, or the one of that name.
Tensors read_input(const std::string& option, const std::string& text) {
  std::error_code ignored;
  const bool is_named = text.find('=') != std::string::npos && !exists(Path(text), ignored);
  if (!is_named && !text.ends_with(".npy")) return read_weights(text).tensors;
  const auto [name, file] = split_assignment((option + " of a .npy file").c_str(), text);
  if (file.ends_with(".npy")) return {{name, read_npy(file)}};
  const Tensors all = read_weights(file).tensors;
  const auto found = all.size() == 1 ? all.begin() : all.find(name);
  if (found != all.end()) return {{name, found->second}};
  fail("{} has no tensor called {}; it has {}", file, name,
       join(all, ", ", &Tensors::value_type::first));
}

}  // namespace

ModelOptions::ModelOptions(Parser& parser) {
  parser.required("MODEL", model_,
                  "An ONNX file, a Hugging Face folder or downloaded id, or an engine file");
  parser.option(
      "--weights", weights_,
      "A file or folder of other weights, or a LoRA adapter. An engine file keeps its plan");
  parser.option("--device", device_, "auto, cpu or cuda[:N]");
  parser.option("--precision", precision_,
                "fp32, fp16, bf16, int8, fp8, or auto for the fastest mix that stays within "
                "--tolerance on the samples (default: the types that the model states)");
  parser.option("--shape", shapes_, "NAME=MIN:OPT:MAX, as input_ids=1x1:8x128:64x512");
  parser.option("--constant", constants_,
                "A safetensors or .npz file, or NAME=FILE.npy: inputs of an ONNX file that are "
                "fixed to these");
  parser.option("--pack", packs_, "A pack that the model or --replace needs");
  parser.option(
      "--replace", replace_,
      "LAYER_GLOB=ns::op, or ns::op(name=value, ...): your operator in each layer's place");
  parser.option(
      "--tap", taps_,
      "A name or glob of layers, nodes or an ONNX file's tensors, to give as outputs too");
  parser.option("--only", only_,
                "A name or glob of outputs or inner tensors, to be the only outputs");
  parser.option("--keep", keep_,
                "LAYER_GLOB[=PRECISION]: layers that stay in fp32, or in that precision");
  parser.option(
      "--calibrate", calibrate_,
      "For int8 or fp8: sample inputs, on which to measure the range of each GEMM's input");
  parser.option("--range", ranges_,
                "LAYER_GLOB=LARGEST: the largest magnitude in the inputs of these GEMMs, in place "
                "of --calibrate");
  parser.option("--verify", verify_,
                "Sample inputs on which to compare the engine with its fp32 version");
  parser.option("--tolerance", tolerance_,
                "The largest relative L2 error that --verify, --reference and --precision auto "
                "accept (default: set by the precision)");
  parser.option("--name", name_,
                "Your name for the model. It is part of the cache key, and an engine file with "
                "another name is refused");
  parser.option("--graph-version", graph_version_,
                "Your version of the model. It is part of the cache key, and an engine file with "
                "another version is refused");
  parser.option("--backend", backend_, "native or tensorrt");
  parser.option("--workspace", workspace_, "For TensorRT: the most scratch memory, as 2GiB");
  parser.option("--optimization-level", level_, "For TensorRT: 0 to 5 (default: 3)");
  parser.option("--plugin", plugins_, "For TensorRT: a plugin library that is not a pack");
  parser.flag("--rebuild", rebuild_, "Build and tune even if the cache has the engine");
  parser.flag("--skip-padding", skip_padding_,
              "Compute only the tokens whose attention mask is not 0");
  parser.flag("--tf32", tf32_,
              "Let fp32 GEMMs and convolutions on a GPU use TF32, which has 10 bits of mantissa");
}

EngineOptions ModelOptions::options() const {
  EngineOptions options{.device = device_,
                        .tf32 = tf32_,
                        .rebuild = rebuild_,
                        .name = name_,
                        .graph_version = graph_version_,
                        .skip_padding = skip_padding_,
                        .taps = taps_,
                        .only = only_};
  parse_option("--device", [&] { return parse_device(device_); });
  if (!precision_.empty()) {
    options.precision = parse_option("--precision", [&] { return parse_precision(precision_); });
  }
  for (const std::string& text : shapes_) {
    const std::pair assignment = split_assignment("--shape", text);
    if (options.shapes.contains(assignment.first)) {
      throw UsageError("--shape gives " + assignment.first + " twice");
    }
    options.shapes[assignment.first] =
        parse_option("--shape", [&] { return parse_shape_range(assignment.second); });
  }
  if (!weights_.empty()) options.weights = Path(weights_);
  options.constants = read_inputs("--constant", constants_);
  for (const std::string& pack : packs_) options.packs.push_back(load_pack(pack));
  if (!backend_.empty())
    options.backend = parse_option("--backend", [&] { return parse_backend(backend_); });
  if (options.backend != Backend::tensorrt && !(workspace_.empty() && level_.empty())) {
    throw UsageError("--workspace and --optimization-level need --backend tensorrt");
  }
  if (!workspace_.empty()) {
    options.tensorrt.workspace_bytes =
        static_cast<std::int64_t>(std::min(parse_size("--workspace", workspace_), 1e18));
  }
  if (!level_.empty()) {
    const std::int64_t level = parse_integer(level_).value_or(-1);
    if (level < 0 || level > 5)
      throw UsageError("--optimization-level takes 0 to 5, not " + level_);
    options.tensorrt.optimization_level = static_cast<int>(level);
  }
  options.tensorrt.plugins.assign(plugins_.begin(), plugins_.end());
  add_layer_options(options);
  return options;
}

void ModelOptions::add_layer_options(EngineOptions& options) const {
  for (const std::string& text : replace_)
    options.replace.push_back(parse_replacement(text, options.packs));
  for (const std::string& text : keep_) {
    const std::pair assignment =
        split_assignment("--keep", text.find('=') == std::string::npos ? text + "=fp32" : text);
    options.keep.push_back({assignment.first, parse_option("--keep", [&] {
                              return parse_precision(assignment.second);
                            })});
  }
  for (const std::string& text : ranges_) {
    const auto [layers, largest] = split_assignment("--range", text);
    options.ranges.push_back({layers, parse_amount("--range", largest)});
  }
  if (!calibrate_.empty()) options.calibration = read_inputs("--calibrate", {calibrate_});
  if (options.precision == Precision::automatic) {
    const Tensors samples = verify_.empty() ? Tensors() : read_inputs("--verify", {verify_});
    options = for_gate(std::move(options), samples, tolerance());
  } else if (tolerance() && verify_.empty() && !is_tolerance_claimed_) {
    throw UsageError("--tolerance needs --verify, --precision auto, or run's --reference");
  }
}

std::optional<double> ModelOptions::tolerance() const {
  return tolerance_.empty() ? std::nullopt : std::optional(parse_amount("--tolerance", tolerance_));
}

std::optional<double> ModelOptions::claim_tolerance() {
  is_tolerance_claimed_ = true;
  return tolerance();
}

void ModelOptions::verify(Report& report, const EngineOptions& options) const {
  if (verify_.empty()) return;
  const Verdict verdict =
      opweld::verify(model_, read_inputs("--verify", {verify_}), options, tolerance());
  Json layers = Json::array();
  for (const Verdict::Layer& layer : verdict.layers)
    layers.push_back({{"name", layer.name}, {"error", layer.error}, {"growth", layer.growth}});
  report.json["verify"] = {{"passed", verdict.passed()},
                           {"tolerance", verdict.tolerance},
                           {"outputs", verdict.outputs},
                           {"layers", layers}};
  report.text += to_string(verdict);
  report.ok = verdict.passed();
}

Engine ModelOptions::open(Report& report) const {
  EngineOptions chosen = options();
  // Starting CUDA is no part of opening an engine.
  if (device_ != "auto") find_device(device_);
  const auto start = std::chrono::steady_clock::now();
  Engine engine = open_engine(model_, chosen);
  const double seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  report.json = {
      {"cache", engine.was_built() ? "built" : "hit"}, {"key", engine.key()},
      {"device", to_string(engine.device())},          {"precision", to_string(engine.precision())},
      {"backend", to_string(engine.backend())},        {"open_seconds", seconds},
      {"peak_host_bytes", host_bytes("VmHWM:")}};
  for (const LayerPrecision& kept : engine.kept())
    report.json["keep"].push_back(formatted("{}={}", kept.layers, kept.precision));
  report.text = formatted("{} the {} engine for {} ({}) in {:.2f} s\n",
                          engine.was_built() ? "built" : "opened", engine.precision(),
                          engine.device(), target_of(engine.device()).identity[0].value, seconds);
  chosen.rebuild = false;
  verify(report, chosen);
  return engine;
}

bool ModelOptions::rebuild_if_engine_file() {
  std::error_code ignored;
  const bool is_one =
      std::filesystem::is_regular_file(model_, ignored) && !model_.ends_with(".onnx");
  rebuild_ |= is_one && weights_.empty();
  return is_one;
}

Weights read_tensors(const Path& path) {
  return path.extension() == ".npy" ? Weights{{{path.stem(), read_npy(path)}}} : map_weights(path);
}

std::pair<std::string, std::string> split_assignment(const char* option, const std::string& text) {
  const std::size_t at = text.find('=');
  if (at == 0 || at == std::string::npos) {
    throw UsageError(formatted("{} takes NAME=VALUE, not {}", option, text));
  }
  return {text.substr(0, at), text.substr(at + 1)};
}

Tensors read_inputs(const std::string& option, const std::vector<std::string>& inputs) {
  Tensors tensors;
  for (const std::string& input : inputs) {
    Tensors read = read_input(option, input);
    tensors.merge(read);
    if (!read.empty()) throw UsageError(option + " gives " + read.begin()->first + " twice");
  }
  return tensors;
}

Json describe(const Tensors& tensors) {
  Json json = Json::object();
  for (const auto& [name, tensor] : tensors) {
    json[name] = {{"dtype", to_string(tensor.dtype())},
                  {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())}};
  }
  return json;
}

Json describe(const std::vector<Property>& properties) {
  Json json = Json::object();
  for (const Property& property : properties) json[property.name] = property.value;
  return json;
}

}  // namespace opweld::cli
