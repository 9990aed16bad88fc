#include <NvInfer.h>
#include <NvOnnxParser.h>

#include <mutex>

#include "core/interruption.hpp"
#include "core/progress.hpp"
#include "core/text.hpp"
#include "device/library.hpp"
#include "tensorrt/library/logger.hpp"
#include "tensorrt/tensorrt.hpp"

namespace opweld {
namespace {

using namespace tensorrt;

template <class T>
std::unique_ptr<T> made(void* object, const char* action) {
  require(object != nullptr, action);
  return std::unique_ptr<T>(static_cast<T*>(object));
}

Library open_library(const char* name) {
  const std::string file = formatted("lib{}.so.{}", name, NV_TENSORRT_MAJOR);
  const char* root = std::getenv("TENSORRT_ROOT");
  std::vector<Path> paths = root != nullptr ? library_paths({root}, file) : std::vector<Path>();
  for (const Path& folder : package_folders()) {
    if (std::error_code ignored; exists(folder / "tensorrt_libs", ignored))
      paths.push_back(folder / "tensorrt_libs" / file);
  }
  paths.emplace_back(file);
  return Library::open(
      formatted("TensorRT {}", NV_TENSORRT_MAJOR), paths,
      formatted("pip install 'tensorrt-cu13=={}.*', or set TENSORRT_ROOT to its folder",
                NV_TENSORRT_MAJOR));
}

class LibraryContext final : public TensorRt::Context {
 public:
  explicit LibraryContext(trt::IExecutionContext* context)
      : context_(made<trt::IExecutionContext>(context, "make an execution context")) {}

  void set_shape(const std::string& input, const Extents& shape) override {
    require(context_->setInputShape(input.c_str(), to_dims(shape)), "take the shape of ", input);
  }
  void set_address(const std::string& tensor, void* address) override {
    require(context_->setTensorAddress(tensor.c_str(), address), "take the memory of ", tensor);
  }
  Extents shape_of(const std::string& output) const override {
    const trt::Dims dims = context_->getTensorShape(output.c_str());
    require(dims.nbDims >= 0, "find the shape of ", output);
    return to_extents(dims);
  }
  std::int64_t most_bytes(const std::string& output) const override {
    const std::int64_t bytes = context_->getMaxOutputSize(output.c_str());
    require(bytes >= 0, "bound the size of ", output);
    return bytes;
  }
  void enqueue(Stream stream) override {
    require(context_->enqueueV3(static_cast<cudaStream_t>(stream)), "run the engine");
  }

 private:
  std::unique_ptr<trt::IExecutionContext> context_;
};

// Only from this version on does an engine tell which input an output must share memory with.
#define OPWELD_TELLS_ALIASES (NV_TENSORRT_MAJOR * 100 + NV_TENSORRT_MINOR >= 1015)

struct LibraryEngine final : TensorRt::Loaded {
  NetworkBinding binding(const std::string& tensor) const override {
    const char* name = tensor.c_str();
    require(engine->getTensorIOMode(name) != trt::TensorIOMode::kNONE, "find the tensor ", tensor);
    NetworkBinding found{to_ours(types, engine->getTensorDataType(name)),
                         engine->getTensorFormat(name) == trt::TensorFormat::kLINEAR,
                         engine->getTensorLocation(name) == trt::TensorLocation::kHOST};
#if OPWELD_TELLS_ALIASES
    if (const char* input = engine->getAliasedInputTensor(name)) found.aliased_input = input;
#endif
    return found;
  }

  std::unique_ptr<TensorRt::Context> context(bool runs) const override {
    using enum trt::ExecutionContextAllocationStrategy;
    const std::lock_guard lock(mutex);
    return std::make_unique<LibraryContext>(
        engine->createExecutionContext(runs ? kSTATIC : kUSER_MANAGED));
  }

  std::unique_ptr<trt::IRuntime> runtime;
  std::unique_ptr<trt::ICudaEngine> engine;
  mutable std::mutex mutex;
};

NetworkTensor describe(const trt::ITensor& tensor) {
  return about(tensor.getName(), [&] {
    return NetworkTensor{tensor.getName(), to_ours(types, tensor.getType()),
                         to_extents(tensor.getDimensions()),
                         tensor.isNetworkInput() && tensor.isShapeTensor()};
  });
}

bool waits(const trt::INetworkDefinition& network) {
  using enum trt::LayerType;
  for (std::int32_t i = 0; i < network.getNbLayers(); ++i) {
    const trt::LayerType type = network.getLayer(i)->getType();
    if (type == kNON_ZERO || type == kNMS || type == kTRIP_LIMIT || type == kCONDITION) return true;
  }
  return false;
}

void add_range(trt::IOptimizationProfile& profile, const NetworkTensor& input,
               const ShapeRange& range) {
  using enum trt::OptProfileSelector;
  for (const auto& [which, extents] :
       {std::pair(kMIN, range.min), {kOPT, range.opt}, {kMAX, range.max}}) {
    const char* name = input.name.c_str();
    const auto count = static_cast<std::int32_t>(extents.size());
#if NV_TENSORRT_MAJOR * 100 + NV_TENSORRT_MINOR >= 1011
    const bool took_values =
        input.is_shape && profile.setShapeValuesV2(name, which, extents.begin(), count);
#else
    const std::vector<std::int32_t> narrow(extents.begin(), extents.end());
    const bool took_values =
        input.is_shape && profile.setShapeValues(name, which, narrow.data(), count);
#endif
    require(input.is_shape ? took_values : profile.setDimensions(name, which, to_dims(extents)),
            "take the range of ", name);
  }
}

// The builder asks it, from any of its threads, whether to go on.
class Monitor final : public trt::IProgressMonitor {
 public:
  void phaseStart(const char*, const char*, std::int32_t) noexcept override {}
  void phaseFinish(const char*) noexcept override {}
  bool stepComplete(const char*, std::int32_t) noexcept override { return !poll_interruption(); }
};

class Installed final : public TensorRt {
 public:
  Installed() {
    try {
      // TensorRT's parser makes some of ONNX's operators from these.
      open_library("nvinfer_plugin")
          .get<bool(void*, const char*)>("initLibNvInferPlugins")(logger_, "");
    } catch (const Error&) {
      // TensorRT's own message names any plugin that is missing.
    }
  }

