// The forms of kernel that a formula gets. Shapes and strides decide among them, so none is timed.
#include "codegen/cuda/nest_kernels.hpp"
#include "codegen/cuda/strided_kernels.hpp"
#include "codegen/tactics.hpp"

namespace opweld {
namespace {

template <void (*LaunchStrided)(const StridedFormula&)>
void if_strided(Tactic& t, const Formula& formula) {
  std::optional<Iteration> iteration = plan_iteration(formula, FormulaOperands::of(t));
  if (!iteration) return t.guard(false);
  LaunchStrided({t, formula, std::move(*iteration)});
}

template <void (*LaunchNest)(Tactic&, const Formula&, Access), Access Kind>
void as_nest(Tactic& t, const Formula& formula) {
  // A strided formula has kernels of its own for vectors.
  if (Kind == Access::vectors && plan_iteration(formula, FormulaOperands::of(t)))
    return t.guard(false);
  LaunchNest(t, formula, Kind);
}

void for_any_shape(Tactic& t, const Formula& formula) {
  if (formula.loops || plan_iteration(formula, FormulaOperands::of(t))) return t.guard(false);
  launch_any_rows(t, formula);
}

struct Form {
  const char* name;
  void (*describe)(Tactic&, const Formula&);
  bool suits_any_shape = false;
};

constexpr Form best_first[] = {
    {"dense", if_strided<launch_dense>, true},
    {"vectors", if_strided<launch_vectors>},
    {"vector_tiles", if_strided<launch_vector_tiles>},
    {"tiles", if_strided<launch_tiles>},
    {"split_vector_rows", as_nest<launch_split_rows, Access::vectors>},
    {"vector_rows", as_nest<launch_formula, Access::vectors>},
    {"split_rows", as_nest<launch_split_rows, Access::elements>},
    {"elements", as_nest<launch_formula, Access::elements>},
    {"any_strides", if_strided<launch_any_strides>, true},
    {"any_rows", for_any_shape, true},
};

}  // namespace

void add_cuda_tactics(const Declaration& declaration) {
  for (const Form& form : best_first) {
    declaration.cuda(form.name, [&form](Tactic& t) {
      t.last_resort();
      if (!state_of(t).signature.formula) return t.guard(false);
      if (state_of(t).request.is_for_any_shape && !form.suits_any_shape) return t.guard(false);
      form.describe(t, own_formula(t));
    });
  }
}

}  // namespace opweld
