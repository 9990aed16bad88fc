#include <fstream>

#include "engine/open.hpp"
#include "io/contents.hpp"
#include "support/support.hpp"

namespace opweld::test {
namespace {

struct Padder {
  std::int64_t max = 31;
  std::int64_t opt = 2;
  std::int64_t pad = 1;
  std::string output = "y";
  Pack pack = demo_pack();
  Weights weights{{{"w", floats({}, {2})}}};
  EngineOptions options{.precision = Precision::fp32};

  Engine open() const {
    const auto define = [&](Graph& g) {
      const Value x = g.input("x", f32, {{"n", 2, opt, max}}) * g.weight("w");
      g.output(output, g.call(pack.op("circ_pad"), {x}, {{"pads", {pad, 0}}}));
    };
    return open_engine(define, weights, options);
  }
};

// One byte of one kernel, for a GPU that no test runs on; without CUDA, one byte of its doc.
Pack changed_pack() {
  std::string bytes = read_file(demo_pack_path());
  const std::size_t cubin = bytes.find("\177ELF", 4);
  bytes[cubin != std::string::npos ? cubin + 15 : bytes.find("opposite edges")] ^= 1;
  const Path changed = scratch_folder() / "changed.so";
  write_file(changed, bytes);
  return load_pack(changed);
}

Path entry_of(const Engine& engine) {
  return Store().folder() / "engines" / (engine.key() + ".opweld");
}

class Keys : public OnDevice {
 protected:
  Keys() { padder.options.device = to_string(GetParam()); }
  Padder padder;
};
INSTANTIATE_ON_DEVICES(Keys);

TEST_P(Keys, HitUntilAnythingThatTheCallerGivesChanges) {
  const std::string key = padder.open().key();
  const Engine again = padder.open();
  EXPECT_EQ(std::tuple(again.key(), again.was_built()), std::tuple(key, false));
  EXPECT_THAT(values_of(again.run({{"x", floats({2}, {1, 2})}}).at("y")), ElementsAre(4, 2, 4));
  const std::vector<std::function<void(Padder&)>> changes{
      [](Padder& p) { p.max = 32; },
      [](Padder& p) { p.opt = 3; },
      [](Padder& p) { p.pad = 2; },
      [](Padder& p) { p.output = "z"; },
      [](Padder& p) { p.pack = changed_pack(); },
      [](Padder& p) { p.weights.tensors["w"] = floats({}, {3}); },
      [](Padder& p) { p.options.shapes["x"] = parse_shape_range("3:3:31"); },
      [](Padder& p) { p.options.precision = Precision::fp16; },
      [](Padder& p) { p.options.name = "a"; },
      [](Padder& p) { p.options.graph_version = "a"; },
      [](Padder& p) { p.options.rebuild = true; }};
  for (const auto& change : changes) {
    Padder changed = padder;
    change(changed);
    EXPECT_TRUE(changed.open().was_built()) << &change - changes.data();
  }
  padder.weights.tensors["unused"] = counting({3});
  EXPECT_FALSE(padder.open().was_built());
  padder.options.tf32 = true;
  EXPECT_EQ(padder.open().was_built(), GetParam().is_cuda());
}

TEST_P(Keys, DependOnEachPropertyOfTheMachine) {
  Recipe recipe = state_of(padder.open()).file.recipe;
  ASSERT_EQ(key_of(recipe), recipe.key);
  std::vector<std::string> names;
  for (Properties* part : {&recipe.software, &recipe.target.identity}) {
    for (Property& property : *part) {
      names.push_back(property.name);
      const std::string value = std::exchange(property.value, "other");
      EXPECT_NE(key_of(recipe), recipe.key) << property.name;
      property.value = value;
    }
  }
  EXPECT_EQ(join(names),
            "opweld, opweld's sources, system, architecture, " +
                std::string(GetParam().is_cuda()
                                ? "CUDA driver, cuBLASLt, NVRTC, name, compute capability, total "
                                  "memory, memory bus width, L2 size, shared memory per block, "
                                  "shared memory per multiprocessor, texture alignment, "
                                  "multiprocessors, integrated, ECC"
                                : "name, instruction sets"));
}

TEST_P(Keys, AnEntryThatIsDamagedOrIsAnothersIsReportedOnceAndBuiltAgain) {
  const Path other = entry_of(padder.open());
  padder.max = 77;
  const Path entry = entry_of(padder.open());
  const std::map<std::string, std::string> cases{
      {"its checksum does not match", "x" + read_file(entry)},
      {"it holds another engine", read_file(other)}};
  for (const auto& [reason, bytes] : cases) {
    write_file(entry, bytes);
    const std::string warnings = warnings_of([&] { EXPECT_TRUE(padder.open().was_built()); });
    EXPECT_THAT(split(warnings, '\n'), ElementsAre(HasSubstr(reason), ""));
    EXPECT_FALSE(padder.open().was_built());
  }
}

TEST_P(Keys, TheCallerIsToldHowTheEngineDiffersFromWhatItExpects) {
  padder.options.inputs = {{"x", f32, Extents{31}}};
  padder.options.outputs = {{"y", f32, Extents{-1}}};
  padder.open();
  padder.options.inputs = {{"x", i64, Extents{32}}};
  padder.options.outputs = {{"y", {}, Extents{-1, -1}}, {"z"}};
  EXPECT_REFUSED(
      padder.open(),
      "input x: dtype: found f32, expected i64; input x: axis 0: found 2 to 31, expected "
      "32; output y: rank: found 1, expected 2; output z: name: found y, expected z");
  padder.options.inputs = {{"ids"}};
  EXPECT_REFUSED(padder.open(), "input x: presence: found required, expected absent");
}

// Changes the last element, and puts the time of modification back.
void edit_in_place(const Path& path, float value) {
  const auto modified = last_write_time(path);
  std::fstream(path).seekp(-4, std::ios::end).write(reinterpret_cast<const char*>(&value), 4);
  last_write_time(path, modified);
}

TEST(WeightFiles, ThatChangeDuringABuildLeaveNothingInTheCache) {
  const Path path = scratch_folder() / "w.safetensors";
  write_safetensors(path, {{"w", floats({}, {5})}});
  // Its tactics are asked for only once the key has been taken.
  const Pack meddler("meddler", [&](PackBuilder& pack) {
    pack.op("edit").input("x").output_like("y", "x").cpu("edits", [&](Tactic& t) {
      edit_in_place(path, 6);
      t.callback([](const Call&) {});
    });
  });
  const auto define = [&](Graph& g) {
    g.output("y", g.call(meddler.op("edit"), {g.input("x", f32, {2}) * g.weight("w")}));
  };
  EXPECT_REFUSED(open_engine(define, map_weights(path), {"cpu"}),
                 "the weights changed while the engine was being built");
}

}  // namespace
}  // namespace opweld::test