  std::string version() const override {
    const std::int32_t number = library.get<std::int32_t()>("getInferLibVersion")();
    return formatted("{}.{}.{}.{}", number / 10000, number / 100 % 100, number % 100,
                     library.get<std::int32_t()>("getInferLibBuildVersion")());
  }

  void load_plugins(const Path& file) const override { load_plugins_into(library, file); }
  void add_plugin(const Operator& op) const override { add_plugin_to(library, op); }

  BuiltNetwork build(const NetworkSource& source, const NetworkSettings& settings) const override {
    const auto builder = made<trt::IBuilder>(
        createInferBuilder_INTERNAL(logger_, NV_TENSORRT_VERSION), "start its builder");
#if NV_TENSORRT_MAJOR < 11
    constexpr unsigned flags =
        1U << static_cast<unsigned>(trt::NetworkDefinitionCreationFlag::kSTRONGLY_TYPED);
#else
    constexpr unsigned flags = 0;
#endif
    const auto network =
        made<trt::INetworkDefinition>(builder->createNetworkV2(flags), "make a network");
    // The parser holds the weights until the build is done.
    const std::unique_ptr<nvonnxparser::IParser> parser =
        source.fill ? nullptr : parse(source, *network);
    if (source.fill) source.fill(*network);

    BuiltNetwork built{.waits = waits(*network)};
    for (std::int32_t i = 0; i < network->getNbInputs(); ++i)
      built.inputs.push_back(describe(*network->getInput(i)));
    for (std::int32_t i = 0; i < network->getNbOutputs(); ++i)
      built.outputs.push_back(describe(*network->getOutput(i)));
    Monitor monitor;
    const auto config =
        made<trt::IBuilderConfig>(builder->createBuilderConfig(), "configure its builder");
    config->setProgressMonitor(&monitor);
    config->setPreviewFeature(trt::PreviewFeature::kALIASED_PLUGIN_IO_10_03, true);
    if (!settings.tf32) config->clearFlag(trt::BuilderFlag::kTF32);
    if (settings.workspace_bytes > 0)
      config->setMemoryPoolLimit(trt::MemoryPoolType::kWORKSPACE, settings.workspace_bytes);
    config->setBuilderOptimizationLevel(settings.optimization_level);
    trt::IOptimizationProfile* profile = builder->createOptimizationProfile();
    require(profile != nullptr, "make a profile");
    for (const NetworkTensor& input : built.inputs)
      add_range(*profile, input, settings.range_of(input));
    require(config->addOptimizationProfile(profile) >= 0, "take the ranges of shapes");

    Progress progress;
    progress.show("TensorRT is building the engine");
    const std::shared_ptr<trt::IHostMemory> plan(
        builder->buildSerializedNetwork(*network, *config));
    check_interruption();
    require(plan != nullptr, "build the engine");
    built.bytes = {plan->data(), static_cast<std::int64_t>(plan->size()), Device::cpu(), plan};
    return built;
  }

  std::unique_ptr<Loaded> load(std::string_view bytes) const override {
    auto loaded = std::make_unique<LibraryEngine>();
    loaded->runtime = made<trt::IRuntime>(createInferRuntime_INTERNAL(logger_, NV_TENSORRT_VERSION),
                                          "start its runtime");
    loaded->engine = made<trt::ICudaEngine>(
        loaded->runtime->deserializeCudaEngine(bytes.data(), bytes.size()), "load the engine");
    return loaded;
  }

 private:
  std::unique_ptr<nvonnxparser::IParser> parse(const NetworkSource& source,
                                               trt::INetworkDefinition& network) const {
    const auto create =
        open_library("nvonnxparser")
            .get<decltype(createNvOnnxParser_INTERNAL)>("createNvOnnxParser_INTERNAL");
    auto parser = made<nvonnxparser::IParser>(create(&network, logger_, NV_ONNX_PARSER_VERSION),
                                              "start its ONNX parser");
    if (parser->parse(source.onnx.data(), source.onnx.size(),
                      source.path.empty() ? nullptr : source.path.c_str()))
      return parser;
    for (int i = 0; i < parser->getNbErrors(); ++i)
      logger_->log(trt::ILogger::Severity::kERROR, parser->getError(i)->desc());
    require(false, "parse the ONNX");
    return nullptr;
  }

  Library library = open_library("nvinfer");
  OPWELD_IMPORT(createInferBuilder_INTERNAL);
  OPWELD_IMPORT(createInferRuntime_INTERNAL);
  trt::ILogger* logger_ = &Logger::get();
};

}  // namespace

const TensorRt& TensorRt::installed() {
  static const Installed& library = *new Installed;
  return library;
}

}  // namespace opweld
