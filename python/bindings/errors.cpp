// Exceptions, on their way between Python and C++.
#include "bindings.hpp"

namespace opweld::python {
namespace {

// In the thread's state: the last exception that became an Error, and the text that it became.
constexpr const char* pending_key = "opweld.pending";

nb::dict thread_state() { return nb::borrow<nb::dict>(PyThreadState_GetDict()); }
nb::object class_of(const char* name) { return nb::module_::import_("opweld._core").attr(name); }

// Whether `message` came from the pending exception, which is then raised.
bool raise_pending(std::string_view message) {
  const nb::object pending = thread_state().attr("pop")(pending_key, nb::none());
  if (pending.is_none()) return false;
  const std::size_t at = message.find(nb::cast<std::string_view>(pending[1]));
  if (at == std::string_view::npos) return false;
  const nb::object original = pending[0];
  if (nb::isinstance(original, class_of("Error"))) {
    original.attr("args") = nb::make_tuple(message);
  } else if (at > 2) {
    original.attr("add_note")(formatted("raised for {}", message.substr(0, at - 2)));
  }
  PyErr_SetObject(original.type().ptr(), original.ptr());
  return true;
}

// Python runs signal handlers on this thread alone.
unsigned long main_thread = 0;

void handle_signals() {
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace

WithoutGil::WithoutGil()
    : interruption_(PyThread_get_thread_ident() == main_thread ? handle_signals : nullptr) {}

void in_python(const std::function<void()>& code) {
  const nb::gil_scoped_acquire gil;
  try {
    code();
  } catch (const nb::python_error& raised) {
    // The tuner catches an Error and tries the next tactic, so Ctrl-C is signalled again to stop
    // it.
    if (raised.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
    // A host that only logs the text still shows where the user's code failed.
    const Error error(raised.matches(class_of("Error")) ? nb::str(raised.value()).c_str()
                                                        : raised.what());
    thread_state()[pending_key] = nb::make_tuple(raised.value(), error.what());
    throw Error(error);
  }
}

void raise_in_python(const std::exception& error) {
  const bool is_refusal = dynamic_cast<const Error*>(&error) != nullptr;
  if (is_refusal && raise_pending(error.what())) return;
  PyErr_SetString(class_of(is_refusal ? "Error" : "InternalError").ptr(), error.what());
}

std::shared_ptr<PyObject> share(nb::object object) {
  return {object.release().ptr(), [](PyObject* owned) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire gil;
            Py_DECREF(owned);
          }};
}

void bind_errors(nb::module_& module) {
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  const nb::exception<Error> error(module, "Error");
  const nb::exception<InternalError> bug(module, "InternalError", PyExc_RuntimeError);
  error.attr("__doc__") =
      "Bad input, or a missing file, device or library. The message says what would be accepted.";
  bug.attr("__doc__") = "A bug in opweld itself.";
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& refusal) {
      raise_in_python(refusal);
    }
  });
}

}  // namespace opweld::python
