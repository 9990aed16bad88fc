// What TensorRT's adapter decides, with no TensorRT.
#include "hosts/plugin.hpp"

#include <future>

#include "core/integer.hpp"
#include "hosts/packs.hpp"

namespace opweld::test {
namespace {

// Each expression is its value, and only those that the test calls constant are.
class Values final : public PluginShapes {
 public:
  int keep(std::int64_t value, bool is_constant = false) {
    all.emplace_back(value, is_constant);
    return static_cast<int>(all.size()) - 1;
  }
  std::optional<std::int64_t> constant_value(int number) const override {
    return all[number].second ? std::optional(all[number].first) : std::nullopt;
  }
  int declare_size(int, int, int upper) override { return upper; }

  std::vector<std::pair<std::int64_t, bool>> all;

 private:
  int constant(std::int64_t value) override { return keep(value, true); }
  int apply(Operation operation, int left, int right) override {
    const std::int64_t a = all[left].first;
    const std::int64_t b = all[right].first;
    if (operation == Operation::floor_divide) return keep(floor_divide(a, b));
    return keep(std::array<std::int64_t, 8>{a + b, a - b, a * b, 0, std::min(a, b), std::max(a, b),
                                            a == b, a < b}
                    .at(static_cast<std::size_t>(operation)));
  }
};

PluginTensor ranged(std::int64_t opt, std::int64_t max) {
  return {f32, Layout::linear, 1, {-1}, {opt}, {max}};
}

PluginTensor described(const Tensor& tensor) {
  return {tensor.dtype(), Layout::linear, 1, tensor.shape()};
}

class Plugins : public OnDevice {
 protected:
  static Plugin make(const std::string& name, const Attributes& attributes = {}) {
    return {hosted(name), GetParam().kind, attributes};
  }

