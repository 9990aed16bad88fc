#include "engine/loaded_engine.hpp"
#include "support/support.hpp"

namespace opweld::test {
namespace {

class Engines : public OnDevice {
 protected:
  static Engine doubler() {
    return build([](Graph& g) {
      const Value x = g.input("x", f32, {{"n", 1, 4, 100}});
      g.output("y", x + x * g.input("scale", f32, {x.dim(0)}, {{i32}, 1}));
    });
  }
};
INSTANTIATE_ON_DEVICES(Engines);

TEST_P(Engines, RunAnyShapeInRangeWithOptionalAndConvertedInputs) {
  const Engine engine = doubler();
  for (int round = 0; round < 3; ++round) {
    EXPECT_THAT(values_of(engine.run({{"x", counting({3})}}).at("y")), ElementsAre(0, 2, 4));
    EXPECT_THAT(
        values_of(engine.run({{"x", counting({3})}, {"scale", counting({3}, i32)}}).at("y")),
        ElementsAre(0, 2, 6));
    EXPECT_EQ(values_of(engine.run({{"x", put(counting({100}))}}).at("y")).back(), 198);
  }
}

TEST_P(Engines, NameWhatIsWrongWithTheirInputs) {
  Execution execution = doubler().execution();
  execution.set_shapes({{"x", {7}}});
  EXPECT_REFUSED(execution.run({{"x", counting({101})}}),
                 "x is [101], outside the engine's range of [1] to [100]");
  EXPECT_REFUSED(execution.run({{"x", counting({2, 2})}}), "x is [2,2], but the engine takes [n]");
  EXPECT_REFUSED(execution.run({{"x", counting({2}, i64)}}), "x must be f32, but is i64[2]");
  EXPECT_REFUSED(execution.run({{"x", counting({2})}, {"scale", counting({3})}}),
                 "scale is [3], but must be [n], and n is 2 in x");
  EXPECT_REFUSED(execution.run({{"z", counting({2})}}),
                 "the engine has no input z; it has x, scale");
  EXPECT_REFUSED(execution.run({}), "the input x is missing");
  EXPECT_EQ(to_string(execution.output_shape("y")), "[7]");
  const Tensor x = put(counting({2}));
  EXPECT_REFUSED(execution.enqueue({{"x", x}, {"y", put(counting({3}))}}),
                 "the output y needs a buffer of f32[2], but has f32[3]");
  EXPECT_REFUSED(execution.enqueue({{"x", x}, {"y", x}}), "the output y shares memory with x");
}

TEST_P(Engines, OfAnOnnxFileAllocateNothingWithinTheirRanges) {
  EngineOptions options;
  options.device = to_string(GetParam());
  options.shapes["x"] = parse_shape_range("1x4x9:2x4x20:3x4x40");
  const Engine engine = open_engine(fixture("onnx/convolutions.onnx"), options);
  EXPECT_TRUE(state_of(engine).plan().slots.empty());
  Execution execution = engine.execution();
  const auto buffers_for = [&](const Extents& shape) {
    execution.set_shapes({{"x", shape}});
    return Tensors{{"x", put(noise(shape, 1))},
                   {"y", allocate(f32, execution.output_shape("y"), GetParam())}};
  };
  const Tensors small = buffers_for({1, 4, 9});
  const Tensors large = buffers_for({3, 4, 40});
  for (int i = 0; i < 3; ++i) execution.enqueue(large);
  // cuDNN plans each new shape on the host, and a graph of it is then recorded.
  for (int i = 0; i < 3 && GetParam().is_cuda(); ++i) execution.enqueue(small);
  const std::int64_t before = allocation_count();
  execution.enqueue(small);
  EXPECT_EQ(allocation_count(), before);
  execution.synchronize();
}

TEST_P(Engines, AWarmEnqueueAllocatesNothing) {
  Execution execution = doubler().execution();
  const Tensors buffers{{"x", put(counting({3}))}, {"y", put(counting({3}))}};
  for (int i = 0; i < 3; ++i) execution.enqueue(buffers);
  const Tensors others{{"x", put(counting({9}))}, {"y", put(counting({9}))}};
  const std::int64_t before = allocation_count();
  execution.enqueue(buffers);
  execution.enqueue(others);
  EXPECT_EQ(allocation_count(), before);
  execution.synchronize();
  EXPECT_THAT(values_of(buffers.at("y")), ElementsAre(0, 2, 4));
}

TEST_P(Engines, SettingShapesBringsBackTheUpperBounds) {
  Execution execution =
      build([](Graph& g) {
        g.output("y", g.call_all(demo_pack().op("non_zero"), {g.input("x", f32, {3})})[0]);
      }).execution();
  execution.run({{"x", counting({3})}});
  EXPECT_EQ(to_string(execution.output_shape("y")), "[2,1]");
  execution.set_shapes({{"x", {3}}});
  EXPECT_EQ(to_string(execution.output_shape("y")), "[3,1]");
}

TEST_P(Engines, AFormulaReadsThroughViewsWithNoCopy) {
  const auto with_view = [](const std::function<Value(const Value&)>& view) {
    return build([&](Graph& g) {
      g.output("y", g.call("relu", {view(g.input("x", f32, {{"n", 1, 2, 4}, 6}))}));
    });
  };
  const Engine viewed = with_view([](const Value& x) {
    return x.slice(1, 2, 6).reshape({-1, 2, 2}).transpose({2, 0, 1});
  });
  EXPECT_EQ(state_of(viewed).plan().schedule.steps.size(), 1);
  EXPECT_THAT(values_of(viewed.run({{"x", counting({2, 6})}}).at("y")),
              ElementsAre(2, 4, 8, 10, 3, 5, 9, 11));
  const Engine regrouped = with_view([](const Value& x) {
    return x.slice(1, 0, 6, 4).transpose({1, 0}).reshape({-1});
  });
  EXPECT_EQ(state_of(regrouped).plan().schedule.steps.size(), 1);
  EXPECT_THAT(values_of(regrouped.run({{"x", counting({2, 6})}}).at("y")),
              ElementsAre(0, 6, 4, 10));
}

TEST_P(Engines, AnInputAConstantOrOneValueTwiceMayBeOutputs) {
  const Tensors outputs =
      build([](Graph& g) {
        const Value x = g.input("x", f32, {2});
        const Value sum = x + x;
        for (const auto& [name, value] :
             Values{{"a", x}, {"b", g.constant(counting({2}))}, {"c", sum}, {"d", sum}}) {
          g.output(name, value);
        }
      }).run({{"x", floats({2}, {5, 6})}});
  EXPECT_THAT(values_of(outputs.at("a")), ElementsAre(5, 6));
  EXPECT_THAT(values_of(outputs.at("b")), ElementsAre(0, 1));
  EXPECT_THAT(values_of(outputs.at("c")), ElementsAre(10, 12));
  EXPECT_THAT(values_of(outputs.at("d")), ElementsAre(10, 12));
}

TEST_P(Engines, TemporariesShareOneArena) {
  const Engine engine = build([](Graph& g) {
    Value x = g.input("x", f32, {{"n", 1, 4, 1024}});
    for (int i = 0; i < 20; ++i) x = g.call(demo_pack().op("add_scalar"), {x});
    g.output("y", x);
  });
  EXPECT_EQ(state_of(engine).plan().arena_bytes, 2 * 4096);
  EXPECT_THAT(values_of(engine.run({{"x", counting({2})}}).at("y")), ElementsAre(20, 21));
}

TEST_P(Engines, ABadIndexIsReportedOnceAndReadsNothing) {
  const Engine engine = build(
      [](Graph& g) {
        g.output("y", g.call("gather", {g.weight("table"), g.input("ids", i64, {2})}));
      },
      {{"table", counting({3, 4})}});
  for (const std::int64_t index : {std::int64_t{3}, std::int64_t{-1}, std::int64_t{1} << 40}) {
    EXPECT_REFUSED(
        engine.run({{"ids", integers({2}, {0, index})}}),
        formatted(
            "the index {} is outside the table, which has 3 rows (table is table, indices is ids)",
            index));
    EXPECT_EQ(values_of(engine.run({{"ids", integers({2}, {0, 2})}}).at("y")).back(), 11);
  }
}

TEST_P(Engines, AConstraintThatDependsOnShapesIsCheckedForEachRun) {
  const Engine engine = build([](Graph& g) {
    g.output("y", g.input("x", f32, {{"n", 1, 4, 9}}).reshape({2, -1}));
  });
  EXPECT_EQ(to_string(engine.run({{"x", counting({6})}}).at("y")), "f32[2,3]");
  EXPECT_REFUSED(engine.run({{"x", counting({5})}}),
                 "shape must have the volume of x: shape is [2,-1], x is f32[5]");
}

}  // namespace
}  // namespace opweld::test
