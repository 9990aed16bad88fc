#include "bindings.hpp"
#include "core/option_names.hpp"
#include "core/version.hpp"

NB_MODULE(_core, module) {
  using namespace opweld::python;
  opweld::set_front_end(opweld::FrontEnd::python);
  bind_errors(module);
  // An operator holds its formula, which holds the operator; both live until the process ends.
  nb::set_leak_warnings(false);
  module.attr("version") = opweld::version();
  bind_dims(module);
  bind_tensors(module);
  bind_packs(module);
  bind_quick_calls(module);
  bind_formulas(module);
  bind_graphs(module);
  bind_values(module);
  bind_engines(module);
  bind_batchers(module);
  bind_layer_reports(module);
  bind_programs(module);
  bind_torch_executions(module);
  bind_schemas(module);
  bind_scripts(module);
  bind_checks(module);
  bind_hosts(module);
}
