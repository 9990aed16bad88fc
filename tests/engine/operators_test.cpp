// What declarations can express, inside engines.
#include "core/layout.hpp"
#include "engine/loaded_engine.hpp"
#include "support/support.hpp"

namespace opweld::test {
namespace {

class InEngines : public OnDevice {
 protected:
  static Value add_in_place(const Value& x, double value) {
    return x.graph().call(demo_pack().op("inplace_add"), {x}, {{"value", value}});
  }
  static Value non_zero(const Value& x) {
    return x.graph().call_all(demo_pack().op("non_zero"), {x})[0];
  }
};
INSTANTIATE_ON_DEVICES(InEngines);

TEST_P(InEngines, InPlaceReusesMemoryThatNobodyNeeds) {
  const Engine engine = build([](Graph& g) {
    g.output("y", g.call("relu", {add_in_place(add_in_place(g.input("x", f32, {2}), 2), 4)}));
  });
  const std::vector<Step>& steps = state_of(engine).plan().schedule.steps;
  EXPECT_NE(steps[0].locations[0].region, steps[0].locations[1].region);
  EXPECT_EQ(steps[1].locations[0].region, steps[1].locations[1].region);
  const Tensor x = put(floats({2}, {1, 2}));
  EXPECT_THAT(values_of(engine.run({{"x", x}}).at("y")), ElementsAre(7, 8));
  EXPECT_THAT(values_of(x), ElementsAre(1, 2));
}

TEST_P(InEngines, InPlaceCopiesFirstIfItsInputIsStillNeeded) {
  const Engine engine = build([](Graph& g) {
    const Value kept = g.call("relu", {g.input("x", f32, {{"n", 1, 2, 2}})});
    const Value view = kept.reshape({-1, 1});
    const Value changed =
        add_in_place(kept, 10) +
        add_in_place(g.constant(floats({2}, {100, 200})).slice(0, 0, kept.dim(0)), 0.5);
    g.output("y", changed.reshape({-1, 1}) + view);
  });
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(values_of(engine.run({{"x", floats({2}, {1, 2})}}).at("y")),
                ElementsAre(112.5, 214.5));
  }
}

TEST_P(InEngines, LaterOperatorsConsumeADataDependentShape) {
  const Engine engine = build([](Graph& g) {
    const Value indices = non_zero(g.input("x", f32, {{"n", 0, 4, 9}})).reshape({-1});
    const Value found = g.call("gather", {g["x"], indices});
    g.output("y", g.call(demo_pack().op("add_scalar"), {found}));
    g.output("shape", g.call("shape_of", {found}));
    g.output("again", non_zero(found - g.constant(floats({}, {5}))));
  });
  EXPECT_EQ(state_of(engine).plan().schedule.steps.at(1).capture_obstacle(),
            "subtract (opweld::fused) needs the size non_zero.count on the host");
  const Tensors some = engine.run({{"x", floats({5}, {0, 5, 0, 7, 9})}});
  EXPECT_THAT(values_of(some.at("y")), ElementsAre(6, 8, 10));
  EXPECT_THAT(values_of(some.at("shape")), ElementsAre(3));
  EXPECT_THAT(values_of(some.at("again")), ElementsAre(1, 2));
  EXPECT_EQ(to_string(engine.run({{"x", floats({2}, {0, 0})}}).at("y")), "f32[0]");
}

TEST_P(InEngines, AnExtentThatShrinksAsACountGrowsHasRoom) {
  const Engine engine = build([](Graph& g) {
    const Value x = g.input("x", f32, {8});
    const Dim count = non_zero(x).dim(0);
    g.output("rest", g.call("relu", {x.slice(0, count, 8)}));
    g.output("some", x.slice(0, 0, count % 4));
    g.output("again", non_zero(x.slice(0, count, 8)));
  });
  const Tensors outputs = engine.run({{"x", floats({8}, {0, 0, 0, 0, 0, 0, 0, 7})}});
  EXPECT_THAT(values_of(outputs.at("rest")), ElementsAre(0, 0, 0, 0, 0, 0, 7));
  EXPECT_THAT(values_of(outputs.at("some")), ElementsAre(0));
  EXPECT_THAT(values_of(outputs.at("again")), ElementsAre(6));
}

TEST_P(InEngines, AViewChecksItsConstraintsOnADataDependentSize) {
  const Engine engine = build([](Graph& g) {
    g.output("y", g.constant(counting({2})).slice(0, 0, non_zero(g.input("x", f32, {4})).dim(0)));
  });
  EXPECT_REFUSED(engine.run({{"x", counting({4})}}),
                 "range must lie within axis 0 of x: range is [0,3], x is f32[2]");
  EXPECT_THAT(values_of(engine.run({{"x", floats({4}, {1, 0, 1, 0})}}).at("y")), ElementsAre(0, 1));
}

TEST_P(InEngines, ASizeThatStaysOnTheDeviceIsCapturedAndReplayed) {
  if (!GetParam().is_cuda()) GTEST_SKIP() << "a CPU has no graphs";
  const Pack pack("test", [](PackBuilder& builder) {
    builder.op("negate").input("x").output_like("y", "x").cuda("bounded", [](Tactic& t) {
      const Dim rows = t.input("x").dim(0);
      t.kernel("negate")
          .source(
              "__global__ void negate(const i64* x, i64* y, const i64* n) { if (blockIdx.x < *n) "
              "y[blockIdx.x] = -x[blockIdx.x]; }")
          .grid(t.upper_bound(rows))
          .block(1)
          .args(t.input("x"), t.output("y"), t.on_device(rows));
    });
  });
  Execution execution =
      build([&](Graph& g) {
        g.output("y", g.call(pack.op("negate"), {non_zero(g.input("x", f32, {3}))}));
      }).execution();
  const auto gpu = gpu_of(GetParam());
  const Handle stream = gpu->new_stream();
  const Tensors buffers{{"x", allocate(f32, {3}, GetParam())},
                        {"y", allocate(i64, {3, 1}, GetParam())}};
  const Handle graph =
      gpu->capture(stream.get(), [&] { execution.enqueue(buffers, stream.get()); });
  const auto replay = [&](const std::vector<float>& x) {
    gpu->copy(buffers.at("x").data(), x.data(), 12, stream.get());
    gpu->replay(graph, stream.get());
    execution.synchronize();
    return values_of(Tensor(buffers.at("y").buffer(), i64, execution.output_shape("y")));
  };
  EXPECT_THAT(replay({1, 0, 1}), ElementsAre(0, -2));
  EXPECT_THAT(replay({0, 0, 1}), ElementsAre(-2));
}

TEST_P(InEngines, AShapeInputSizesAnOutput) {
  const Engine engine = build([](Graph& g) {
    const Value x = g.input("x", f32, {12});
    g.output("y", g.call("reshape",
                         {x, g.shape_input("shape", {{"rows", 1, 2, 12}, {"columns", 1, 6, 12}})}));
  });
  EXPECT_EQ(
      to_string(engine.run({{"x", counting({12})}, {"shape", integers({2}, {3, 4})}}).at("y")),
      "f32[3,4]");
  EXPECT_REFUSED(engine.run({{"x", counting({12})}, {"shape", integers({2}, {3, 5})}}),
                 "shape must have the volume of x");
}

TEST_P(InEngines, LargeSharedMemoryAMemsetAndAClusterWork) {
  if (!GetParam().is_cuda()) GTEST_SKIP() << "these are CUDA's";
  const Pack pack("test", [](PackBuilder& builder) {
    builder.op("total").input("x").output_like("y", "x").cuda("shared", [](Tactic& t) {
      t.memset(t.output("y"), 8);
      t.kernel("total")
          .source(
              "__global__ void total(const float* x, float* y) { extern __shared__ volatile float "
              "s[]; s[15000] = *x; atomicAdd(y, s[15000]); }")
          .grid(4)
          .block(1)
          .cluster(t.architecture() >= 90 ? 2 : 1)
          .shared_bytes(60'004)
          .args(t.input("x"), t.output("y"));
    });
  });
  const Engine engine =
      build([&](Graph& g) { g.output("y", g.call(pack.op("total"), {g.input("x", f32, {2})})); });
  for (int round = 0; round < 3; ++round) {
    EXPECT_THAT(values_of(engine.run({{"x", floats({2}, {3, 9})}}).at("y")), ElementsAre(12, 0));
  }
}

// An operator that takes one layout, and gives out its input's memory as it finds it.
void declare_dump(PackBuilder& pack, Layout layout) {
  const auto stored = [layout](const TensorDesc& x) { return stored_volume(x.shape(), layout); };
  const std::string source =
      "__global__ void dump(const i8* x, i8* y, i8* raw) { y[blockIdx.x] = raw[blockIdx.x] = "
      "x[blockIdx.x]; }";
  const std::string layouts = formatted("{0}, {0}, LINEAR", layout);
  pack.op("dump")
      .input("x")
      .output_like("y", "x")
      .output("raw")
      .shapes([=](Signature& s) {
        s.require(s.input("x").scale() == 0.25, "x has lost its scale");
        s.output("raw", i8, {stored(s.input("x"))});
      })
      .cpu([](const Call& call) {
        EXPECT_EQ(call.input("x").scale, 0.25);
        for (const char* name : {"y", "raw"}) {
          std::memcpy(call.output(name).data, call.input("x").data, call.output("raw").size());
        }
      })
      .formats("", layouts)
      .cuda("bytes",
            [=](Tactic& t) {
              t.kernel("dump")
                  .source(source)
                  .grid(t.output("raw").size())
                  .block(1)
                  .args(t.input("x"), t.output("y"), t.output("raw"));
            })
      .formats("", layouts);
}

TEST_P(InEngines, EveryLayoutIsReformattedToAndFromWithZerosInItsPadding) {
  // The offset of element (0,2,1,1,1) of [1,3,2,2,2], whose value is 23, and the stored size.
  const std::map<Layout, std::pair<int, int>> places{
      {Layout::hwc, {23, 24}},     {Layout::dhwc, {23, 24}},    {Layout::hwc8, {89, 96}},
      {Layout::dhwc8, {58, 64}},   {Layout::hwc16, {177, 192}}, {Layout::chw2, {23, 24}},
      {Layout::chw4, {45, 48}},    {Layout::chw16, {177, 192}}, {Layout::chw32, {353, 384}},
      {Layout::cdhw32, {226, 256}}};
  for (const auto& entry : places) {
    SCOPED_TRACE(to_string(entry.first));
    const Pack pack("test", [&](PackBuilder& builder) { declare_dump(builder, entry.first); });
    const Tensor x = counting({1, 3, 2, 2, 2}, i8);
    const Tensors outputs =
        build([&](Graph& g) {
          const Value once =
              g.call_all(pack.op("dump"),
                         {g.input("x", i8, {{"n", 1, 1, 2}, 3, 2, 2, 2}, {.scale = 0.25})})[0];
          const std::vector<Value> twice = g.call_all(pack.op("dump"), {once});
          g.output("y", twice[0]);
          g.output("raw", twice[1]);
        }).run({{"x", x}});
    EXPECT_EQ(values_of(outputs.at("y")), values_of(x));
    const std::vector<double> raw = values_of(outputs.at("raw"));
    ASSERT_EQ(raw.size(), entry.second.second);
    EXPECT_EQ(raw[entry.second.first], 23);
    EXPECT_EQ(std::count(raw.begin(), raw.end(), 0), std::ssize(raw) - 23);
  }
}

TEST(Constants, AreRepackedOnceWhenTheEngineIsBuilt) {
  const Pack pack("test", [](PackBuilder& builder) {
    builder.op("raw").input("w").input("x").output_like("y", "w").cpu("transposed", [](Tactic& t) {
      t.arrange("w", {1, 0});
      t.callback(
          [](const Call& call) { std::memcpy(call.output("y").data, call.input("w").data, 24); });
    });
  });
  const Engine engine = open_engine(
      [&](Graph& g) {
        g.output("y",
                 g.call(pack.op("raw"), {g.constant(counting({2, 3})), g.input("x", f32, {})}));
      },
      {}, {"cpu"});
  EXPECT_EQ(state_of(engine).plan().schedule.steps.size(), 1);
  EXPECT_THAT(values_of(engine.run({{"x", counting({})}}).at("y")), ElementsAre(0, 3, 1, 4, 2, 5));
}

}  // namespace
}  // namespace opweld::test
