// Many runs of one execution. On a GPU the first at some shapes and addresses is plain, and the
// later ones replay a graph.
#include <malloc.h>

#include "device/gpu.hpp"
#include "device/library.hpp"
#include "engine/loaded_engine.hpp"
#include "support/layers.hpp"

namespace opweld::test {
namespace {

// Calls a function of the driver that opweld itself does not use.
template <class... Arguments>
void driver(const char* name, Arguments... arguments) {
  ASSERT_EQ(Library::open("", {"libcuda.so.1"}, "").get<int(Arguments...)>(name)(arguments...), 0)
      << name;
}

class Replays : public OnDevice {
 protected:
  // Built-in layers, and then a kernel from a pack's cubin.
  static Engine make_engine() {
    return build([](Graph& g) { g.output("y", g.call(demo_pack().op("add_scalar"), {layers(g)})); },
                 layer_weights().tensors, GetParam().is_cuda() ? Precision::fp16 : Precision::fp32);
  }

  static Tensor plain_run(const Engine& engine, const Tensor& x) {
    return engine.execution().run({{"x", x}}).at("y");
  }
};
INSTANTIATE_ON_DEVICES(Replays);

TEST_P(Replays, EqualPlainRunsAsDataShapesAndAddressesChange) {
  const Engine engine = make_engine();
  const_cast<LoadedEngine&>(state_of(engine)).kept_graphs = 64;
  Execution execution = engine.execution();
  const Tensor x = put(noise({400, 32}, 0));
  const Tensor y = put(noise({400, 32}, 0));
  unsigned seed = 0;
  // More pairs of shape and address than are kept, and then the first again.
  for (int place = 0; place < 80; ++place) {
    const int start = place % 70 / 2;
    const int rows = 1 + place % 70 % 5 * 49;
    const Tensors buffers{{"x", x.slice(0, start, start + rows)},
                          {"y", y.slice(0, place % 2, place % 2 + rows)}};
    for (int round = 0; round < (place < 64 ? 3 : 8); ++round) {
      const Tensor data = noise({rows, 32}, ++seed);
      copy_into(buffers.at("x"), put(data));
      execution.enqueue(buffers);
      execution.synchronize();
      ASSERT_EQ(compare(buffers.at("y"), plain_run(engine, data)).mismatches, 0) << place;
    }
  }
}

TEST_P(Replays, OfRunAreRightAtFreshAddressesOnEitherSide) {
  const Engine engine = make_engine();
  std::vector<std::pair<Tensor, Tensor>> kept;
  for (unsigned seed = 0; seed < 36; ++seed) {
    const Tensor x = noise({1 + seed % 3 * 40, 32}, seed);
    const Tensor given = seed < 12 ? x : put(x);
    // The last come back at one address, for which a graph is then recorded.
    for (int round = 0; round < (seed < 33 ? 0 : 8); ++round) engine.run({{"x", given}});
    kept.emplace_back(given, engine.run({{"x", given}}).at("y"));
  }
  for (const auto& [x, y] : kept) {
    EXPECT_EQ(y.device(), x.device());
    const Tensor expected = allocate(f32, y.shape(), GetParam());
    Execution execution = engine.execution();
    const Tensors buffers{{"x", put(x)}, {"y", expected}};
    execution.enqueue(buffers);
    execution.synchronize();
    EXPECT_EQ(compare(y, expected).mismatches, 0);
  }
}

TEST_P(Replays, CanBeRecordedInTheCallersCapture) {
  if (!GetParam().is_cuda()) GTEST_SKIP() << "only a GPU captures";
  const Engine engine = make_engine();
  EXPECT_EQ(engine.capture_obstacle(), "");
  Execution execution = engine.execution();
  const Tensors buffers{{"x", put(noise({9, 32}, 1))}, {"y", put(noise({9, 32}, 1))}};
  const auto gpu = gpu_of(GetParam());
  const Handle stream = gpu->new_stream();
  const Handle graph =
      gpu->capture(stream.get(), [&] { execution.enqueue(buffers, stream.get()); });
  for (const unsigned seed : {2U, 3U}) {
    copy_into(buffers.at("x"), put(noise({9, 32}, seed)), stream.get());
    gpu->replay(graph, stream.get());
    gpu->synchronize(stream.get());
    EXPECT_EQ(compare(buffers.at("y"), plain_run(engine, noise({9, 32}, seed))).mismatches, 0);
  }
}

TEST_P(Replays, AnEngineThatCannotBeCapturedSaysWhy) {
  const Pack pack("test", [](PackBuilder& builder) {
    const auto body = [](Tactic& t) { t.callback([](const Call&) {}); };
    builder.op("op").input("x").output_like("y", "x").cpu("waits", body).cuda("waits_too", body);
  });
  const Engine engine =
      build([&](Graph& g) { g.output("y", g.call(pack.op("op"), {g.input("x", f32, {1})})); });
  EXPECT_THAT(engine.capture_obstacle(),
              HasSubstr("of op (test::op) is a callback that is not capturable"));
  if (!GetParam().is_cuda()) return;
  Execution execution = engine.execution();
  const Tensors buffers{{"x", put(counting({1}))}, {"y", put(counting({1}))}};
  const auto gpu = gpu_of(GetParam());
  const Handle stream = gpu->new_stream();
  EXPECT_REFUSED(gpu->capture(stream.get(), [&] { execution.enqueue(buffers, stream.get()); }),
                 "this engine cannot be captured: " + engine.capture_obstacle());
}

TEST_P(Replays, WorkInTheCallersOwnContext) {
  if (!GetParam().is_cuda()) GTEST_SKIP() << "only a GPU has contexts";
  const Tensor x = noise({5, 32}, 1);
  const Engine outer = make_engine();
  const Tensor expected = plain_run(outer, x);
  // The second may well be given the address of the first.
  for (int round = 0; round < 2; ++round) {
    void* context = nullptr;
    driver("cuCtxCreate_v2", &context, 0U, 0);
    const std::uint64_t id = Gpu::current_context();
    for (const Engine& engine : {make_engine(), outer}) {
      for (int run = 0; run < 3; ++run) {
        EXPECT_EQ(compare(engine.run({{"x", x}}).at("y"), expected).mismatches, 0);
      }
    }
    void* owner = nullptr;
    constexpr int context_attribute = 1;
    driver("cuPointerGetAttribute", &owner, context_attribute,
           plain_run(make_engine(), put(x)).data());
    EXPECT_EQ(std::pair(owner, Gpu::current_context()), std::pair(context, id));
    driver("cuCtxDestroy_v2", context);
  }
}

TEST_P(Replays, AHundredThousandOverChangingShapesDoNotGrowMemory) {
  const Engine engine = build(
      [](Graph& g) {
        const Value x = g.input("x", f32, {{"n", 1, 8, 97}, 4});
        g.output("y", g.call("linear", {x, g.weight("w")}) * x);
      },
      {{"w", noise({4, 4}, 1)}});
  const Tensor x = noise({97, 4}, 2);
  const auto memory_after = [&](int runs) {
    for (int i = 0; i < runs; ++i) engine.run({{"x", x.slice(0, 0, 1 + i / 4 % 97)}});
    std::size_t free = 0;
    std::size_t total = 0;
    if (GetParam().is_cuda()) {
      const auto gpu = gpu_of(GetParam());
      const Gpu::Scope scope(gpu.get());
      driver("cuMemGetInfo_v2", &free, &total);
    }
    return std::pair(mallinfo2().uordblks + mallinfo2().hblkhd, total - free);
  };
  const auto before = memory_after(3880);
  const auto after = memory_after(100'104);
  // A leak of the smallest block in each run would be over 3 MB.
  EXPECT_LT(after.first, before.first + 300'000);
  // The GPU's figure counts other processes too, so this test must have it to itself.
  EXPECT_LE(after.second, before.second);
}

}  // namespace
}  // namespace opweld::test