  static std::vector<double> run(Plugin& plugin, const Tensors& ordered,
                                 std::int64_t workspace = 0) {
    std::vector<PluginTensor> tensors;
    std::vector<void*> addresses;
    for (const auto& [name, tensor] : ordered) {
      tensors.push_back(described(tensor));
      addresses.push_back(tensor.data());
    }
    const Tensor scratch = allocate(u8, {workspace}, GetParam());
    plugin.enqueue(tensors, addresses, workspace > 0 ? scratch.data() : nullptr, nullptr);
    return values_of(ordered.rbegin()->second);
  }
};
INSTANTIATE_ON_DEVICES(Plugins);

TEST_P(Plugins, KeepAnAttributeOfEitherWidthThroughSavingAndRefuseShortState) {
  for (const Attribute& k :
       {Attribute(std::vector<std::int32_t>{-3}), Attribute(-3), Attribute("-3")}) {
    Plugin built = make("hosted::Unique", {{"k", k}, {"scale", std::vector{0.1F}}, {"table", ""}});
    built.configure(std::vector{ranged(2, 2), ranged(2, 2)});
    const std::string saved = built.save();
    Plugin loaded(hosted("hosted::Unique"), GetParam().kind, std::string_view(saved));
    EXPECT_EQ(loaded.describe(), "hosted::Unique(k=-3, scale=0.1, table=[], tag=<0 bytes>)");
    EXPECT_THAT(run(loaded, {{"x", put(floats({2}, {10, 20}))}, {"y", put(counting({2}))}}, 256),
                ElementsAre(-2, -1));
    EXPECT_REFUSED(Plugin(hosted("hosted::Unique"), GetParam().kind,
                          std::string_view(saved).substr(0, saved.size() - 1)),
                   "cut short");
    EXPECT_REFUSED(Plugin(hosted("hosted::Unique", 2), GetParam().kind, std::string_view(saved)),
                   "it is that of hosted::Unique (version 1)");
  }
  EXPECT_REFUSED(make("hosted::Unique", {{"k", std::vector{1.5F}}}), "hosted::Unique: ");
  EXPECT_REFUSED(make("demo::circ_pad"), "pads");
  EXPECT_NE(make("demo::add_scalar").timing_id(),
            make("demo::add_scalar", {{"value", 2}}).timing_id());
}

TEST_P(Plugins, AskForTheirOwnWorkspaceAtTheLargestShape) {
  const auto workspace = [](std::int64_t max) {
    return make("hosted::Unique").configure(std::vector{ranged(1, max), ranged(1, max)}).workspace;
  };
  hosted("hosted::Unique");
  auto other = std::async(std::launch::async, workspace, 4096);
  EXPECT_EQ(workspace(4), 256);
  EXPECT_EQ(workspace(1000), 4096);
  EXPECT_EQ(other.get(), 16384);
  Plugin plugin = make("hosted::Unique");
  plugin.configure(std::vector{ranged(1, 4), ranged(1, 4)});
  EXPECT_REFUSED(run(plugin, {{"x", put(counting({99}))}, {"y", put(counting({99}))}}, 256),
                 "needs a workspace of 512 bytes");
}

TEST_P(Plugins, TellTypesWithNoShapesAndShapesWithNoTypes) {
  EXPECT_THAT(make("demo::normalize_channels").output_types({f16}), ElementsAre(f16, f32));
  EXPECT_THAT(make("hosted::tile").output_types({f32}), ElementsAre(f32));
  EXPECT_REFUSED(make("demo::masked_mean_pool").output_types({f32, i8}), "mask must be i32 or i64");
  for (std::int64_t n = 1; n < 14; ++n) {
    Values host;
    const auto shapes =
        make("hosted::tile").output_shapes({{host.keep(n)}}, {{host.keep(4)}}, host);
    const Tensor expected = hosted("hosted::tile").op({counting({n}), integers({1}, {4})})[0];
    EXPECT_EQ(Extents({host.all[shapes[0][0]].first, host.all[shapes[0][1]].first}),
              expected.shape());
  }
}

TEST_P(Plugins, FindAShapeInputAgainInTheirOutputsExtent) {
  Plugin plugin = make("hosted::tile");
  Values host;
  plugin.output_shapes({{host.keep(3, true)}}, {{host.keep(1)}}, host);
  const std::int64_t workspace =
      plugin
          .configure(std::vector<PluginTensor>{{f32, Layout::linear, 1, {3}, {3}, {3}},
                                               {f32, Layout::linear, 1, {-1, 1}, {3, 1}, {99, 1}}})
          .workspace;
  EXPECT_THAT(run(plugin, {{"x", put(counting({3}))}, {"y", put(counting({5, 1}))}}, workspace),
              ElementsAre(0, 1, 2, 0, 1));
}

TEST_P(Plugins, OfferOnlyTheLayoutsThatATacticTakes) {
  const auto supports = [](const char* name, const std::vector<std::pair<DType, Layout>>& first) {
    std::vector<PluginTensor> tensors;
    for (const auto& [dtype, layout] : first) tensors.push_back({dtype, layout, 1, {1, 3, -1, 2}});
    Plugin plugin = make(name);
    plugin.output_types({f32});
    return plugin.supports(tensors, 1);
  };
  EXPECT_TRUE(supports("demo::normalize_channels", {{f16, Layout::hwc8}, {f16, Layout::hwc8}}));
  EXPECT_FALSE(supports("demo::normalize_channels", {{f16, Layout::hwc8}, {f16, Layout::linear}}));
  EXPECT_FALSE(supports("demo::add_scalar", {{f16, Layout::hwc8}}));
  EXPECT_FALSE(supports("demo::add_scalar", {{f16, Layout::chw32}}));
  EXPECT_FALSE(supports("demo::add_scalar", {{f16, Layout::linear}, {f32, Layout::linear}}));
  EXPECT_FALSE(supports("demo::non_zero", {{i32, Layout::linear}}));
}

TEST(Plugin, OffersEveryCombinationOfSevenPositions) {
  Plugin plugin(hosted("hosted::last"), Device::Kind::cpu, Attributes());
  plugin.output_types(std::vector(7, f32));
  for (int bits = 0; bits < 128; ++bits) {
    std::vector<PluginTensor> tensors;
    for (int i = 0; i < 8; ++i)
      tensors.push_back({(bits >> i & 1) != 0 ? f16 : f32, Layout::linear, 1, {2}});
    EXPECT_TRUE(plugin.supports(tensors, 7));
  }
}

TEST_P(Plugins, AreRightInPlaceWhetherOrNotThePointersAreEqual) {
  for (const bool is_shared : {true, false}) {
    const Tensor x = put(floats({2}, {1, 2}));
    const Tensor y = is_shared ? x : put(counting({2}));
    Plugin first = make("demo::inplace_add", {{"value", 2}});
    Plugin second = make("demo::inplace_add", {{"value", 4}});
    EXPECT_EQ(first.aliased_input(0), 0);
    EXPECT_EQ(make("demo::inplace_add", {{"opweld_aliases", 0}}).aliased_input(0), -1);
    run(first, {{"x", x}, {"y", y}});
    EXPECT_THAT(run(second, {{"x", y}, {"y", x}}), ElementsAre(7, 8));
  }
}

TEST_P(Plugins, AllocateNothingAsShapesChangeOncePrepared) {
  Plugin plugin = make("demo::swiglu");
  plugin.configure(std::vector(3, ranged(4, 100)));
  const Tensor x = put(counting({100}));
  const Tensor y = put(counting({100}));
  std::vector tensors(3, described(x));
  const std::vector addresses{x.data(), x.data(), y.data()};
  plugin.enqueue(tensors, addresses, nullptr, nullptr);
  const std::int64_t before = allocation_count();
  for (std::int64_t n = 0; n < 100; ++n) {
    for (PluginTensor& tensor : tensors) tensor.shape = {n};
    plugin.prepare(tensors);
    plugin.enqueue(tensors, addresses, nullptr, nullptr);
  }
  EXPECT_EQ(allocation_count(), before);
  tensors[1].shape = {5};
  EXPECT_REFUSED(plugin.enqueue(tensors, addresses, nullptr, nullptr),
                 "demo::swiglu: the shapes do not broadcast");
}

TEST_P(Plugins, AHostCallLeavesItsInputsAloneAndSizesItsOutputs) {
  std::map<std::size_t, Tensor> outputs;
  const auto make_output = [&](std::size_t index, DType dtype, const Extents& shape) {
    return outputs[index] = allocate(dtype, shape, GetParam());
  };
  const Tensor x = put(floats({2, 2}, {0, 5, 7, 0}));
  HostCall(hosted("demo::inplace_add"), {}).run({x}, GetParam(), nullptr, make_output);
  EXPECT_THAT(values_of(outputs[0]), ElementsAre(1, 6, 8, 1));
  HostCall(hosted("demo::non_zero"), {}).run({x}, GetParam(), nullptr, make_output);
  EXPECT_THAT(values_of(outputs[0]), ElementsAre(0, 1, 1, 0));
  EXPECT_THAT(values_of(outputs[1]), ElementsAre(2));
}

}  // namespace
}  // namespace opweld::test
