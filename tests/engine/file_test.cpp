#include "support/support.hpp"

namespace opweld::test {
namespace {

class SavedEngines : public OnDevice {
 protected:
  static Engine padder(std::int64_t max, std::int64_t pad, float weight,
                       const Pack& pack = demo_pack()) {
    return build(
        [&](Graph& g) {
          const Value x = g.input("x", f32, {{"n", 2, 2, max}}) * g.weight("w");
          g.output("y", g.call(pack.op("circ_pad"), {x}, {{"pads", {pad, 0}}}));
        },
        {{"w", floats({}, {weight})}});
  }
};
INSTANTIATE_ON_DEVICES(SavedEngines);

TEST_P(SavedEngines, ComeFromTheCacheUntilAnythingChanges) {
  const std::string key = padder(31, 1, 2).key();
  const Engine again = padder(31, 1, 2);
  EXPECT_EQ(std::tuple(again.key(), again.was_built()), std::tuple(key, false));
  EXPECT_THAT(values_of(again.run({{"x", floats({2}, {1, 2})}}).at("y")), ElementsAre(4, 2, 4));
  EXPECT_TRUE(padder(32, 1, 2).was_built());
  EXPECT_TRUE(padder(31, 2, 2).was_built());
  EXPECT_TRUE(padder(31, 1, 3).was_built());

  // One byte of one kernel, for a GPU that no test runs on; without CUDA, one byte of its doc.
  std::string bytes = read_file(demo_pack_path());
  const std::size_t cubin = bytes.find("\177ELF", 4);
  bytes[cubin != std::string::npos ? cubin + 15 : bytes.find("opposite edges")] ^= 1;
  const Path changed = scratch_folder() / "changed.so";
  write_file(changed, bytes);
  EXPECT_TRUE(padder(31, 1, 2, load_pack(changed)).was_built());
}

TEST_P(SavedEngines, NeedTheirPackOnlyForCallbacks) {
  const Path file = scratch_folder() / "a.engine";
  padder(9, 1, 2).save(file);
  open_engine(file, {.packs = {demo_pack()}});
  EngineOptions options;
  if (!GetParam().is_cuda()) {
    EXPECT_REFUSED(open_engine(file),
                   "it runs code of demo::circ_pad (version 1); pass the pack that declares it");
    options.packs = {demo_pack()};
  }
  EXPECT_THAT(values_of(open_engine(file, options).run({{"x", floats({2}, {1, 2})}}).at("y")),
              ElementsAre(4, 2, 4));
  EXPECT_REFUSED(open_engine(file, {.precision = Precision::fp16}),
                 "an fp32 engine that is already built");
}

TEST(SavedEngine, IsRefusedWithACallbackThatNowNeedsMoreMemory) {
  const auto pack_with = [](int bytes) {
    return Pack("test", [=](PackBuilder& pack) {
      pack.op("op").input("x").output_like("y", "x").cpu("scratch", [=](Tactic& t) {
        t.workspace(bytes);
        t.callback([](const Call&) {});
      });
    });
  };
  const Path file = scratch_folder() / "a.engine";
  open_engine(
      [&](Graph& g) { g.output("y", g.call(pack_with(4).op("op"), {g.input("x", f32, {1})})); }, {},
      {"cpu"})
      .save(file);
  open_engine(file, {.packs = {pack_with(4)}});
  EXPECT_REFUSED(open_engine(file, {.packs = {pack_with(4000)}}),
                 "needs other memory than when the engine was built");
}

TEST_P(SavedEngines, AreRefusedWhenDamaged) {
  const Path file = scratch_folder() / "a.engine";
  padder(9, 1, 2).save(file);
  const std::string whole = read_file(file);
  for (std::size_t at = 0; at < whole.size(); at += 1 + whole.size() / 50) {
    std::string flipped = whole;
    flipped[at] ^= 1;
    for (const std::string& bytes : {flipped, whole.substr(0, at)}) {
      write_file(file, bytes);
      EXPECT_REFUSED(open_engine(file, {.packs = {demo_pack()}}), "a.engine: it is ");
    }
  }
}

}  // namespace
}  // namespace opweld::test
