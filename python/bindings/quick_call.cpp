// Calling an operator on arrays whose type has DLPack's C exchange API, as PyTorch's has from 2.10.
// No Python code runs, and no capsule is made.
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "dlpack.hpp"
#include "op/definition.hpp"

namespace opweld::python {
namespace {

// As in dlpack.h, version 1.
struct ManagedTensor {
  std::uint32_t version[2];
  void* manager;
  void (*deleter)(ManagedTensor*);
  std::uint64_t flags;
  nb::dlpack::dltensor tensor;
};

struct ExchangeApi {
  std::uint32_t version[2];
  const void* previous;
  int (*allocate)(nb::dlpack::dltensor*, ManagedTensor**, void*,
                  void (*)(void*, const char*, const char*));
  int (*from_python)(void*, ManagedTensor**);
  int (*to_python)(ManagedTensor*, void**);
  int (*borrow_from_python)(void*, nb::dlpack::dltensor*);
  int (*current_stream)(std::int32_t, std::int32_t, void**);
};

struct Release {
  void operator()(ManagedTensor* managed) const { managed->deleter(managed); }
};
using Managed = std::unique_ptr<ManagedTensor, Release>;

const ExchangeApi* api_of(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api =
      static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  return api->version[0] == 1 && api->borrow_from_python != nullptr ? api : nullptr;
}

Tensor to_tensor(const nb::dlpack::dltensor& array) {
  const auto rank = static_cast<std::size_t>(array.ndim);
  const Extents shape = std::span<const std::int64_t>(array.shape, rank);
  const Extents strides = array.strides != nullptr
                              ? Extents(std::span<const std::int64_t>(array.strides, rank))
                              : dense_strides(shape);
  return adopt({static_cast<std::byte*>(array.data) + array.byte_offset, from_dlpack(array.dtype),
                shape, strides},
               from_dlpack(array.device), nullptr);
}

class QuickCall {
 public:
  /// `parameters` are the inputs and attributes that positional arguments stand for.
  QuickCall(Operator op, const std::vector<std::string>& parameters) : op_(std::move(op)) {
    const Schema& schema = op_.definition()->schema();
    for (const std::string& name : parameters) {
      const auto is_it = [&](const InputSchema& input) { return input.name == name; };
      attributes_.push_back(std::any_of(schema.inputs.begin(), schema.inputs.end(), is_it) ? ""
                                                                                           : name);
    }
    const auto is_special = [](const InputSchema& input) {
      return input.kind > InputSchema::Kind::optional;
    };
    is_possible_ = std::none_of(schema.inputs.begin(), schema.inputs.end(), is_special) &&
                   std::none_of(schema.outputs.begin(), schema.outputs.end(),
                                [](const OutputSchema& output) { return output.in_place; });
  }

  /// None if these arguments need the general way.
  nb::object call(const nb::tuple& arguments, const nb::dict& keywords, nb::handle out) {
    if (!is_possible_ || arguments.size() > attributes_.size()) return nb::none();
    std::vector<std::optional<Tensor>> inputs;
    Attributes attributes;
    CallOptions options;
    inputs.reserve(arguments.size());
    nb::handle type;
    try {
      for (std::size_t i = 0; i < arguments.size(); ++i) {
        if (!attributes_[i].empty()) {
          attributes.emplace(attributes_[i], to_attribute(arguments[i]));
        } else if (!borrow(arguments[i], type, inputs)) {
          return nb::none();
        }
      }
      for (const auto& [name, value] : keywords) {
        if (PyLong_Check(value.ptr()) == 0 && PyFloat_Check(value.ptr()) == 0) return nb::none();
        attributes.emplace(nb::cast<std::string>(name), to_attribute(value));
      }
      if (inputs.empty() || (!out.is_none() && !borrow(out, type, options.outputs)))
        return nb::none();
    } catch (const Error&) {
      // The general way says which argument is wrong.
      return nb::none();
    }
    return run(*api_, inputs, attributes, options, out);
  }

 private:
  bool borrow(nb::handle array, nb::handle& type, std::vector<std::optional<Tensor>>& tensors) {
    if (type.is_valid() && !type.is(array.type())) return false;
    type = array.type();
    if (!type.is(type_)) {
      api_ = api_of(type);
      type_ = nb::borrow(type);
      // PyTorch negates lazily, and DLPack cannot say so.
      is_negated_ = nb::getattr(type, "is_neg", nb::none());
    }
    nb::dlpack::dltensor borrowed;
    if (api_ == nullptr || (!is_negated_.is_none() && is_negated_(array).ptr() == Py_True))
      return false;
    if (api_->borrow_from_python(array.ptr(), &borrowed) != 0) {
      PyErr_Clear();
      return false;
    }
    tensors.emplace_back(to_tensor(borrowed));
    return true;
  }

  nb::object run(const ExchangeApi& api, const std::vector<std::optional<Tensor>>& inputs,
                 const Attributes& attributes, CallOptions& options, nb::handle out) const {
    struct Allocations {
      const ExchangeApi& api;
      nb::dlpack::device device;
      std::vector<Managed> made;
    } allocations{api, to_dlpack(inputs[0]->device())};
    if (inputs[0]->device().is_cuda() &&
        api.current_stream(allocations.device.device_type, allocations.device.device_id,
                           &options.stream) != 0) {
      throw nb::python_error();
    }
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
      return to_tensor(allocations.made.emplace_back(managed)->tensor);
    };
    std::vector<Tensor> results;
    {
      const nb::gil_scoped_release release;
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

  // The result may show its memory in another order, or show only the start of it.
  static nb::object to_python(const ExchangeApi& api, Managed memory, const Tensor& result) {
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
    void* object = nullptr;
    if (api.to_python(&shown->managed, &object) != 0) throw nb::python_error();
    return nb::steal(static_cast<PyObject*>(object));
  }

  Operator op_;
  std::vector<std::string> attributes_;  ///< For each position; empty for an input.
  bool is_possible_;
  // What is known of the last type of array seen.
  nb::object type_;
  const ExchangeApi* api_ = nullptr;
  nb::object is_negated_;
};

}  // namespace

void bind_quick_calls(nb::module_& module) {
  nb::class_<QuickCall>(module, "QuickCall")
      .def(nb::init<Operator, const std::vector<std::string>&>())
      .def("call", &QuickCall::call, nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace opweld::python
