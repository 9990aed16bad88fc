#include "bindings.hpp"
#include "core/version.hpp"

NB_MODULE(_core, module) {
  using namespace opweld::python;
  const nb::exception<opweld::Error> error(module, "Error");
  const nb::exception<opweld::InternalError> bug(module, "InternalError", PyExc_RuntimeError);
  module.attr("version") = opweld::version();
  bind_dims(module);
  bind_tensors(module);
  bind_packs(module);
  bind_graphs(module);
  bind_engines(module);
}
