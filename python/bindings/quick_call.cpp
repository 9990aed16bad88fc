// Calling an operator on arrays whose type has DLPack's C exchange API, as PyTorch's has from 2.10.
// No Python code runs, and no capsule is made.
#include <algorithm>
#include <deque>

#include "dlpack.hpp"
#include "operator/definition.hpp"

namespace opweld::python {
namespace {

struct Release {
  void operator()(ManagedTensor* managed) const { managed->deleter(managed); }
};
using Managed = std::unique_ptr<ManagedTensor, Release>;

// PyTorch may negate a tensor lazily, which DLPack cannot express. That happens only to the
// imaginary part of a complex tensor, whose strides are all even.
bool is_lazily_negated(nb::handle array, const Tensor& tensor) {
  for (std::size_t axis = 0; axis < tensor.shape().size(); ++axis) {
    if (tensor.shape()[axis] > 1 && tensor.strides()[axis] % 2 != 0) return false;
  }
  return is_float(tensor.dtype()) && nb::hasattr(array, "is_neg") &&
         nb::cast<bool>(array.attr("is_neg")());
}

// A property of a type's instances, which is looked up once and not on each call.
class Flag {
 public:
  Flag() = default;
  Flag(nb::handle type, const char* name)
      : descriptor_(nb::getattr(type, name, nb::none())),
        get_(reinterpret_cast<descrgetfunc>(
            PyType_GetSlot(Py_TYPE(descriptor_.ptr()), Py_tp_descr_get))) {}

  /// False if the type has no such property.
  bool is_set_in(nb::handle instance) const {
    if (get_ == nullptr) return false;
    const nb::object value = nb::steal(get_(descriptor_.ptr(), instance.ptr(), nullptr));
    if (!value.is_valid()) throw nb::python_error();
    return value.is(Py_True);
  }

 private:
  nb::object descriptor_;
  descrgetfunc get_ = nullptr;
};

// The variables of PyTorch's module for forward-mode gradients, if PyTorch has been imported.
nb::object forward_mode_variables() {
  const nb::object modules = nb::module_::import_("sys").attr("modules");
  return nb::getattr(modules.attr("get")("torch.autograd.forward_ad"), "__dict__", nb::none());
}

// An operator for positional arguments of certain Python types.
class QuickCall {
 public:
  /// `parameters` are the inputs and attributes that the arguments stand for.
  QuickCall(Operator op, const std::vector<std::string>& parameters, const nb::tuple& arguments)
      : op_(std::move(op)) {
    const Schema& schema = definition_of(op_)->schema();
    const auto is_special = [](const InputSchema& input) {
      return input.kind > InputSchema::Kind::optional;
    };
    bool is_possible = std::none_of(schema.inputs.begin(), schema.inputs.end(), is_special) &&
                       std::none_of(schema.outputs.begin(), schema.outputs.end(),
                                    [](const OutputSchema& output) { return output.in_place; });
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      types_.push_back(nb::borrow(nb::handle(arguments[i]).type()));
      const auto is_it = [&](const InputSchema& input) { return input.name == parameters[i]; };
      const bool is_input =
          i >= parameters.size() || std::any_of(schema.inputs.begin(), schema.inputs.end(), is_it);
      attributes_.push_back(is_input ? "" : parameters[i]);
      if (is_input && !array_type_.is_valid()) array_type_ = types_.back();
      is_possible &= !is_input || array_type_.is(types_.back());
    }
    if (!is_possible || !array_type_.is_valid()) return;
    api_ = api_of(array_type_);
    requires_grad_ = {array_type_, "requires_grad"};
  }

  bool is_for(const nb::tuple& arguments) const {
    if (arguments.size() != types_.size()) return false;
    for (std::size_t i = 0; i < types_.size(); ++i) {
      if (!types_[i].is(nb::handle(arguments[i]).type())) return false;
    }
    return true;
  }

  /// Returns nothing if these arguments need the slow path, in Python. `keywords` may be null.
  nb::object call(const nb::tuple& arguments, nb::handle keywords) const {
    if (api_ == nullptr || may_have_tangents()) return {};
    std::vector<std::optional<Tensor>> inputs;
    Attributes attributes;
    CallOptions options;
    nb::handle out = Py_None;
    inputs.reserve(arguments.size());
    try {
      for (std::size_t i = 0; i < arguments.size(); ++i) {
        if (!attributes_[i].empty()) {
          attributes.emplace(attributes_[i], to_attribute(arguments[i]));
        } else if (!borrow(arguments[i], inputs)) {
          return {};
        }
      }
      if (keywords.is_valid() && !read_keywords(nb::borrow<nb::dict>(keywords), attributes, out)) {
        return {};
      }
      if (!out.is_none() && !borrow(out, options.outputs)) return {};
    } catch (const Error&) {
      // The slow path raises an error that names the wrong argument.
      return {};
    }
    return run(*api_, inputs, attributes, options, out);
  }

 private:
  bool may_have_tangents() const {
    if (forward_mode_.is_none()) return false;
    static PyObject* const name = PyUnicode_InternFromString("_current_level");
    PyObject* level = PyDict_GetItemWithError(forward_mode_.ptr(), name);
    // If PyTorch no longer has the variable, the slow path must decide.
    return level == nullptr || nb::cast<int>(nb::handle(level)) >= 0;
  }

