#include "opweld/compare_layers.hpp"
#include "support/layers.hpp"

namespace opweld::test {
namespace {

class Tapping : public OnDevice {};
INSTANTIATE_ON_DEVICES(Tapping);

void square_then_add(Graph& graph) {
  Value x = graph.input("x", f32, {2});
  {
    const auto scope = graph.scope("square");
    x = x * x;
  }
  const auto scope = graph.scope("double");
  graph.output("y", x + x);
}

TEST_P(Tapping, GivesAnInnerTensorAndFindsWhereItDeparts) {
  const Tensors inputs{{"x", Tensor::of<float>({2}, {2, 3})}};
  EngineOptions options{.device = to_string(GetParam())};
  options.taps = {"square"};
  const Tensors found = open_engine(square_then_add, {}, options).run(inputs);
  EXPECT_EQ(found.at("square").to_vector<float>(), (std::vector<float>{4, 9}));
  EXPECT_EQ(found.at("y").to_vector<float>(), (std::vector<float>{8, 18}));

  options.taps.clear();
  const Tensors reference{{"square", Tensor::of<float>({2}, {4, 9})},
                          {"double", Tensor::of<float>({2}, {4, 9})}};
  const LayerReport report = compare_layers(square_then_add, {}, inputs, reference, options);
  ASSERT_EQ(report.tensors.size(), 2);
  EXPECT_EQ(report.tensors[0].error, 0);
  EXPECT_EQ(report.first_departure().value_or(LayerReport::Entry()).name, "double");
  EXPECT_DOUBLE_EQ(report.tensors[1].error, 1);
}

}  // namespace
}  // namespace opweld::test
