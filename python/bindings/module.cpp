#include "bindings.hpp"
#include "core/version.hpp"

NB_MODULE(_core, module) {
  using namespace opweld::python;
  const nb::exception<opweld::Error> error(module, "Error");
  const nb::exception<opweld::InternalError> bug(module, "InternalError", PyExc_RuntimeError);
  // An operator holds its formula, which holds the operator; both live until the process ends.
  nb::set_leak_warnings(false);
  module.attr("version") = opweld::version();
  bind_dims(module);
  bind_tensors(module);
  bind_packs(module);
  bind_quick_calls(module);
  bind_formulas(module);
  bind_graphs(module);
  bind_engines(module);
}
