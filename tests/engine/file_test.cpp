#include <fstream>

#include "core/digest.hpp"
#include "engine/open.hpp"
#include "opweld/pointwise.hpp"
#include "support/layers.hpp"

namespace opweld::test {
namespace {

Path saved(const Engine& engine) {
  Path file = scratch_folder() / "a.engine";
  engine.save(file);
  return file;
}

// The file as another machine would have written it.
Path with_recipe(const Path& path, const std::function<void(Recipe&)>& change) {
  const EngineFile file = read_engine_file(path, load_file);
  Recipe recipe = file.recipe;
  change(recipe);
  recipe.key = key_of(recipe);
  const std::string parts[] = {wire::encode(recipe), wire::encode(file.plan)};
  std::string bytes(text_of(file.content).substr(0, 16));
  for (const std::int64_t size : {std::ssize(parts[0]), std::ssize(parts[1]), file.weights.bytes}) {
    bytes += bytes_of(size);
  }
  bytes += parts[0] + parts[1];
  bytes.append(-bytes.size() % 256, '\0').append(text_of(file.weights));
  write_file(path, bytes + digest_of(bytes));
  return path;
}

std::vector<double> run(const Engine& engine, const Tensor& x) {
  return values_of(engine.run({{"x", x}}).at("y"));
}

class SavedEngines : public OnDevice {
 protected:
  static Engine padder() {
    return build(
        [&](Graph& g) {
          const Value x = g.input("x", f32, {{"n", 2, 2, 9}}) * g.weight("w");
          g.output("y", g.call(demo_pack().op("circ_pad"), {x}, {{"pads", {1, 0}}}));
        },
        {{"w", floats({}, {2})}});
  }
};
INSTANTIATE_ON_DEVICES(SavedEngines);

TEST_P(SavedEngines, NeedTheirPackOnlyForCallbacksOrToBeBuiltAgain) {
  const Path file = saved(padder());
  EngineOptions options;
  const char* request =
      "it needs demo::circ_pad (version 1); pass the pack that declares it, with "
      "EngineOptions::packs";
  if (!GetParam().is_cuda()) {
    EXPECT_REFUSED(open_engine(file), request);
    options.packs = {demo_pack()};
  }
  EXPECT_THAT(run(open_engine(file, options), floats({2}, {1, 2})), ElementsAre(4, 2, 4));
  EXPECT_REFUSED(open_engine(file, {.rebuild = true}), request);
  const Engine rebuilt = open_engine(file, {.packs = {demo_pack()}, .rebuild = true});
  EXPECT_TRUE(rebuilt.was_built());
  EXPECT_THAT(run(rebuilt, floats({2}, {1, 2})), ElementsAre(4, 2, 4));
}

TEST_P(SavedEngines, FromAnotherDeviceNameTheRemedyAndOpenOnceItIsTaken) {
  const Path file =
      with_recipe(saved(padder()), [](Recipe& recipe) { recipe.target = cuda_target(80); });
  const std::string before = read_file(file);
  EngineOptions options{.device = to_string(GetParam()), .packs = {demo_pack()}};
  EXPECT_REFUSED(open_engine(file, options), "its device's name is sm_80, not ");
  EXPECT_REFUSED(
      open_engine(file, options),
      formatted("run: opweld build {} --device {} --pack LIB (for demo::circ_pad version 1)", file,
                GetParam()));
  options.rebuild = true;
  open_engine(file, options);
  options.rebuild = false;
  const Engine engine = open_engine(file, options);
  EXPECT_FALSE(engine.was_built());
  EXPECT_THAT(run(engine, floats({2}, {1, 2})), ElementsAre(4, 2, 4));
  EXPECT_EQ(read_file(file), before);
}

TEST_P(SavedEngines, AreRefusedWithOptionsThatContradictThem) {
  const Path file =
      saved(open_engine(define_layers, layer_weights(),
                        {to_string(GetParam()), Precision::fp32, {}, {}, false, false, "a", "2"}));
  open_engine(file, {.name = "a", .graph_version = "2"});
  EXPECT_REFUSED(open_engine(file, {.graph_version = "3"}),
                 "its graph_version is \"2\", but \"3\" is expected");
  EXPECT_REFUSED(open_engine(file, {.precision = Precision::fp16}),
                 "its precision is fp32, not fp16");
  EXPECT_REFUSED(open_engine(file, {.shapes = {{"x", {}}}}), "keeps its ranges of shapes");
  EXPECT_REFUSED(open_engine(file, {.outputs = {{"y", f16}}}),
                 "a.engine: the engine is not as expected");
}

TEST_P(SavedEngines, HoldEachWeightOnceAndAllThatIsNeededToBuildThemAgain) {
  const auto define = [](Graph& g) {
    const Value wide = g.call("linear", {layers(g), g.weight("wide")});
    const Value folded = g.call("exp", {g.weight("folded")});
    const Value gated = g.call(demo_pack().op("swiglu"), {wide, folded + g.weight("folded")});
    g.output("y", gated * g.constant(floats({}, {0.1F})));
  };
  Tensors weights = layer_weights().tensors;
  weights.insert({{"wide", noise({2048, 32}, 5)}, {"folded", noise({2048}, 6)}});
  for (const Precision precision : {Precision::fp32, Precision::fp16}) {
    const Engine engine = build(define, weights, precision);
    const EngineFile& file = state_of(engine).file;
    // Only the source of what was folded, and the number, are kept besides.
    EXPECT_LE(file.weights.bytes - file.plan.constant_bytes, 2048 * 4 + 512);
    const Tensor x = noise({8, 32}, 7);
    const Tensor expected = engine.run({{"x", x}}).at("y");
    const Engine once = open_engine(saved(engine), {.rebuild = true});
    const Engine twice = open_engine(saved(once), {.rebuild = true});
    // A GPU may time its way to other kernels.
    const double bound = !GetParam().is_cuda() ? 0 : precision == Precision::fp32 ? 1e-5 : 2e-3;
    EXPECT_LE(compare(twice.run({{"x", x}}).at("y"), expected).relative_l2, bound);
  }
}

TEST_P(SavedEngines, WarnIfTheyAreBuiltAgainWithMoreDigitsThanTheyKept) {
  const Path file = saved(build(define_layers, layer_weights().tensors, Precision::fp16));
  EXPECT_THAT(
      warnings_of([&] { open_engine(file, {.precision = Precision::fp32, .rebuild = true}); }),
      HasSubstr("holds its weights in fp16"));
}

TEST_P(SavedEngines, FromOtherLibrariesStillRun) {
  const Engine engine = build(define_layers, layer_weights().tensors);
  const Path file = with_recipe(saved(engine), [](Recipe& recipe) {
    for (Property& property : recipe.software) property.value = "1";
  });
  const Tensors inputs{{"x", noise({8, 32}, 1)}};
  EXPECT_LT(compare(open_engine(file).run(inputs).at("y"), engine.run(inputs).at("y")).relative_l2,
            1e-5);
}

TEST_P(SavedEngines, RunTheFormulaThatTheyWereKeyedAndSavedWith) {
  const auto square = [](bool widens) {
    const Pack pack("test", [=](PackBuilder& builder) {
      pointwise(builder.op("square").input("a"), [=](const Elements& e) {
        return std::vector{e["a"] * (widens ? cast(e["a"], f32) : e["a"])};
      });
    });
    return build(
        [&](Graph& g) { g.output("y", g.call(pack.op("square"), {g.input("x", f32, {1})})); }, {},
        Precision::fp16);
  };
  for (const Engine& engine :
       {square(false), square(true), open_engine(saved(square(true)), {.rebuild = true})}) {
    EXPECT_THAT(run(engine, floats({1}, {300})), ElementsAre(90000));
  }
}

// It writes the number that it was given as its choice.
class Chooser final : public Callback {
 public:
  explicit Chooser(int number) : number_(number) {}
  std::vector<std::string> candidates(const Call&) override { return {std::to_string(number_)}; }
  void prepare(const Call&, std::string_view choice) override { chosen_ = choice; }
  void run(const Call& call) override { call.output("y").set(0, std::stod(chosen_)); }

