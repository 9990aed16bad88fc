// Only translation: Plugin decides everything.
#include "hosts/tensorrt/creators.hpp"

#include <limits>

#include "hosts/plugin.hpp"

namespace opweld::tensorrt {
namespace {

using FieldType = trt::PluginFieldType;
using Severity = trt::ILogger::Severity;

constexpr std::string_view state_field = "opweld_state";

// The headers ask for sizes of i32. NVIDIA's own samples give i64 from this version on.
constexpr std::int32_t first_with_wide_sizes = 101500;

constexpr std::pair<FieldType, DType> field_types[] = {
    {FieldType::kFLOAT16, f16}, {FieldType::kBF16, bf16},   {FieldType::kFLOAT32, f32},
    {FieldType::kFLOAT64, f64}, {FieldType::kINT8, i8},     {FieldType::kINT16, i16},
    {FieldType::kINT32, i32},   {FieldType::kINT64, i64},   {FieldType::kCHAR, u8},
    {FieldType::kUNKNOWN, u8},  {FieldType::kINT8, boolean}};

Attribute to_attribute(const trt::PluginField& field) {
  Attribute value;
  value.dtype = to_ours(field_types, field.type);
  value.kind = field.type == FieldType::kCHAR      ? Attribute::Kind::string
               : field.type == FieldType::kUNKNOWN ? Attribute::Kind::bytes
                                                   : Attribute::Kind::array;
  if (field.length > 0)
    value.data.assign(static_cast<const char*>(field.data), field.length * size_of(value.dtype));
  if (field.type == FieldType::kCHAR && value.data.ends_with('\0')) value.data.pop_back();
  return value;
}

// TensorRT's callbacks cannot throw, so an error is logged and `failure` returned.
template <class Result, class Body>
Result guarded(Log log, Result failure, const Body& body) noexcept try {
  return body();
} catch (const std::exception& error) {
  log(Severity::kERROR, error.what());
  return failure;
}

PluginTensor to_tensor(const trt::PluginTensorDesc& desc) {
  const DType dtype = to_ours(types, desc.type);
  return {dtype, to_ours(layouts, desc.format), dtype == i8 && desc.scale > 0 ? desc.scale : 1,
          to_extents(desc.dims)};
}

PluginTensor to_tensor(const trt::DynamicPluginTensorDesc& desc) {
  PluginTensor tensor = to_tensor(desc.desc);
  tensor.opt = tensor.max = tensor.shape;
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.shape[axis] >= 0) continue;
    tensor.opt[axis] = std::max<std::int64_t>(desc.opt.d[axis], 0);
    tensor.max[axis] = desc.max.d[axis];
  }
  return tensor;
}

// Its pointers die when getOutputShapes returns.
class Expressions final : public PluginShapes {
 public:
  explicit Expressions(trt::IExprBuilder& builder) : builder_(builder) {}

  Plugin::Numbers read(const trt::DimsExprs* given, std::int32_t count) {
    Plugin::Numbers numbers;
    for (const trt::DimsExprs& dims : std::span(given, count)) {
      numbers.emplace_back();
      for (const auto* each : std::span(dims.d, dims.nbDims)) numbers.back().push_back(keep(each));
    }
    return numbers;
  }

  void write(const std::vector<int>& numbers, trt::DimsExprs& dims) const {
    dims.nbDims = 0;
    for (const int number : numbers) dims.d[dims.nbDims++] = all_[number];
  }

 private:
  std::optional<std::int64_t> constant_value(int number) const override {
    return all_[number]->isConstant() ? std::optional(all_[number]->getConstantValue())
                                      : std::nullopt;
  }
  int declare_size(int output, int typical, int upper) override {
    return keep(builder_.declareSizeTensor(output, *all_[typical], *all_[upper]));
  }
  int constant(std::int64_t value) override { return keep(builder_.constant(value)); }
  int apply(Operation operation, int a, int b) override {
    using enum trt::DimensionOperation;
    constexpr std::array theirs{kSUM, kSUB, kPROD, kFLOOR_DIV, kMIN, kMAX, kEQUAL, kLESS};
    return keep(
        builder_.operation(theirs.at(static_cast<std::size_t>(operation)), *all_[a], *all_[b]));
  }

  int keep(const trt::IDimensionExpr* expression) {
    if (expression == nullptr) throw Error("TensorRT refused an expression for an output's shape");
    all_.push_back(expression);
    return static_cast<int>(all_.size()) - 1;
  }

  trt::IExprBuilder& builder_;
  std::vector<const trt::IDimensionExpr*> all_;
};

