#include "builtins/builtins.hpp"
#include "bundle/compile.hpp"
#include "core/dim/dim_node.hpp"
#include "schedule/cases.hpp"
#include "schedule/reformat.hpp"
#include "schedule/scheduler.hpp"
#include "support/support.hpp"

namespace opweld::test {
namespace {

// Compiles every tactic for a case, and checks its launches. Returns the number of images.
std::size_t compile(const DefinitionPointer& definition, const Request& request, int architecture) {
  Bindings typical;
  for (const Operand& input : request.inputs) {
    for (const Dim& extent : input.shape) typical.set(symbol_name(extent), extent.max());
  }
  const Store store;
  Scheduler scheduler(cuda_target(architecture), std::nullopt, store, typical);
  Task task{.definition = definition, .attributes = by_name(request.attributes)};
  for (const Operand& input : request.inputs) {
    task.inputs.push_back(scheduler.place(input, Region::Kind::external));
  }
  scheduler.add(task);
  return scheduler.schedule().images.size();
}

class BuiltinKernels : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(, BuiltinKernels, testing::Values(80, 86, 89, 90, 100, 120),
                         testing::PrintToStringParamName());

TEST_P(BuiltinKernels, CompileWithNoGpu) {
  if (!can_compile()) GTEST_SKIP() << "NVRTC is not installed";
  std::size_t turn = GetParam();
  std::vector<Operator> operators = builtins().operators();
  operators.push_back(from_state<Operator>(own_operator("rounded_norm")));
  operators.push_back(from_state<Operator>(own_operator("fused_attention")));
  operators.push_back(from_state<Operator>(own_operator("quantized_conv2d")));
  if (GetParam() == 90) operators.push_back(from_state<Operator>(own_operator("normed_linear")));
  for (const Operator& op : operators) {
    SCOPED_TRACE(op.name());
    std::size_t images = 0;
    for (const Example& example : definition_of(op)->schema().examples) {
      const std::vector<Case> cases = cases_of(*definition_of(op), example, TypeCoverage::in_step);
      // f16 reaches every tactic; the other types take turns among the architectures.
      const auto half = std::find_if(cases.begin(), cases.end(), [](const Case& each) {
        return each.request.inputs[0].dtype == f16;
      });
      ASSERT_FALSE(cases.empty());
      images += compile(definition_of(op), (half != cases.end() ? *half : cases.back()).request,
                        GetParam());
      if (&example == definition_of(op)->schema().examples.data()) {
        compile(definition_of(op), cases[++turn % cases.size()].request, GetParam());
      }
    }
    const std::vector<TacticName>& tactics = definition_of(op)->schema().tactics;
    const bool has_no_kernel = tactics.empty() || tactics[0].name == "view";
    EXPECT_EQ(images == 0, has_no_kernel);
  }
  EXPECT_EQ(compile(reformat_operator(), {{dense_operand(f16, {2, 3}), shape_operand({1, 2})}},
                    GetParam()),
            1);
  EXPECT_EQ(compile(write_shape_operator(), {{shape_operand({1, 2})}}, GetParam()), 1);
}

}  // namespace
}  // namespace opweld::test
