#include <thread>

#include "core/layout.hpp"
#include "operator/definition.hpp"
#include "operator/formats.hpp"
#include "support/support.hpp"

namespace opweld::test {
namespace {

void declare(const std::function<void(const Declaration&)>& finish, const char* name = "op") {
  const Pack pack("test", [&](PackBuilder& builder) { finish(builder.op(name).input("x")); });
}

void nothing(const Call&) {}
void any_tactic(Tactic& t) { t.callback(nothing); }

std::vector<ResolvedTactic> tactics_for(const Operator& op, const std::vector<Operand>& inputs,
                                        Target target = {}) {
  Request request = make_request(definition_of(op)->schema(), inputs, {});
  request.target = std::move(target);
  return definition_of(op)->tactics(request);
}

TEST(Declarations, AreValidatedWhenTheyAreRegistered) {
  for (const char* name : {"", "trt", "tensorrt", "std", "opweld"}) {
    EXPECT_REFUSED(Pack(name, [](PackBuilder&) {}),
                   formatted("the namespace '{}' is reserved", name));
  }
  EXPECT_REFUSED(Pack("a.b", [](PackBuilder&) {}), "with no dots");
  EXPECT_REFUSED(declare([](auto op) { op.output_like("y", "x"); }, "a.b"),
                 "test::a.b: 'a.b' cannot name an operator");
  for (const char* name : {"outputs", "stream", "tactic"}) {
    EXPECT_REFUSED(declare([&](const Declaration& op) { op.attr<int>(name); }),
                   formatted("attribute name {} is reserved", name));
  }
  EXPECT_REFUSED(declare([](auto op) { op.output_like("x", "x"); }),
                 "the name x is declared twice");
  EXPECT_REFUSED(declare([](auto) {}), "it declares no output");
  EXPECT_REFUSED(declare([](auto op) { op.output("y"); }), "nothing gives the output y a shape");
  EXPECT_REFUSED(declare([](auto op) { op.variadic_input("a").input("b"); }),
                 "must be the last input");
  EXPECT_REFUSED(declare([](auto op) { op.output_like("y", "x").cpu(nothing).cpu(nothing); }),
                 "reference: it is declared twice");
  EXPECT_REFUSED(Pack("test",
                      [](PackBuilder& pack) {
                        for (int i = 0; i < 2; ++i) {
                          pack.op("twin").input("x").output_like("y", "x");
                        }
                      }),
                 "test::twin: version 1 is declared twice");
}

TEST(Declarations, RefuseAGradientThatDoesNotFit) {
  const auto pair_with = [](const std::function<void(const Declaration&)>& finish) {
    const Pack pack("test", [&](PackBuilder& builder) {
      builder.op("f")
          .input("x")
          .input("index", {i64})
          .input("state")
          .optional_input("bias")
          .attr<float>("scale", 1)
          .output_like("y", "x")
          .output_in_place("next", "state")
          .gradient("g");
      finish(builder.op("g").input("grad_y").output_like("grad_x", "grad_y"));
    });
  };
  pair_with(
      [](auto g) { g.input("next").optional_input("bias").output_like("grad_state", "next"); });
  EXPECT_REFUSED(pair_with([](auto g) { g.version(2); }),
                 "test::f: its gradient, test::g (version 1), is not in its pack");
  EXPECT_REFUSED(pair_with([](auto g) { g.input("z"); }),
                 "test::g cannot be the gradient of test::f: its input z must be called one of x,");
  EXPECT_REFUSED(pair_with([](auto g) { g.input("bias"); }), "its input bias must be optional");
  EXPECT_REFUSED(pair_with([](auto g) { g.variadic_input("x"); }),
                 "its input x must be one tensor");
  EXPECT_REFUSED(pair_with([](auto g) { g.input("state"); }),
                 "it cannot read state, which the output next overwrites");
  EXPECT_REFUSED(pair_with([](auto g) { g.output_like("grad_index", "grad_y"); }),
                 "must be called one of grad_x, grad_state, grad_bias");
  EXPECT_REFUSED(pair_with([](auto g) { g.output_in_place("grad_bias", "grad_y"); }),
                 "its output grad_bias overwrites");
  EXPECT_REFUSED(pair_with([](const Declaration& g) { g.attr<int>("scale"); }),
                 "its attribute scale is int, but must be float");
}

TEST(Declarations, RefuseBadAliases) {
  EXPECT_REFUSED(declare([](auto op) { op.output_in_place("y", "z"); }),
                 "there is no input called z");
  EXPECT_REFUSED(declare([](auto op) { op.output_in_place("y", "x").output_in_place("z", "x"); }),
                 "two outputs alias the input x");
  EXPECT_REFUSED(declare([](auto op) { op.optional_input("o").output_in_place("y", "o"); }),
                 "not a required tensor");
  EXPECT_REFUSED(declare([](auto op) {
                   op.output_in_place("y", "x").cpu(nothing).formats("", "LINEAR, HWC");
                 }),
                 "y aliases x, so they cannot be HWC and LINEAR");
}

TEST(Formats, FollowTensorRtsNotation) {
  using Types = std::vector<DType>;
  EXPECT_THAT(expand_types("FP32|FP16, INT32, FP32 | FP16", 3),
              ElementsAre(Types{f32, i32, f32}, Types{f16, i32, f16}));
  EXPECT_THAT(expand_types("FP32|FP16, INT8*i64", 2),
              ElementsAre(Types{f32, i8}, Types{f16, i8}, Types{f32, i64}, Types{f16, i64}));
  EXPECT_THAT(expand_layouts("LINEAR*HWC", 2),
              ElementsAre(std::vector(2, Layout::linear), std::vector(2, Layout::hwc)));
  EXPECT_REFUSED(expand_types("FP32|FP16*BF16", 1), "mixes | and *");
  EXPECT_REFUSED(expand_types("FP32|FP16, FP32|FP16|BF16", 2),
                 "has 2 choices where another position has 3");
  EXPECT_REFUSED(expand_types("FP33", 1), "FP33 is not a supported element type");
  EXPECT_REFUSED(
      declare([](auto op) { op.output_like("y", "x").cpu(nothing).formats("FP32, FP32, FP32"); }),
      "has 3 positions, but there are 2 inputs and outputs");
}

TEST(Formats, AllOfManyCombinationsAreOffered) {
  const Pack pack("test", [](PackBuilder& builder) {
    const Declaration op = builder.op("op");
    for (const char* name : {"a", "b", "c", "d", "e", "f"}) op.input(name);
    op.output_like("y", "a")
        .cpu("any", any_tactic)
        .formats("", join(std::vector<std::string>(7, "LINEAR*HWC")));
  });
  EXPECT_EQ(tactics_for(pack.op("op"), std::vector(6, dense_operand(f32, {2, 3, 4}))).size(), 128);
}

TEST(Formats, ALinearOnlyOperatorTakesNoOtherLayout) {
  for (const Layout layout : {Layout::chw32, Layout::hwc8}) {
    Operand x = dense_operand(f16, {1, 3, 2, 2});
    x.layout = layout;
    x.strides = layout_strides(x.shape, layout);
    const std::vector<ResolvedTactic> tactics = tactics_for(demo_pack().op("add_scalar"), {x});
    ASSERT_EQ(tactics.size(), 1);
    EXPECT_FALSE(reads_in_place(x, tactics[0].operands[0]));
  }
}

TEST(Attributes, ArriveAtEitherWidthAndSurviveSaving) {
  for (const Attribute& given : {Attribute(std::int32_t{-3}), Attribute(std::int64_t{-3})}) {
    const std::string saved = wire::encode(NamedAttribute{"k", given});
    EXPECT_EQ(wire::decode<NamedAttribute>(saved).value.as<int>(), -3);
    EXPECT_REFUSED(wire::decode<NamedAttribute>(saved.substr(0, saved.size() - 1)), "damaged data");
  }
  EXPECT_THAT(Attribute(std::vector<std::int32_t>{-3}).as<std::vector<std::int64_t>>(),
              ElementsAre(-3));
  EXPECT_REFUSED(Attribute({300}).as<std::vector<std::int8_t>>(), "[300] does not fit i8");
  EXPECT_REFUSED(Attribute(2.5).as<int>(), "must be of type int, but is the float 2.5");
  EXPECT_REFUSED(Attribute(2).as<bool>(), "2 does not fit bool");
}

TEST(Attributes, TakeANumberAsAListOfOne) {
  EXPECT_THAT(Attribute(2).as<std::vector<std::int8_t>>(), ElementsAre(2));
  EXPECT_REFUSED(Attribute(300).as<std::vector<std::int8_t>>(), "300 does not fit i8");
  EXPECT_REFUSED(Attribute(2.5).as<std::vector<int>>(), "but is the float 2.5");
  EXPECT_REFUSED(Attribute(std::vector<int>{2}).as<int>(), "must be of type int");
}

TEST(Attributes, OfEveryTypeReachABodyExactlyFromAnEngineFile) {
  const Attributes given{{"integer", Dim::unbounded},
                         {"real", 0.1},
                         {"flag", true},
                         {"text", std::string("a\0b", 3)},
                         {"bytes", Bytes{std::byte{0}, std::byte{255}}},
                         {"i8s", std::vector<std::int8_t>{-128, 127}},
                         {"i16s", std::vector<std::int16_t>{-300}},
                         {"i32s", std::vector<std::int32_t>{}},
                         {"i64s", {Dim::unbounded - 1}},
                         {"f16s", std::vector<Half>{0.1F}},
                         {"f32s", std::vector{-0.0F, NAN}},
                         {"f64s", std::vector{1e-310}},
                         {"flags", std::vector{true, false}}};
  Attributes seen;
  const Pack pack("test", [&](PackBuilder& builder) {
    builder.op("op")
        .input("x")
        .attr<std::int64_t>("integer")
        .attr<double>("real")
        .attr<bool>("flag")
        .attr<std::string>("text")
        .attr<Bytes>("bytes")
        .attr<std::vector<std::int8_t>>("i8s")
        .attr<std::vector<std::int16_t>>("i16s")
        .attr<std::vector<std::int32_t>>("i32s", {1})
        .attr<std::vector<std::int64_t>>("i64s")
        .attr<std::vector<Half>>("f16s")
        .attr<std::vector<float>>("f32s")
        .attr<std::vector<double>>("f64s")
        .attr<std::vector<bool>>("flags")
        .output_like("y", "x")
        .cpu([&](const Call& call) {
          for (const auto& [name, value] : given) seen[name] = call.attr(name);
        });
  });
  const Path file = scratch_folder() / "a.engine";
  open_engine(
      [&](Graph& g) { g.output("y", g.call(pack.op("op"), {g.input("x", f32, {1})}, given)); }, {},
      {"cpu"})
      .save(file);
  open_engine(file, {.packs = {pack}}).run({{"x", counting({1})}});
  EXPECT_TRUE(seen == given);
}

TEST(Operators, AreFoundByNameAndVersion) {
  const Pack pack("demo", [](PackBuilder& builder) {
    for (const int version : {1, 3}) {
      builder.op("add").version(version).input("x").output_like("y", "x");
    }
  });
  EXPECT_EQ(pack.op("add").version(), 3);
  EXPECT_EQ(pack.op("demo::add", 1).version(), 1);
  EXPECT_REFUSED(pack.op("add", 2), "demo::add has no version 2; it has 1, 3");
  EXPECT_REFUSED(pack.op("::add"), "did you mean demo::add?");
}

TEST(Operators, SayWhatTheyAccept) {
  const Operator& pool = demo_pack().op("masked_mean_pool");
  EXPECT_REFUSED(
      pool({counting({4, 16, 384}, f16), counting({4, 12}, i64)}),
      "demo::masked_mean_pool: mask does not fit x: mask is i64[4,12], x is f16[4,16,384]");
  EXPECT_REFUSED(pool({counting({1, 1, 1}), counting({1, 1}, i8)}),
                 "mask must be i32 or i64, but is i8[1,1]");
  EXPECT_REFUSED(pool({counting({1, 1, 1})}), "the input mask is missing");
  EXPECT_REFUSED(demo_pack().op("circ_pad")({counting({2})}),
                 "the attribute pads (i32[]) is missing");
  EXPECT_REFUSED(demo_pack().op("add_scalar")({counting({2})}, {{"valu", 1}}),
                 "no attribute called valu; it has value");
}

TEST(Workspaces, FollowEachInstanceAndCoverTheWholeRange) {
  const Pack pack("test", [](PackBuilder& builder) {
    builder.op("op").input("x").output_like("y", "x").cpu("scratch", [](Tactic& t) {
      t.workspace(4 * t.input("x").size());
      t.callback(nothing);
    });
  });
  const auto workspace = [&](const Dim& n) {
    return tactics_for(pack.op("op"), {dense_operand(f32, {n})})[0].workspace.max();
  };
  std::int64_t large = 0;
  std::thread other([&] { large = workspace(4096); });
  EXPECT_EQ(workspace(4), 16);
  other.join();
  EXPECT_EQ(large, 16384);
  EXPECT_EQ(workspace(Dim::symbol("n", 1, 1000)), 4000);
}

}  // namespace
}  // namespace opweld::test
