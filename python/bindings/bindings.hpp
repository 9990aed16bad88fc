// The parts of the module `opweld._core`, and the conversions that they share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "core/dtype_names.hpp"
#include "core/interruption.hpp"
#include "core/text.hpp"
#include "opweld/pack.hpp"

namespace opweld::python {

namespace nb = nanobind;
using namespace nb::literals;

/// While it lives, other Python threads run, and Ctrl-C stops this thread's work.
class WithoutGil {
 public:
  WithoutGil();

 private:
  Interruption interruption_;
  nb::gil_scoped_release release_;
};
using ReleasesGil = nb::call_guard<WithoutGil>;

void bind_dims(nb::module_& module);
void bind_tensors(nb::module_& module);
void bind_arrays(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_formulas(nb::module_& module);
void bind_quick_calls(nb::module_& module);
void bind_packs(nb::module_& module);
void bind_values(nb::module_& module);
void bind_graphs(nb::module_& module);
void bind_engines(nb::module_& module);
void bind_batchers(nb::module_& module);
void bind_layer_reports(nb::module_& module);
void bind_programs(nb::module_& module);
void bind_torch_executions(nb::module_& module);
void bind_errors(nb::module_& module);
void bind_scripts(nb::module_& module);
void bind_schemas(nb::module_& module);
void bind_checks(nb::module_& module);
void bind_hosts(nb::module_& module);

/// Runs Python code for C++, with the GIL. What it raises travels as an Error, and is raised again,
/// with its traceback, when that Error reaches Python.
void in_python(const std::function<void()>& code);

/// Sets Python's error for an exception of ours.
void raise_in_python(const std::exception& error);

/// A reference that any thread may drop.
std::shared_ptr<PyObject> share(nb::object object);

/// `opweld.as_tensor`.
Tensor as_tensor(nb::handle array);

Attribute to_attribute(nb::handle value);
/// An array becomes a list.
nb::object from_attribute(const Attribute& value);
Attributes to_attributes(const std::map<std::string, nb::object>& values);

using PythonAllocator = std::optional<std::function<Tensor(std::string, Extents)>>;
/// `allocate` must outlive the result.
Allocator to_allocator(const PythonAllocator& allocate);

/// Python gives a stream as an integer.
inline Stream to_stream(std::uintptr_t stream) { return reinterpret_cast<Stream>(stream); }

template <class T>
std::string text(const T& value) {
  return escaped(to_string(value));
}

}  // namespace opweld::python

namespace nanobind::detail {

/// Extents are tuples of ints.
template <>
struct type_caster<opweld::Extents> {
  NB_TYPE_CASTER(opweld::Extents, io_name("collections.abc.Sequence[int]", "tuple[int, ...]"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    std::vector<std::int64_t> numbers;
    if (!try_cast(source, numbers) || numbers.size() > opweld::max_rank) return false;
    value = std::span<const std::int64_t>(numbers);
    return true;
  }

  static handle from_cpp(const opweld::Extents& extents, rv_policy, cleanup_list*) noexcept {
    PyObject* result = PyTuple_New(static_cast<Py_ssize_t>(extents.size()));
    for (Py_ssize_t i = 0; result != nullptr && i < std::ssize(extents); ++i) {
      PyTuple_SetItem(result, i, PyLong_FromLongLong(extents[i]));
    }
    return result;
  }
};

}  // namespace nanobind::detail