 private:
  int number_;
  std::string chosen_;
};

Pack chooser(int number, int workspace) {
  const auto declare = [=](PackBuilder& pack) {
    pack.op("op").input("x").output_like("y", "x").cpu("scratch", [=](Tactic& t) {
      t.workspace(workspace);
      t.stateful_callback([=] { return std::make_unique<Chooser>(number); });
    });
  };
  return from_state<Pack>(
      "test", declare_operators("test", declare, formatted("{} {}", number, workspace)));
}

TEST(SavedEngine, IsTunedOrBuiltAgainWhenACallbackHasChanged) {
  const Path file = saved(open_engine(
      [&](Graph& g) { g.output("y", g.call(chooser(1, 4).op("op"), {g.input("x", f32, {1})})); },
      {}, {"cpu"}));
  const auto open_with = [&](const Pack& pack) {
    const Engine engine = open_engine(file, {.packs = {pack}});
    return std::tuple(run(engine, counting({1})).at(0), engine.was_built(),
                      state_of(engine).plan().arena_bytes);
  };
  EXPECT_EQ(open_with(chooser(1, 4)), std::tuple(1, false, 256));
  EXPECT_EQ(open_with(chooser(2, 4)), std::tuple(2, false, 256));
  EXPECT_THAT(
      warnings_of([&] { EXPECT_EQ(open_with(chooser(3, 1024)), std::tuple(3, true, 1024)); }),
      HasSubstr("again, since the tactic scratch of op (test::op)"));
  EXPECT_EQ(open_with(chooser(3, 1024)), std::tuple(3, false, 1024));
  EXPECT_EQ(open_with(chooser(4, 2048)), std::tuple(4, true, 2048));
}

TEST_P(SavedEngines, AreRefusedWithAnyByteFlippedOrAnyEndCutOff) {
  const Path file = saved(padder());
  const std::string whole = read_file(file);
  const auto expect_refused = [&] { EXPECT_REFUSED(open_engine(file), "a.engine: it is "); };
  for (std::streamoff at = std::ssize(whole); at-- > 0 && !HasFailure();) {
    for (const int mask : {1 << at % 8, 0}) {
      std::fstream(file).seekp(at).put(static_cast<char>(whole[at] ^ mask));
      if (mask != 0) expect_refused();
    }
  }
  for (std::size_t size = whole.size(); size-- > 0 && !HasFailure();) {
    resize_file(file, size);
    expect_refused();
  }
}

// Each is y = relu(x @ w.T + b) * 0.5 + 1, with w = [[1, 2], [-3, 1]], b = [1, 0] and the last step
// a user's formula. They are never written again: a new format adds files.
TEST_P(SavedEngines, OfEveryFormatOpen) {
  for (std::int64_t format = 1; format <= engine_format; ++format) {
    for (const std::string built_on : {"cpu", "h100"}) {
      const Path file = fixture(formatted("engine/format{}-{}.engine", format, built_on));
      const Target target = target_of(GetParam());
      const Target built = read_engine_file(file, load_file).recipe.target;
      const bool suits = target.is_cuda() ? target.identity == built.identity : !built.is_cuda();
      for (const bool rebuild : {!suits, true}) {
        const Engine engine =
            open_engine(file, {.device = to_string(GetParam()), .rebuild = rebuild});
        EXPECT_THAT(run(engine, floats({2, 2}, {1, 2, 0, 4})), ElementsAre(4, 1, 5.5, 3));
      }
    }
  }
}

}  // namespace
}  // namespace opweld::test