class PluginV3 final : public trt::IPluginV3,
                       public trt::IPluginV3OneCore,
                       public trt::IPluginV3OneBuildV2,
                       public trt::IPluginV3OneRuntime {
 public:
  PluginV3(const Plugin& plugin, Log log)
      : plugin_(plugin), log_(log), timing_id_(plugin.timing_id()), metadata_(plugin.describe()) {}

  trt::IPluginCapability* getCapabilityInterface(trt::PluginCapabilityType type) noexcept override {
    if (type == trt::PluginCapabilityType::kBUILD)
      return static_cast<trt::IPluginV3OneBuildV2*>(this);
    if (type == trt::PluginCapabilityType::kCORE) return static_cast<trt::IPluginV3OneCore*>(this);
    return type == trt::PluginCapabilityType::kRUNTIME
               ? static_cast<trt::IPluginV3OneRuntime*>(this)
               : nullptr;
  }

  trt::IPluginV3* clone() noexcept override {
    return guarded<trt::IPluginV3*>(log_, nullptr, [&] {
      auto copy = std::make_unique<PluginV3>(plugin_, log_);
      copy->tactics_ = tactics_;
      return copy.release();
    });
  }
  trt::IPluginV3* attachToContext(trt::IPluginResourceContext*) noexcept override {
    return clone();
  }

  const char* getPluginName() const noexcept override { return plugin_.hosted().name.c_str(); }
  const char* getPluginVersion() const noexcept override {
    return plugin_.hosted().version.c_str();
  }
  const char* getPluginNamespace() const noexcept override {
    return plugin_.hosted().space.c_str();
  }
  const char* getTimingCacheID() noexcept override { return timing_id_.c_str(); }
  const char* getMetadataString() noexcept override { return metadata_.c_str(); }
  std::int32_t getNbOutputs() const noexcept override {
    return static_cast<std::int32_t>(plugin_.output_count());
  }
  std::int32_t getAliasedInput(std::int32_t output) noexcept override {
    return plugin_.aliased_input(output);
  }
  std::int32_t getFormatCombinationLimit() noexcept override {
    return std::numeric_limits<std::int16_t>::max();
  }

  std::int32_t getOutputDataTypes(trt::DataType* outputs, std::int32_t output_count,
                                  const trt::DataType* inputs,
                                  std::int32_t input_count) const noexcept override {
    return status([&] {
      std::vector<DType> given;
      for (const trt::DataType type : std::span(inputs, input_count))
        given.push_back(to_ours(types, type));
      const std::vector<DType> found = plugin_.output_types(given);
      for (std::int32_t i = 0; i < output_count; ++i) outputs[i] = to_theirs(types, found.at(i));
    });
  }

  std::int32_t getOutputShapes(const trt::DimsExprs* inputs, std::int32_t input_count,
                               const trt::DimsExprs* shapes, std::int32_t shape_count,
                               trt::DimsExprs* outputs, std::int32_t output_count,
                               trt::IExprBuilder& builder) noexcept override {
    return status([&] {
      Expressions host(builder);
      const Plugin::Numbers extents = host.read(inputs, input_count);
      const Plugin::Numbers found =
          plugin_.output_shapes(extents, host.read(shapes, shape_count), host);
      for (std::int32_t i = 0; i < output_count; ++i) host.write(found.at(i), outputs[i]);
    });
  }

  bool supportsFormatCombination(std::int32_t position, const trt::DynamicPluginTensorDesc* all,
                                 std::int32_t input_count, std::int32_t) noexcept override {
    return guarded(log_, false, [&] {
      const trt::PluginTensorDesc& last = all[position].desc;
      return find_ours(types, last.type) && find_ours(layouts, last.format) &&
             plugin_.supports(read(all, position + 1, all, 0), input_count);
    });
  }

  std::int32_t configurePlugin(const trt::DynamicPluginTensorDesc* inputs, std::int32_t input_count,
                               const trt::DynamicPluginTensorDesc* outputs,
                               std::int32_t output_count) noexcept override {
    return status([&] {
      tactics_ = plugin_.configure(read(inputs, input_count, outputs, output_count)).tactics;
    });
  }

  std::size_t getWorkspaceSize(const trt::DynamicPluginTensorDesc* inputs, std::int32_t input_count,
                               const trt::DynamicPluginTensorDesc* outputs,
                               std::int32_t output_count) const noexcept override {
    return guarded<std::size_t>(log_, 0, [&] {
      return plugin_.configure(read(inputs, input_count, outputs, output_count)).workspace;
    });
  }

  std::int32_t getNbTactics() noexcept override {
    return static_cast<std::int32_t>(tactics_.size());
  }
  std::int32_t getValidTactics(std::int32_t* tactics, std::int32_t count) noexcept override {
    if (count != getNbTactics()) return 1;
    std::copy(tactics_.begin(), tactics_.end(), tactics);
    return 0;
  }
  std::int32_t setTactic(std::int32_t tactic) noexcept override {
    plugin_.set_tactic(tactic);
    return 0;
  }

  const trt::PluginFieldCollection* getFieldsToSerialize() noexcept override {
    return guarded<const trt::PluginFieldCollection*>(log_, nullptr, [&] {
      saved_ = plugin_.save();
      field_ = {state_field.data(), saved_.data(), FieldType::kUNKNOWN,
                static_cast<std::int32_t>(saved_.size())};
      fields_ = {1, &field_};
      return &fields_;
    });
  }

  std::int32_t onShapeChange(const trt::PluginTensorDesc* inputs, std::int32_t input_count,
                             const trt::PluginTensorDesc* outputs,
                             std::int32_t output_count) noexcept override {
    return status([&] {
      plugin_.prepare(read(inputs, input_count, outputs, output_count));
      addresses_.resize(input_count + output_count);
    });
  }

  std::int32_t enqueue(const trt::PluginTensorDesc* input_descs,
                       const trt::PluginTensorDesc* output_descs, const void* const* inputs,
                       void* const* outputs, void* workspace,
                       cudaStream_t stream) noexcept override {
    return status([&] {
      // Only onShapeChange tells how many inputs there are.
      const auto input_count = static_cast<std::int32_t>(addresses_.size()) - getNbOutputs();
      if (input_count < 0) throw Error(metadata_ + ": enqueue came before onShapeChange");
      std::copy_n(const_cast<void* const*>(inputs), input_count, addresses_.begin());
      std::copy_n(outputs, getNbOutputs(), addresses_.begin() + input_count);
      const std::string fault =
          plugin_.enqueue(read(input_descs, input_count, output_descs, getNbOutputs()), addresses_,
                          workspace, stream);
      if (!fault.empty()) log_(Severity::kWARNING, ("in an earlier run, " + fault).c_str());
    });
  }

 private:
  template <class Body>
  std::int32_t status(const Body& body) const noexcept {
    return guarded(log_, 1, [&] {
      body();
      return 0;
    });
  }

  template <class Desc>
  PluginTensors read(const Desc* inputs, std::int32_t input_count, const Desc* outputs,
                     std::int32_t output_count) const {
    tensors_.clear();
    for (const Desc& desc : std::span(inputs, input_count)) tensors_.push_back(to_tensor(desc));
    for (const Desc& desc : std::span(outputs, output_count)) tensors_.push_back(to_tensor(desc));
    return tensors_;
  }

  // Mutable, because the plugin records facts in calls that TensorRT declares const.
  mutable Plugin plugin_;
  mutable std::vector<PluginTensor> tensors_;
  Log log_;
  std::string timing_id_;
  std::string metadata_;
  std::vector<std::int32_t> tactics_;
  std::vector<void*> addresses_;
  std::string saved_;
  trt::PluginField field_;
  trt::PluginFieldCollection fields_{};
};