  bool read_keywords(const nb::dict& keywords, Attributes& attributes, nb::handle& out) const {
    const std::vector<NamedAttribute>& declared = definition_of(op_)->schema().attributes;
    for (const auto& [key, value] : keywords) {
      const auto name = nb::cast<std::string>(key);
      const auto is_it = [&](const NamedAttribute& attribute) { return attribute.name == name; };
      if (name == "out") {
        out = value;
      } else if (std::none_of(declared.begin(), declared.end(), is_it) ||
                 !attributes.emplace(name, to_attribute(value)).second) {
        return false;
      }
    }
    return true;
  }

  bool borrow(nb::handle array, std::vector<std::optional<Tensor>>& tensors) const {
    nb::dlpack::dltensor borrowed;
    if (!array_type_.is(array.type()) || api_->borrow_from_python(array.ptr(), &borrowed) != 0) {
      PyErr_Clear();
      return false;
    }
    const Tensor& tensor = *tensors.emplace_back(borrowed_tensor(borrowed));
    return !is_lazily_negated(array, tensor) &&
           !(is_float(tensor.dtype()) && requires_grad_.is_set_in(array));
  }

  nb::object run(const ExchangeApi& api, const std::vector<std::optional<Tensor>>& inputs,
                 const Attributes& attributes, CallOptions& options, nb::handle out) const {
    struct Allocations {
      const ExchangeApi& api;
      nb::dlpack::device device;
      std::vector<Managed> made;
    } allocations{api, to_dlpack(inputs[0]->device())};
    options.stream = current_stream(api, inputs[0]->device());
    options.allocate = [&allocations](DType dtype, Extents shape) {
      nb::dlpack::dltensor wanted{nullptr, allocations.device,
                                  static_cast<std::int32_t>(shape.size()), to_dlpack(dtype),
                                  &shape[0]};
      ManagedTensor* managed = nullptr;
      std::string reason;
      const auto explain = [](void* text, const char*, const char* message) {
        *static_cast<std::string*>(text) = message;
      };
      if (allocations.api.allocate(&wanted, &managed, &reason, explain) != 0) throw Error(reason);
      return borrowed_tensor(allocations.made.emplace_back(managed)->tensor);
    };
    std::vector<Tensor> results;
    {
      const WithoutGil without_gil;
      results = op_(inputs, attributes, options);
    }
    auto next = allocations.made.begin();
    const auto give = [&](std::size_t i) {
      return i == 0 && !out.is_none() ? nb::borrow(out)
                                      : to_python(api, std::move(*next++), results[i]);
    };
    if (results.size() == 1) return give(0);
    nb::list list;
    for (std::size_t i = 0; i < results.size(); ++i) list.append(give(i));
    return nb::tuple(list);
  }

  static nb::object to_python(const ExchangeApi& api, Managed memory, const Tensor& result) {
    const nb::dlpack::dltensor& made = memory->tensor;
    const bool is_as_made = std::ranges::equal(result.shape(), std::span(made.shape, made.ndim)) &&
                            result.view().is_dense();
    void* object = nullptr;
    if (api.to_python(is_as_made ? memory.release() : shown_as(std::move(memory), result),
                      &object) != 0)
      throw nb::python_error();
    return nb::steal(static_cast<PyObject*>(object));
  }

  // The result shows its memory in another order, or shows only the start of it.
  static ManagedTensor* shown_as(Managed memory, const Tensor& result) {
    struct Shown {
      ManagedTensor managed;
      Managed memory;
      Extents shape;
      Extents strides;
    };
    auto* shown = new Shown{*memory, std::move(memory), result.shape(), result.strides()};
    shown->managed.manager = shown;
    shown->managed.deleter = [](ManagedTensor* self) { delete static_cast<Shown*>(self->manager); };
    shown->managed.tensor.shape = &shown->shape[0];
    shown->managed.tensor.strides = &shown->strides[0];
    return &shown->managed;
  }

  Operator op_;
  std::vector<nb::object> types_;
  std::vector<std::string> attributes_;  ///< For each position; empty for an input.
  nb::object array_type_;
  nb::object forward_mode_ = forward_mode_variables();
  Flag requires_grad_;
  const ExchangeApi* api_ = nullptr;  ///< Null if there is no quick way.
};

// The base of Python's operators. A call takes the fast path if one was recorded for its argument
// types, and otherwise goes to the subclass's `_call`.
struct Callable {
  std::deque<QuickCall> known;
};

PyObject* call_slot(PyObject* self, PyObject* tuple, PyObject* keywords) noexcept try {
  const auto arguments = nb::borrow<nb::tuple>(tuple);
  for (const QuickCall& quick : nb::inst_ptr<Callable>(self)->known) {
    if (!quick.is_for(arguments)) continue;
    if (nb::object result = quick.call(arguments, keywords); result.is_valid()) {
      return result.release().ptr();
    }
    break;
  }
  return PyObject_Call(nb::getattr(self, "_call").ptr(), tuple, keywords);
} catch (nb::python_error& error) {
  error.restore();
  return nullptr;
} catch (const std::exception& error) {
  raise_in_python(error);
  return nullptr;
}

}  // namespace

void bind_quick_calls(nb::module_& module) {
  static const PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(call_slot)},
                                      {0, nullptr}};
  nb::class_<Callable>(module, "QuickCallable", nb::type_slots(slots))
      .def(nb::init<>())
      .def("_learn", [](Callable& self, const Operator& op,
                        const std::vector<std::string>& parameters, const nb::tuple& arguments) {
        const auto is_it = [&](const QuickCall& quick) { return quick.is_for(arguments); };
        if (std::none_of(self.known.begin(), self.known.end(), is_it)) {
          self.known.emplace_back(op, parameters, arguments);
        }
      });
}

}  // namespace opweld::python
