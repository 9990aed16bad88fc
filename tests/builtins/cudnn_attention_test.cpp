// cuDNN takes only attentions that are too large to be among the operator's examples.
#include "builtins/builtins.hpp"
#include "support/support.hpp"
#include "tools/trial.hpp"

namespace opweld::test {
namespace {

TEST(CudnnAttention, GivesWhatTheCpuGives) {
  const Device gpu = devices().back();
  if (!gpu.is_cuda()) GTEST_SKIP() << "it needs a GPU";
  const DefinitionPointer& attention = own_operator("attention");
  const Store store;
  for (const auto& [dtype, is_causal, error] :
       {std::tuple(f16, false, 1e-3), std::tuple(f16, true, 1e-3), std::tuple(bf16, true, 8e-3)}) {
    Trial::Setup setup;
    std::vector<Operand> inputs;
    for (const Extents& shape : {Extents{2, 6, 700, 72}, {2, 2, 901, 72}, {2, 2, 901, 72}}) {
      setup.inputs.push_back(noise(shape, inputs.size()).converted(dtype));
      inputs.push_back(dense_operand(dtype, Shape(shape.begin(), shape.end())));
    }
    const Request request =
        make_request(attention->schema(), inputs, {{"causal", is_causal}, {"scale", 0.7}});
    setup.inputs.resize(request.inputs.size());
    const Tensor expected =
        Trial(attention, request, "vectors", Device::cpu(), {}, store).run(setup).at(0);
    Trial trial(attention, request, "cudnn", gpu, {}, store);
    for (const Trial::Mode mode : {Trial::Mode::delayed, Trial::Mode::captured}) {
      setup.mode = mode;
      EXPECT_LT(compare(trial.run(setup).at(0), expected).relative_l2, error);
    }
  }
}

}  // namespace
}  // namespace opweld::test
