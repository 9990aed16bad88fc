// Launch lists are compiled and checked with no GPU, and run against one that only records.
#include "bundle/compile.hpp"
#include "schedule/scheduler.hpp"
#include "support/recording_gpu.hpp"
#include "support/support.hpp"

namespace opweld::test {
namespace {

constexpr const char* kernels = R"(
__global__ void four(const float* x, int n, int m, float* y) {}
__global__ void floats(f16 a, bf16 b, float c, double d) {}
__global__ void integers(i8 a, u8 b, i16 c, u32 d, i64 e, bool f) {}
__global__ __launch_bounds__(64) void bounded() {}
__global__ void vectors() {}
__global__ void elements() {}
struct Block { alignas(8) char bytes[72]; };
__global__ void whole(Block block) {}
)";

struct Params {
  struct Range {
    bool is_open;
    double end;
  };

  const float* x;
  float* y;
  int n;
  std::int64_t stride;
  float eps = 0.5F;
  int dims[4];
  Half gain;
  Range range;
};

class Launches : public testing::Test {
 protected:
  void SetUp() override {
    if (!can_compile()) GTEST_SKIP() << "NVRTC is not installed";
  }

  // Schedules an operator of one f32[n] input, whose regions are 0 and 1.
  void schedule(const Operator& op) {
    const Store store;
    Scheduler scheduler(cuda_target(90), std::nullopt, store, {{"n", 4}});
    const Operand x = dense_operand(f32, {Dim::symbol("n", 0, 100'000)});
    scheduler.add(
        {.definition = definition_of(op), .inputs = {scheduler.place(x, Region::Kind::external)}});
    schedule_ = scheduler.finish();
    code_ = {gpu, cuda_target(90).shared_bytes};
    for (const StoredImage& image : schedule_.images) code_.load(image);
    runner_.emplace(schedule_, code_);
  }

  void schedule(const std::vector<std::function<void(Tactic&)>>& tactics) {
    schedule(Pack("test", [&](PackBuilder& pack) {
               const Declaration op = pack.op("op").input("x").output_like("y", "x");
               for (std::size_t i = 0; i < tactics.size(); ++i) {
                 op.cuda(std::to_string(i), tactics[i]);
               }
             }).op("op"));
  }

  void run(std::int64_t n, std::int64_t address = 0) {
    Bindings bindings{{"n", n}, {address_symbol(0), address}};
    runner_->run(std::vector<void*>(schedule_.regions.size(), n == 0 ? nullptr : memory.data()),
                 bindings, nullptr);
  }

  static Kernel kernel(Tactic& t, const char* name) {
    return t.kernel(name).source(kernels).grid(1).block(32);
  }

  std::shared_ptr<RecordingGpu> gpu = std::make_shared<RecordingGpu>();
  std::array<std::uint8_t, 1024> memory{};

 private:
  Schedule schedule_;
  Code code_;
  std::optional<Runner> runner_;
};

TEST_F(Launches, PtxFromBeforeSm90DoesNotOverlapSinceItCannotWait) {
  schedule(broken_pack().op("overlaps"));
  run(4);
  EXPECT_FALSE(gpu->launches.at(0).shape.overlaps_previous);
  schedule({[](Tactic& t) { kernel(t, "vectors").overlap_previous(); }});
  run(4);
  EXPECT_TRUE(gpu->launches.at(1).shape.overlaps_previous);
}

TEST_F(Launches, ArgumentsAreCheckedAgainstTheCubinBeforeAnyLaunch) {
  EXPECT_REFUSED(
      schedule({[](Tactic& t) { kernel(t, "four").args(t.input("x"), 1, t.output("y")); }}),
      "four takes 4 arguments (f32*, i32, i32, f32*), but the launch gives 3");
  EXPECT_REFUSED(schedule({[](Tactic& t) { kernel(t, "four").args(1, 1, 1, t.output("y")); }}),
                 "argument 1 of four: it is a number, but the parameter is f32*");
  EXPECT_REFUSED(schedule({[](Tactic& t) { kernel(t, "floats").args(t.input("x"), 1, 1, 1); }}),
                 "it is a pointer, but the parameter is f16");
  EXPECT_TRUE(gpu->launches.empty());
}

TEST_F(Launches, ScalarsTakeTheWidthOfTheirParameter) {
  gpu->recorded_arguments = 4;
  schedule({[](Tactic& t) {
    kernel(t, "floats").args(42.0, 42, t.input("x").size(), 42.0F);
    kernel(t, "integers").args(-2, 255, t.input("x").size(), 4'000'000'000, 0, true);
  }});
  run(42);
  EXPECT_THAT(gpu->launches.at(0).words,
              ElementsAre(0x5140, 0x4228, 0x42280000, 0x4045000000000000));
  EXPECT_THAT(gpu->launches.at(1).words, ElementsAre(0xfe, 0xff, 42, 4'000'000'000));
  EXPECT_REFUSED(run(40'000),
                 "argument 3 of integers: 40000 does not fit the parameter's type i16");
}

TEST_F(Launches, AConstantThatDoesNotFitIsRefusedWhenItIsScheduled) {
  EXPECT_REFUSED(schedule({[](Tactic& t) { kernel(t, "floats").args(1e5, 0, 0, 0); }}),
                 "100000 does not fit the parameter's type f16");
  EXPECT_REFUSED(schedule({[](Tactic& t) { kernel(t, "integers").args(0, -1, 0, 0, 0, 0); }}),
                 "-1 does not fit the parameter's type u8");
  EXPECT_REFUSED(schedule({[](Tactic& t) { kernel(t, "integers").args(0.5, 0, 0, 0, 0, 0); }}),
                 "0.5 does not fit");
}

TEST_F(Launches, AStructIsFilledInAtEachLaunch) {
  gpu->recorded_bytes = sizeof(Params);
  schedule({[](Tactic& t) {
    const Dim n = t.input("x").size();
    Struct<Params> p;
    p.set(p->x, t.input("x")).set(p->y, t.workspace(4)).set(p->n, n).set(p->stride, n * 1'000'000);
    p.set(p->dims, Shape{n, 2}).set(p->dims[1], n + 1).set(p->gain, 1.5);
    p.set(p->range.is_open, n > 10).set(p->range.end, n);
    p->dims[3] = 9;
    kernel(t, "whole").args(p);
  }});
  for (const int n : {3, 70'000}) {
    run(n);
    Params found;
    std::memcpy(&found, gpu->launches.back().bytes.data(), sizeof found);
    EXPECT_EQ(found.x, static_cast<void*>(memory.data()));
    EXPECT_EQ(found.y, static_cast<void*>(memory.data()));
    EXPECT_EQ(std::tuple(found.n, found.stride, found.eps, float(found.gain)),
              std::tuple(n, n * std::int64_t{1'000'000}, 0.5F, 1.5F));
    EXPECT_THAT(found.dims, ElementsAre(n, n + 1, 0, 9));
    EXPECT_EQ(std::tuple(found.range.is_open, found.range.end), std::tuple(n > 10, double(n)));
  }
}

TEST_F(Launches, APlainStructIsPassedAsItIs) {
  gpu->recorded_bytes = sizeof(Params);
  schedule({[](Tactic& t) { kernel(t, "whole").args(Params{.n = 7}); }});
  run(1);
  EXPECT_EQ(gpu->launches.at(0).bytes[offsetof(Params, n)], 7);
}

TEST_F(Launches, AStructMustFitItsKernelAndEachValueItsField) {
  const auto with = [&](const std::function<void(Struct<Params>&, const TensorDesc&)>& fill) {
    schedule({[&](Tactic& t) {
      Struct<Params> p;
      fill(p, t.input("x"));
      kernel(t, "whole").args(p);
    }});
  };
  EXPECT_REFUSED(schedule({[](Tactic& t) { kernel(t, "whole").args(Struct<Params::Range>()); }}),
                 "argument 1 of whole: it is a struct of 16 bytes, but the parameter is 72 bytes");
  EXPECT_REFUSED(with([](auto& p, auto& x) { p.set(p->n, x); }),
                 "the field at byte 16: it is a pointer, but the parameter is i32");
  EXPECT_REFUSED(with([](auto& p, auto&) {
                   p.set(p->dims, Shape{1, 2, 3, 4, 5});
                 }),
                 "holds 4 numbers, but [1,2,3,4,5] has 5");
  EXPECT_REFUSED(with([](auto& p, auto& x) { p.set(p->n, x.shape()); }),
                 "takes one pointer or number");
  EXPECT_REFUSED(with([](auto& p, auto&) { p.set(Params().n, 1); }), "a field of the same struct");
  with([](auto& p, auto& x) { p.set(p->n, x.size() * 100'000); });
  EXPECT_REFUSED(run(30'000), "the field at byte 16: 3000000000 does not fit");
  EXPECT_TRUE(gpu->launches.empty());
}

TEST_F(Launches, ImpossibleBlocksAreRefusedBeforeTheDriverSeesThem) {
  EXPECT_REFUSED(schedule({[](Tactic& t) { kernel(t, "elements").block(32, 32, 32); }}),
                 "elements has the block 32x32x32");
  EXPECT_REFUSED(schedule({[](Tactic& t) { kernel(t, "bounded").block(128); }}),
                 "holds 1 to 64 threads");
  EXPECT_REFUSED(schedule({[](Tactic& t) { kernel(t, "elements").shared_bytes(1 << 20); }}),
                 "but this GPU has 232448");
  schedule({[](Tactic& t) { kernel(t, "elements").grid(1, t.input("x").size()); }});
  EXPECT_REFUSED(run(70'000), "elements has the grid 1x70000x1");
  EXPECT_TRUE(gpu->launches.empty());
}

TEST_F(Launches, GuardsChooseAtEachLaunch) {
  schedule({[](Tactic& t) {
              t.guard(t.input("x").aligned(16) && t.input("x").size() % 4 == 0);
              kernel(t, "vectors");
            },
            [](Tactic& t) { kernel(t, "elements"); }});
  run(8);
  run(7);
  run(8, 4);
  EXPECT_EQ(join(gpu->launches, " ", &RecordingGpu::Launched::symbol),
            "_Z7vectorsv _Z8elementsv _Z8elementsv");
}

TEST_F(Launches, AKernelIsLoadedOnceWithItsSharedMemoryRaised) {
  schedule({[](Tactic& t) { kernel(t, "elements").shared_bytes(t.input("x").size()); }});
  for (int i = 0; i < 100; ++i) run(60'000);
  EXPECT_EQ(gpu->launches.size(), 100);
  EXPECT_EQ(gpu->launches[0].shape.shared_bytes, 60'000);
  EXPECT_EQ(gpu->loads, 1);
  EXPECT_THAT(gpu->shared_limits, ElementsAre(100'000));
}

TEST_F(Launches, AMemsetReachesItsOwnPartOfTheWorkspace) {
  schedule({[](Tactic& t) {
    t.workspace(3);
    t.memset(t.workspace(t.input("x").size()), t.input("x").size(), 9);
  }});
  run(2);
  EXPECT_THAT(std::span(memory).subspan(255, 4), ElementsAre(0, 9, 9, 0));
}

TEST_F(Launches, AnEmptyInputLaunchesOnlyWhatWritesTheSize) {
  schedule(demo_pack().op("non_zero"));
  run(0);
  ASSERT_EQ(gpu->launches.size(), 1);
  EXPECT_THAT(gpu->launches[0].symbol, HasSubstr("scan_counts"));
}

}  // namespace
}  // namespace opweld::test
