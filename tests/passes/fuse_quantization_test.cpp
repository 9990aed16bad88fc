#include <cmath>

#include "builtins/builtins.hpp"
#include "engine/precision/samples.hpp"
#include "passes/passes.hpp"
#include "support/support.hpp"
#include "tools/check.hpp"

namespace opweld::test {
namespace {

// Has the pass rewrite a graph for a GPU, and compares that on each device with the plain one.
class FusingQuantization : public OnDevice {
 protected:
  static Value quantized(Graph& graph, const Value& x, const char* to, float scale) {
    return graph.call("quantize", {x, graph.constant(floats({}, {scale}))}, {{"to", to}});
  }

  static Value norm(Graph& graph, const char* kind, const Value& x) {
    const auto row = [&](unsigned seed) {
      return graph.constant(noise({x.dim(-1).value()}, seed).converted(x.dtype()));
    };
    return graph.call(kind, {x, row(1), row(2), x});
  }

  // The sums differ in their last bits, so a few results fall on the next step.
  static void expect_alike(const Tensor& found, const Tensor& expected) {
    const std::vector<double> ours = values_of(found);
    const std::vector<double> theirs = values_of(expected);
    const bool is_rounded = size_of(found.dtype()) == 1;
    ASSERT_EQ(to_string(found), to_string(expected));
    std::size_t moved = 0;
    for (std::size_t i = 0; i < ours.size(); ++i) {
      const double step = found.dtype() == i8 ? 1 : std::max(std::abs(theirs[i]), 1.0) / 8;
      ASSERT_NEAR(ours[i], theirs[i], is_rounded ? step : step / 8) << i;
      moved += is_rounded && ours[i] != theirs[i] ? 1 : 0;
    }
    EXPECT_LT(moved, ours.size() / 20);
  }

  // Returns the steps. An odd address takes a GPU to the last resorts.
  static std::string fused_steps(Graph& graph, const Tensor& x) {
    GraphData rewritten = state_of(graph);
    run_pass(rewritten, cuda_target(90), "quantisers", {quantization_rules()});
    const Engine engine = build_in_memory(rewritten, {target_of(GetParam()), GetParam()}, Store());
    const Tensors expected =
        build_in_memory(state_of(graph), {target_of(Device::cpu()), Device::cpu()}, Store())
            .run({{"x", x}});
    std::vector<float> shifted = x.to_vector<float>();
    shifted.insert(shifted.begin(), 0);
    const Tensor odd = put(floats({std::ssize(shifted)}, shifted).converted(x.dtype()))
                           .slice(0, 1, std::ssize(shifted))
                           .reshape(x.shape());
    for (const Tensor& given : {put(x), odd}) {
      for (const auto& [name, found] : engine.run({{"x", given}}))
        expect_alike(found, expected.at(name));
    }
    return to_string(engine);
  }
};
INSTANTIATE_ON_DEVICES(FusingQuantization);

TEST_P(FusingQuantization, ANormRoundsWhetherOrNotItsResultIsReadToo) {
  for (const bool is_read : {false, true}) {
    for (const char* to : {"i8", "f8e4m3"}) {
      Graph graph;
      const DType dtype = is_read ? f16 : bf16;
      const Value y = norm(graph, is_read ? "layer_norm" : "rms_norm",
                           graph.input("x", dtype, {{"rows", 1, 9, 99}, 200}));
      graph.output("steps", quantized(graph, y, to, to[0] == 'i' ? 0.015F : 0.005F));
      if (is_read) graph.output("y", y);
      EXPECT_THAT(fused_steps(graph, noise({37, 200}, 0).converted(dtype)),
                  Not(HasSubstr("quantize")));
    }
  }
}

TEST_P(FusingQuantization, ANormRotatesToo) {
  for (const auto& [width, size] : {std::pair{768, 128}, {384, 128}, {96, 32}, {40, 2}}) {
    Graph graph;
    const Value y = norm(graph, "layer_norm", graph.input("x", f16, {37, width}));
    graph.output("steps",
                 quantized(graph, graph.call("hadamard", {y}, {{"size", size}}), "i8", 0.03F));
    const std::string steps = fused_steps(graph, noise({37, width}, 0).converted(f16));
    EXPECT_THAT(steps, Not(testing::ContainsRegex("quantize|hadamard")));
  }
}

TEST_P(FusingQuantization, ANormTakesOnlyOneOfTwo) {
  Graph graph;
  const Value y = norm(graph, "layer_norm", graph.input("x", f16, {37, 64}));
  graph.output("fine", quantized(graph, y, "i8", 0.03F));
  graph.output("coarse", quantized(graph, y, "i8", 0.1F));
  const std::string steps = fused_steps(graph, noise({37, 64}, 0).converted(f16));
  EXPECT_THAT(steps, testing::AllOf(HasSubstr("rounded_norm"), HasSubstr("quantize")));
}

TEST_P(FusingQuantization, ANormThatIsWideOrInF32StaysAsItIs) {
  for (const auto& [dtype, width] : {std::pair{f16, 2048}, {f32, 64}}) {
    Graph graph;
    graph.output("steps",
                 quantized(graph, norm(graph, "layer_norm", graph.input("x", dtype, {5, width})),
                           "i8", 0.03F));
    EXPECT_THAT(fused_steps(graph, noise({5, width}, 0).converted(dtype)),
                Not(HasSubstr("rounded_norm")));
  }
}

TEST_P(FusingQuantization, AnAttentionRoundsUnlessItsResultIsReadToo) {
  for (const auto& [to, size] : {std::pair{"f8e4m3", 64}, {"i8", 24}}) {
    for (const std::string read : {"", "heads", "merged"}) {
      Graph graph;
      const Value x = graph.input("x", f16, {2, 3, 70, size});
      const Value heads = graph.call("attention", {x, x, x}, {{"causal", true}});
      const Value merged = heads.transpose({0, 2, 1, 3}).reshape({140, 3 * size});
      graph.output("steps", quantized(graph, size == 64 ? merged : heads, to, 0.01F));
      if (!read.empty()) graph.output("y", read == "heads" ? heads : merged);
      const std::string steps = fused_steps(graph, noise({2, 3, 70, size}, 0).converted(f16));
      EXPECT_EQ(steps.find("quantize") == std::string::npos, read.empty()) << steps;
    }
  }
}

TEST_P(FusingQuantization, EveryTacticGivesWhatTheReferenceDoes) {
  const auto rows =
      check_pack(from_state<Pack>("opweld", std::vector{own_operator("rounded_norm"),
                                                        own_operator("fused_attention"),
                                                        own_operator("quantized_conv2d")}),
                 {GetParam()})
          .rows;
  EXPECT_FALSE(rows.empty());
  for (const CheckRow& row : rows) EXPECT_EQ(row.failure, "") << row.failed_case;
}

}  // namespace
}  // namespace opweld::test
