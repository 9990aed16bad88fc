#include "hosts/tensorrt/host.hpp"

#include "core/integer.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "schedule/reformat.hpp"
#include "schedule/runner.hpp"

namespace opweld::test {
namespace {

using namespace tensorrt;
using Descs = std::vector<trt::DynamicPluginTensorDesc>;

// An extent at the layer's own shapes, which are its opt, and at its max.
class Expression final : public trt::IDimensionExpr, trt::apiv::VDimensionExpr {
 public:
  Expression(std::int64_t opt, std::int64_t max, bool is_fixed, bool is_size = false)
      : opt(opt), max(max), is_fixed(is_fixed), is_size(is_size) {
    mImpl = this;
  }
  ~Expression() noexcept override = default;

  static const Expression& of(const trt::IDimensionExpr& expression) {
    return static_cast<const Expression&>(expression);
  }
  bool isConstant() const override { return is_fixed; }
  std::int64_t getConstantValue() const override { return is_fixed ? opt : INT64_MIN; }
  bool isSizeTensor() const override { return is_size; }

  std::int64_t opt;
  std::int64_t max;
  bool is_fixed;
  bool is_size;
};

class ExpressionBuilder final : public trt::IExprBuilder, trt::apiv::VExprBuilder {
 public:
  ExpressionBuilder() { mImpl = this; }
  ~ExpressionBuilder() noexcept override = default;

  // Larger by a multiple of 12, so that the remainders by small numbers stay.
  trt::DimsExprs given(const Extents& extents, bool keeps_ones) {
    trt::DimsExprs dims{};
    for (const std::int64_t extent : extents) {
      dims.d[dims.nbDims++] =
          extent == 1 && keeps_ones ? constant(1) : &all_.emplace_back(extent, extent + 12, false);
    }
    return dims;
  }

  const trt::IDimensionExpr* constant(std::int64_t value) override {
    return &all_.emplace_back(value, value, true);
  }

  const trt::IDimensionExpr* operation(trt::DimensionOperation op, const trt::IDimensionExpr& first,
                                       const trt::IDimensionExpr& second) override {
    const auto apply = [op](std::int64_t a, std::int64_t b) -> std::int64_t {
      using enum trt::DimensionOperation;
      switch (op) {
        case kSUM: return a + b;
        case kPROD: return a * b;
        case kMAX: return std::max(a, b);
        case kMIN: return std::min(a, b);
        case kSUB: return a - b;
        case kEQUAL: return a == b ? 1 : 0;
        case kLESS: return a < b ? 1 : 0;
        case kFLOOR_DIV: return floor_divide(a, b);
        default: return ceil_divide(a, b);
      }
    };
    const Expression& a = Expression::of(first);
    const Expression& b = Expression::of(second);
    if (a.is_size || b.is_size) return nullptr;
    return &all_.emplace_back(apply(a.opt, b.opt), apply(a.max, b.max), a.is_fixed && b.is_fixed);
  }

  const trt::IDimensionExpr* declareSizeTensor(std::int32_t, const trt::IDimensionExpr& opt,
                                               const trt::IDimensionExpr& upper) override {
    EXPECT_LE(Expression::of(opt).opt, Expression::of(upper).opt);
    return &all_.emplace_back(Expression::of(upper).opt, Expression::of(upper).max, false, true);
  }

 private:
  std::deque<Expression> all_;
};

template <class Interface>
Interface& capability(trt::IPluginV3& plugin, trt::PluginCapabilityType type) {
  return *static_cast<Interface*>(plugin.getCapabilityInterface(type));
}

trt::IPluginV3OneRuntime& runtime_of(trt::IPluginV3& plugin) {
  return capability<trt::IPluginV3OneRuntime>(plugin, trt::PluginCapabilityType::kRUNTIME);
}

class Builder {
 public:
  Builder(trt::IPluginCreatorV3One& creator, const HostedLayer& layer, Order order)
      : layer_(layer), order_(order), inputs_(static_cast<std::int32_t>(layer.inputs.size())) {
    const trt::PluginFieldCollection fields{static_cast<std::int32_t>(layer.fields.size()),
                                            layer.fields.data()};
    plugin_.reset(creator.createPlugin(std::string("a layer with a long name").c_str(), &fields,
                                       trt::TensorRTPhase::kBUILD));
    if (!plugin_) fail("the plugin was not created");
    EXPECT_EQ(build().getInterfaceInfo().major, 2);
    outputs_ = build().getNbOutputs();
    descs_.resize(inputs_ + outputs_);
  }

