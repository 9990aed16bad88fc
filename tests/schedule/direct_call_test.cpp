#include <thread>

#include "device/gpu.hpp"
#include "support/support.hpp"

namespace opweld::test {
namespace {

class DirectCalls : public OnDevice {};
INSTANTIATE_ON_DEVICES(DirectCalls);

TEST_P(DirectCalls, NonZeroGivesTheTrueShape) {
  const auto non_zero = [&](const Tensor& x) { return demo_pack().op("non_zero")({x}); };
  const std::vector<Tensor> some = non_zero(put(floats({2, 2}, {0, 5, 7, 0})));
  EXPECT_EQ(to_string(some[0]), "i64[2,2]");
  EXPECT_THAT(values_of(some[0]), ElementsAre(0, 1, 1, 0));
  EXPECT_THAT(values_of(some[1]), ElementsAre(2));
  EXPECT_EQ(to_string(non_zero(put(floats({2, 2}, {0, 0, 0, 0})))[0]), "i64[0,2]");
  EXPECT_EQ(to_string(non_zero(put(floats({2, 2}, {1, 1, 1, 1})))[0]), "i64[4,2]");
  EXPECT_THAT(values_of(non_zero(Tensor({.device = GetParam()}, f32, {0, 4}))[1]), ElementsAre(0));
}

TEST_P(DirectCalls, InPlaceChangesTheCallersTensorWhateverItsStrides) {
  const Operator& add = demo_pack().op("inplace_add");
  const Tensor x = put(floats({2}, {1, 2}));
  EXPECT_EQ(add({add({x}, {{"value", 2}})[0]}, {{"value", 4}})[0].data(), x.data());
  EXPECT_THAT(values_of(x), ElementsAre(7, 8));

  const Tensor base = put(counting({6}));
  add({Tensor(base.buffer(), f32, {3}, {-2}, 4)}, {{"value", 10}});
  EXPECT_THAT(values_of(base), ElementsAre(10, 1, 12, 3, 14, 5));
  EXPECT_REFUSED(add({Tensor(base.buffer(), f32, {3}, {0})}), "its elements overlap");
}

TEST_P(DirectCalls, StridedInputsAreCopiedForATacticThatNeedsThemDense) {
  const Tensor transposed(put(counting({2, 3})).buffer(), f32, {3, 2}, {1, 3});
  EXPECT_THAT(values_of(demo_pack().op("add_scalar")({transposed}, {{"value", 0.5}})[0]),
              ElementsAre(0.5, 3.5, 1.5, 4.5, 2.5, 5.5));
}

TEST_P(DirectCalls, ShapesGoInAndComeOut) {
  const Tensor x = put(counting({2, 6}));
  EXPECT_EQ(to_string(builtins().op("reshape")({x, integers({2}, {-1, 3})})[0]), "f32[4,3]");
  EXPECT_THAT(values_of(builtins().op("shape_of")({x})[0]), ElementsAre(2, 6));
}

TEST_P(DirectCalls, ThreadsShareAnOperator) {
  std::vector<std::thread> threads;
  for (const std::int64_t n : {4, 4096, 5000}) {
    threads.emplace_back([n] {
      const Tensor x = put(counting({n}));
      for (int i = 0; i < 20; ++i) {
        EXPECT_EQ(values_of(demo_pack().op("add_scalar")({x})[0]).back(), n);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST_P(DirectCalls, WorkFollowsASlowWriteOnItsStream) {
  if (!GetParam().is_cuda()) GTEST_SKIP() << "a CPU has no streams";
  const auto gpu = gpu_of(GetParam());
  const Handle stream = gpu->new_stream();
  const Tensor source = put(floats({3}, {1, 2, 3}));
  const Tensor x = put(floats({3}, {0, 0, 0}));
  const Tensor y = put(x);
  const CallOptions options{stream.get(), [&](DType, const Extents&) { return Tensor(y); }};
  demo_pack().op("add_scalar")({x}, {}, options);
  const Buffer slow = gpu->allocate(1 << 30);
  for (int i = 0; i < 10; ++i) gpu->fill(slow.data, 0, slow.bytes, stream.get());
  gpu->copy(x.data(), source.data(), 12, stream.get());
  demo_pack().op("add_scalar")({x}, {}, options);
  gpu->synchronize(stream.get());
  EXPECT_THAT(values_of(y), ElementsAre(2, 3, 4));
}

Tensor call_on_cpu(const std::function<void(const Declaration&)>& declare,
                   const std::vector<std::optional<Tensor>>& inputs) {
  return Pack("test", [&](PackBuilder& pack) { declare(pack.op("op")); }).op("op")(inputs)[0];
}

TEST(Inputs, MayBeOptionalOrVariadic) {
  const auto sum = [](const Declaration& op) {
    op.optional_input("start")
        .variadic_input("terms")
        .output_like("y", "terms")
        .cpu([](const Call& call) {
          double total = call.count("start") > 0 ? call.input("start").get(0) : 100;
          for (std::size_t i = 0; i < call.count("terms"); ++i) {
            total += call.input("terms", i).get(0);
          }
          call.output("y").set(0, total);
        });
  };
  EXPECT_THAT(values_of(call_on_cpu(sum, {std::nullopt, floats({1}, {1}), floats({1}, {2})})),
              ElementsAre(103));
  EXPECT_THAT(values_of(call_on_cpu(sum, {floats({1}, {5}), floats({1}, {1})})), ElementsAre(6));
  EXPECT_REFUSED(call_on_cpu(sum, {floats({1}, {5})}), "the input terms is missing");
}

TEST(Aliases, MayHaveAnotherShapeOfTheSameVolume) {
  const auto viewed_as = [](const Shape& shape) {
    return [shape](const Declaration& op) {
      op.input("x")
          .output_in_place("y", "x")
          .shapes([shape](Signature& s) { s.output("y", f32, shape); })
          .cpu([](const Call& call) { call.output("y").set(0, 9); });
    };
  };
  const Tensor x = counting({2, 3});
  const Tensor y = call_on_cpu(viewed_as({3, 2}), {x});
  EXPECT_EQ(std::tuple(to_string(y), y.data(), values_of(x)[0]),
            std::tuple("f32[3,2]", x.data(), 9));
  EXPECT_REFUSED(call_on_cpu(viewed_as({100, 100}), {x}), "their types and volumes must be equal");
  EXPECT_REFUSED(call_on_cpu(viewed_as({6}), {Tensor(x.buffer(), f32, {3, 2}, {1, 3})}),
                 "cannot be viewed as [6]");
}

TEST(Tuning, HappensOnceForEachClassOfShapes) {
  int resolved = 0;
  const Pack pack("test", [&](PackBuilder& builder) {
    builder.op("op").input("x").output_like("y", "x").cpu("only", [&](Tactic& t) {
      ++resolved;
      t.callback([](const Call&) {});
    });
  });
  pack.op("op")({counting({100})});
  const int once = resolved;
  for (const std::int64_t n : {65, 100, 127}) pack.op("op")({counting({n})});
  EXPECT_EQ(resolved, once);
  pack.op("op")({counting({129})});
  EXPECT_EQ(resolved, 2 * once);
}

TEST(Callbacks, AnExceptionOnAnyThreadReachesTheCaller) {
  const auto throws = [](const Declaration& op) {
    op.input("x").output_like("y", "x").cpu([](const Call& call) {
      call.parallel_for(100, 1,
                        [](std::int64_t, std::int64_t) { throw std::runtime_error("no luck"); });
    });
  };
  EXPECT_REFUSED(call_on_cpu(throws, {counting({1})}), "test::op: no luck");
}

}  // namespace
}  // namespace opweld::test
