// The built packs, driven as TensorRT drives them. With no GPU they go as far as loading kernels,
// and the same adapter also runs in this program on the CPU bodies.
#include "device/library.hpp"
#include "hosts/tensorrt/creators.hpp"
#include "hosts/tensorrt/host.hpp"

namespace {

std::int32_t claimed_version = NV_TENSORRT_VERSION;

}  // namespace

extern "C" __attribute__((visibility("default"))) std::int32_t getInferLibVersion() noexcept {
  return claimed_version;
}

namespace opweld::test {
namespace {

using FieldType = trt::PluginFieldType;

class Logger final : public trt::ILogger {
 public:
  void log(Severity, const char* message) noexcept override { text += message; }
  std::string text;
};

class Finder final : public trt::ILoggerFinder {
 public:
  trt::ILogger* findLogger() override { return &logger; }
  Logger logger;
};

Finder finder;

std::span<trt::IPluginCreatorInterface* const> creators_in(const Path& pack) {
  const Library library = Library::open("a pack", {pack}, "");
  library.get<void(trt::ILoggerFinder*)>("setLoggerFinder")(&finder);
  std::int32_t count = 0;
  auto* const* first =
      library.get<trt::IPluginCreatorInterface* const*(std::int32_t&)>("getCreators")(count);
  return {first, static_cast<std::size_t>(count)};
}

trt::IPluginCreatorV3One& built_creator(const HostedOperator& op) {
  for (auto* each : creators_in(op.space == "demo" ? demo_pack_path() : hosted_pack_path())) {
    auto& creator = *static_cast<trt::IPluginCreatorV3One*>(each);
    if (creator.getPluginName() == op.name && creator.getPluginVersion() == op.version &&
        creator.getPluginNamespace() == op.space) {
      return creator;
    }
  }
  fail("the pack has no creator for {}", op.name);
}

std::unique_ptr<trt::IPluginCreatorV3One> cpu_creator(const HostedOperator& op) {
  const auto log = [](auto severity, const char* text) { finder.logger.log(severity, text); };
  return tensorrt::make_creator(op, {log, getInferLibVersion, Device::Kind::cpu});
}

struct Case {
  std::string name;
  HostedLayer layer;
  Attributes attributes;
  std::vector<std::optional<Tensor>> inputs;  ///< For the CPU body, if they are not the layer's.
  std::size_t variants_on_gpu = 1;            ///< At least this many layouts and tactics.
};

constexpr std::array<std::int32_t, 4> pads{1, 1, 2, 0};
constexpr std::int32_t zero = 0;
constexpr std::int32_t one = 1;
constexpr std::int64_t wide = (std::int64_t{1} << 40) + 3;
constexpr float two = 2;

std::vector<Case> cases() {
  const Tensor x = noise({2, 3, 4, 5}, 1);
  const Tensor half = x.converted(f16);
  const Tensor row = counting({7});
  const Tensor five = floats({1}, {5});
  return {{"demo::add_scalar",
           {{{"value", &two, FieldType::kFLOAT32, 1}}, {x.converted(bf16)}},
           {{"value", 2}}},
          {"demo::add_scalar", {{}, {counting({0, 4})}}},
          {"demo::circ_pad",
           {{{"pads", pads.data(), FieldType::kINT32, 4}}, {x}},
           {{"pads", {1, 1, 2, 0}}},
           {},
           2},
          {"demo::inplace_add", {{}, {x}}, {}, {}, 2},
          {"demo::masked_mean_pool",
           {{{"normalize", &zero, FieldType::kINT32, 1}},
            {noise({2, 3, 16}, 2).converted(f16), integers({2, 3}, {1, 1, 0, 1, 0, 0})}},
           {{"normalize", false}},
           {},
           2},
          {"demo::non_zero", {{}, {floats({2, 2}, {0, 5, 7, 0})}}},
          {"demo::non_zero", {{}, {counting({0, 4})}}},
          {"demo::normalize_channels", {{}, {half}}, {}, {}, 2},
          {"demo::scaled_rms_norm", {{}, {half, noise({1, 5}, 3).converted(f16)}}},
          {"demo::swiglu", {{}, {half, noise({1, 5}, 3).converted(f16)}}},
          {"hosted::tile", {{}, {row}, {4}}, {}, {row, integers({1}, {4})}},
          {"hosted::Unique",
           {{{"k", &wide, FieldType::kINT64, 1},
             {"tag", "a\0b", FieldType::kCHAR, 4},
             {"scale", "0.5", FieldType::kCHAR, 4},
             {"opweld_omitted", &one, FieldType::kINT32, 1}},
            {row, five, five}},
           {{"k", wide}, {"tag", Bytes(3)}, {"scale", 0.5}},
           {row, std::nullopt, five}}};
}

void expect_as_the_cpu_body(const std::vector<Tensor>& found, const Case& each) {
  std::vector<std::optional<Tensor>> inputs = each.inputs;
  for (const Tensor& input : each.layer.inputs) {
    if (each.inputs.empty()) inputs.emplace_back(clone(input));
  }
  const std::vector<Tensor> expected = hosted(each.name).op(inputs, each.attributes);
  ASSERT_EQ(found.size(), expected.size()) << finder.logger.text;
  for (std::size_t i = 0; i < found.size(); ++i) {
    const bool is_cut = each.name == "demo::non_zero" && i == 0;
    const Tensor got = is_cut ? found[i].slice(0, 0, expected[i].shape()[0]) : found[i];
    const double bound = size_of(got.dtype()) == 2 ? 4e-3 : 1e-6;
    EXPECT_EQ(compare(got, expected[i], {bound, bound}).mismatches, 0);
  }
}

class TensorRtHost : public OnDevice {};
INSTANTIATE_ON_DEVICES(TensorRtHost);

TEST_P(TensorRtHost, EachLayoutAndTacticGivesTheCpuBodysResultInEachOrderOfCalls) {
  for (const Case& each : cases()) {
    SCOPED_TRACE(each.name);
    const auto on_cpu = cpu_creator(hosted(each.name));
    trt::IPluginCreatorV3One& creator =
        GetParam().is_cuda() ? built_creator(hosted(each.name)) : *on_cpu;
    for (const Order order : {Order::usual, Order::shapes_first, Order::cloned_each_time}) {
      const std::vector<BuiltLayer> variants = build_layer(creator, each.layer, order);
      EXPECT_GE(variants.size(), GetParam().is_cuda() ? each.variants_on_gpu : 1)
          << finder.logger.text;
      for (const BuiltLayer& built : variants) {
        expect_as_the_cpu_body(
            run_layer(*load_layer(creator, built), each.layer, built, GetParam()), each);
      }
    }
  }
}

TEST_P(TensorRtHost, ASizeHasTheTypeThatTheHostsVersionTakes) {
  const Case each{"demo::non_zero", {{}, {floats({2, 2}, {0, 5, 7, 1})}}};
  const auto on_cpu = cpu_creator(hosted(each.name));
  for (const auto& [version, dtype] : {std::pair(100300, i32), {101500, i64}}) {
    claimed_version = version;
    auto& creator = GetParam().is_cuda() ? built_creator(hosted(each.name)) : *on_cpu;
    const BuiltLayer built = build_layer(creator, each.layer, Order::usual).at(0);
    const std::vector<Tensor> found =
        run_layer(*load_layer(creator, built), each.layer, built, GetParam());
    EXPECT_EQ(found.at(1).dtype(), dtype);
    expect_as_the_cpu_body(found, each);
  }
  claimed_version = NV_TENSORRT_VERSION;
}

TEST(TensorRtPack, RefusesArithmeticOnASizeByName) {
  const Pack pack("twice", [](PackBuilder& builder) {
    builder.op("pairs")
        .input("x", {f32})
        .output("y")
        .output("count")
        .shapes([](Signature& s) {
          s.output("y", f32, {2 * s.size_output("count", s.input("x").size(), 1)});
        })
        .cpu([](const Call&) {});
  });
  const HostedOperator op(pack.op("pairs"));
  finder.logger.text.clear();
  EXPECT_REFUSED(build_layer(*cpu_creator(op), {{}, {counting({4})}}, Order::usual), "no shapes");
  EXPECT_THAT(finder.logger.text,
              HasSubstr("twice::pairs: its output y needs 2*count, but TensorRT forbids"));
}

TEST(TensorRtPack, GoesThroughBothPhasesWithOrWithoutAGpu) {
  for (const Case& each : cases()) {
    SCOPED_TRACE(each.name);
    trt::IPluginCreatorV3One& creator = built_creator(hosted(each.name));
    for (const Order order : {Order::usual, Order::shapes_first, Order::cloned_each_time}) {
      const std::vector<BuiltLayer> variants = build_layer(creator, each.layer, order);
      ASSERT_GE(variants.size(), each.variants_on_gpu) << finder.logger.text;
      const std::unique_ptr<trt::IPluginV3> plugin = load_layer(creator, variants.back());
      const auto* core = static_cast<trt::IPluginV3OneCore*>(
          plugin->getCapabilityInterface(trt::PluginCapabilityType::kCORE));
      EXPECT_EQ(formatted("{}::{}", core->getPluginNamespace(), core->getPluginName()), each.name);
      if (find_device("auto").is_cuda()) continue;
      EXPECT_TRUE(run_layer(*plugin, each.layer, variants.back(), Device::cpu()).empty());
    }
  }
}

TEST(TensorRtPack, LogsThroughItsOwnMajorVersionOnlyAndRefusesAnUnknownOne) {
  const Case each = cases()[0];
  BuiltLayer built = build_layer(built_creator(hosted(each.name)), each.layer, Order::usual).at(0);
  built.saved.pop_back();
  const auto load_in = [&](std::int32_t version) {
    claimed_version = version;
    finder.logger.text.clear();
    return warnings_of(
        [&] { EXPECT_EQ(load_layer(built_creator(hosted(each.name)), built), nullptr); });
  };
  EXPECT_THAT(load_in(NV_TENSORRT_MAJOR == 10 ? 110000 : 100300), HasSubstr("cut short"));
  EXPECT_EQ(finder.logger.text, "");
  claimed_version = 990000;
  EXPECT_THAT(warnings_of([] { EXPECT_TRUE(creators_in(demo_pack_path()).empty()); }),
              HasSubstr("headers of TensorRT 99"));
  EXPECT_EQ(load_in(NV_TENSORRT_VERSION), "");
  EXPECT_THAT(finder.logger.text,
              HasSubstr("demo::add_scalar: its saved state: it is damaged or cut short"));
}

}  // namespace
}  // namespace opweld::test