  std::vector<BuiltLayer> run() {
    if (order_ == Order::shapes_first) {
      const trt::DynamicPluginTensorDesc first{
          {to_dims(layer_.inputs[0].shape()), to_theirs(types, layer_.inputs[0].dtype())}};
      EXPECT_TRUE(build().supportsFormatCombination(0, &first, inputs_, outputs_));
      ask_shapes();
    }
    ask_types();
    if (order_ != Order::shapes_first) ask_shapes();
    try_formats(0);
    return built_;
  }

 private:
  trt::IPluginV3OneBuildV2& build() {
    if (order_ == Order::cloned_each_time) plugin_.reset(plugin_->clone());
    return capability<trt::IPluginV3OneBuildV2>(*plugin_, trt::PluginCapabilityType::kBUILD);
  }

  void ask_types() {
    std::vector<trt::DataType> all(descs_.size());
    for (std::int32_t i = 0; i < inputs_; ++i) all[i] = to_theirs(types, layer_.inputs[i].dtype());
    ASSERT_EQ(build().getOutputDataTypes(&all[inputs_], outputs_, all.data(), inputs_), 0);
    for (std::size_t i = 0; i < all.size(); ++i) descs_[i].desc.type = all[i];
  }

  void ask_shapes() {
    ExpressionBuilder expressions;
    std::vector<trt::DimsExprs> all;
    for (const Tensor& input : layer_.inputs) all.push_back(expressions.given(input.shape(), true));
    all.resize(descs_.size());
    const trt::DimsExprs values = expressions.given(std::span(layer_.shape_input), false);
    if (build().getOutputShapes(all.data(), inputs_, &values, values.nbDims > 0 ? 1 : 0,
                                &all[inputs_], outputs_, expressions) != 0) {
      fail("the plugin gave no shapes");
    }
    for (std::size_t i = 0; i < all.size(); ++i) {
      trt::DynamicPluginTensorDesc& desc = descs_[i];
      desc.desc.scale = -1;
      desc.desc.dims.nbDims = desc.min.nbDims = desc.opt.nbDims = desc.max.nbDims = all[i].nbDims;
      for (std::int32_t axis = 0; axis < all[i].nbDims; ++axis) {
        const Expression& extent = Expression::of(*all[i].d[axis]);
        desc.desc.dims.d[axis] = extent.is_fixed ? extent.opt : -1;
        desc.min.d[axis] = desc.opt.d[axis] = extent.opt;
        desc.max.d[axis] = extent.max;
        if (extent.is_size) sized_axes_.emplace_back(i, axis);
      }
    }
  }

  // Only the entries up to `position` exist, so that ASan sees a look at a later one.
  void try_formats(std::int32_t position) {
    if (position == std::ssize(descs_)) return time_tactics();
    for (int format = 0; format <= static_cast<int>(trt::TensorFormat::kDHWC); ++format) {
      descs_[position].desc.format = static_cast<trt::TensorFormat>(format);
      const Descs first(descs_.begin(), descs_.begin() + position + 1);
      if (build().supportsFormatCombination(position, first.data(), inputs_, outputs_))
        try_formats(position + 1);
    }
  }

  void time_tactics() {
    ASSERT_EQ(build().configurePlugin(descs_.data(), inputs_, &descs_[inputs_], outputs_), 0);
    std::vector<std::int32_t> tactics(build().getNbTactics());
    ASSERT_EQ(build().getValidTactics(tactics.data(), static_cast<std::int32_t>(tactics.size())),
              0);
    EXPECT_THAT(tactics, Not(testing::Contains(0)));
    if (tactics.empty()) tactics.push_back(0);
    for (const std::int32_t tactic : tactics) {
      BuiltLayer& layer = built_.emplace_back(BuiltLayer{{}, sized_axes_, tactic});
      layer.workspace =
          build().getWorkspaceSize(descs_.data(), inputs_, &descs_[inputs_], outputs_);
      for (const trt::DynamicPluginTensorDesc& desc : descs_)
        layer.tensors.emplace_back(desc.desc).dims = desc.opt;
      const trt::PluginFieldCollection* fields = runtime_of(*plugin_).getFieldsToSerialize();
      ASSERT_EQ(fields->nbFields, 1);
      layer.field_name = fields->fields[0].name;
      layer.saved.assign(static_cast<const char*>(fields->fields[0].data),
                         fields->fields[0].length);
    }
  }

