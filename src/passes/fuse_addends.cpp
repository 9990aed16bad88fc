// An addition moves into the norm after it, or the GEMM or convolution before it.
#include "passes/passes.hpp"
#include "passes/tactics.hpp"

namespace opweld {
namespace {

Rule addend_rule(const char* role, std::string_view operators) {
  using namespace pattern;
  return {std::string(role) + " into GEMM",
          sum(once(op(operators, {{role, omitted()}}).as("gemm")), any("addend")),
          [role](const Match& match) {
            GraphData::Node fused = match.node("gemm");
            if (!is_bare_gemm(fused)) return declined("the GEMM does more after its sum");
            fused.input(role) = match["addend"];
            return replace_if_as_fast(match.editor, match.root, fused, match.node("gemm"));
          }};
}

}  // namespace

Rules norm_addend_rules() {
  using namespace pattern;
  return {{"residual into norm",
           op("layer_norm|rms_norm",
              {{"x", once(sum(any("x"), any("residual")))}, {"residual", omitted()}}),
           [](const Match& match) {
             GraphData::Node fused = match.root;
             fused.input("x") = match["x"];
             fused.input("residual") = match["residual"];
             return replace_if_as_fast(match.editor, match.root, fused, match.root);
           }}};
}

Rules gemm_addend_rules() {
  return {addend_rule("bias", "linear|quantized_linear"), addend_rule("residual", "linear|conv2d")};
}

}  // namespace opweld