class Creator final : public trt::IPluginCreatorV3One {
 public:
  Creator(const HostedOperator& hosted, Host host) : hosted_(hosted), host_(std::move(host)) {
    for (const auto& [name, value] : hosted.attributes) {
      const bool is_bytes = value.kind == Attribute::Kind::bytes;
      fields_.emplace_back(name.c_str(), nullptr,
                           is_bytes ? FieldType::kUNKNOWN : to_theirs(field_types, value.dtype),
                           value.kind == Attribute::Kind::scalar ? 1 : 0);
    }
    collection_ = {static_cast<std::int32_t>(fields_.size()), fields_.data()};
  }

  const char* getPluginName() const noexcept override { return hosted_.name.c_str(); }
  const char* getPluginVersion() const noexcept override { return hosted_.version.c_str(); }
  const char* getPluginNamespace() const noexcept override { return hosted_.space.c_str(); }
  const trt::PluginFieldCollection* getFieldNames() noexcept override { return &collection_; }

  trt::IPluginV3* createPlugin(const char*, const trt::PluginFieldCollection* fields,
                               trt::TensorRTPhase) noexcept override {
    return guarded<trt::IPluginV3*>(host_.log, nullptr, [&] {
      Attributes given;
      for (std::int32_t i = 0; fields != nullptr && i < fields->nbFields; ++i) {
        const trt::PluginField& field = fields->fields[i];
        if (field.name != nullptr && (field.data != nullptr || field.length == 0))
          given[field.name] = to_attribute(field);
      }
      const auto saved = given.find(state_field);
      Plugin plugin = saved != given.end() ? Plugin(hosted_, host_.device, saved->second.data)
                                           : Plugin(hosted_, host_.device, given);
      if (host_.version() < first_with_wide_sizes) plugin.narrow_sizes();
      return std::make_unique<PluginV3>(plugin, host_.log).release();
    });
  }

 private:
  const HostedOperator& hosted_;
  Host host_;
  std::vector<trt::PluginField> fields_;
  trt::PluginFieldCollection collection_{};
};

}  // namespace

std::unique_ptr<trt::IPluginCreatorV3One> make_creator(const HostedOperator& hosted, Host host) {
  return std::make_unique<Creator>(hosted, std::move(host));
}

}  // namespace opweld::tensorrt