  const HostedLayer& layer_;
  Order order_;
  std::int32_t inputs_;
  std::int32_t outputs_ = 0;
  std::unique_ptr<trt::IPluginV3> plugin_;
  Descs descs_;
  std::vector<std::pair<std::size_t, std::size_t>> sized_axes_;
  std::vector<BuiltLayer> built_;
};

Operand operand_of(const trt::PluginTensorDesc& desc) {
  Operand operand = dense_operand(to_ours(types, desc.type), to_shape(to_extents(desc.dims)));
  operand.layout = to_ours(layouts, desc.format);
  operand.strides = layout_strides(operand.shape, operand.layout);
  return operand;
}

}  // namespace

std::vector<BuiltLayer> build_layer(trt::IPluginCreatorV3One& creator, const HostedLayer& layer,
                                    Order order) {
  return Builder(creator, layer, order).run();
}

std::unique_ptr<trt::IPluginV3> load_layer(trt::IPluginCreatorV3One& creator,
                                           const BuiltLayer& built) {
  // No alignment is promised.
  const std::string shifted = " " + built.saved;
  const trt::PluginField field(built.field_name.c_str(), &shifted[1],
                               trt::PluginFieldType::kUNKNOWN,
                               static_cast<std::int32_t>(built.saved.size()));
  const trt::PluginFieldCollection fields{1, &field};
  const std::unique_ptr<trt::IPluginV3> loaded(
      creator.createPlugin("layer", &fields, trt::TensorRTPhase::kRUNTIME));
  return std::unique_ptr<trt::IPluginV3>(loaded ? runtime_of(*loaded).attachToContext(nullptr)
                                                : nullptr);
}

std::vector<Tensor> run_layer(trt::IPluginV3& plugin, const HostedLayer& layer,
                              const BuiltLayer& built, Device device) {
  const auto inputs = static_cast<std::int32_t>(layer.inputs.size());
  std::vector<Tensor> memory;
  std::vector<void*> addresses;
  for (const trt::PluginTensorDesc& desc : built.tensors) {
    const Tensor bytes = counting({stored_bytes(operand_of(desc)).value()}, u8);
    if (std::ssize(memory) < inputs) {
      reformat_on_host(view_of(operand_of(desc), {}, bytes.data()),
                       layer.inputs[memory.size()].view());
    }
    memory.push_back(copy_to(bytes, device));
    addresses.push_back(bytes.view().size() > 0 ? memory.back().data() : nullptr);
  }
  std::vector<trt::PluginTensorDesc> descs = built.tensors;
  for (const auto& [tensor, axis] : built.sized_axes) descs[tensor].dims.d[axis] = -1;
  const Tensor workspace = allocate(u8, {static_cast<std::int64_t>(built.workspace)}, device);

  const auto gpu = gpu_of(device);
  const Gpu::Scope scope(gpu.get());
  const Handle stream = gpu ? gpu->new_stream() : nullptr;
  trt::IPluginV3OneRuntime& runtime = runtime_of(plugin);
  std::int32_t status = runtime.setTactic(built.tactic);
  status |= runtime.onShapeChange(descs.data(), inputs, &descs[inputs],
                                  static_cast<std::int32_t>(descs.size()) - inputs);
  const auto enqueue = [&] {
    status |= runtime.enqueue(descs.data(), &descs[inputs], addresses.data(), &addresses[inputs],
                              built.workspace > 0 ? workspace.data() : nullptr,
                              static_cast<cudaStream_t>(stream.get()));
  };
  const Handle graph = gpu ? gpu->capture(stream.get(), enqueue) : nullptr;
  if (gpu) {
    gpu->replay(graph, stream.get());
  } else {
    enqueue();
  }
  std::vector<Tensor> outputs;
  for (std::size_t i = inputs; i < memory.size() && status == 0; ++i) {
    const Operand operand = operand_of(built.tensors[i]);
    const Tensor bytes = copy_to(memory[i], Device::cpu(), stream.get());
    outputs.push_back(Tensor::empty(operand.dtype, evaluate(operand.shape, {})));
    reformat_on_host(outputs.back().view(), view_of(operand, {}, bytes.data()));
  }
  return outputs;
}

}  // namespace opweld::test
