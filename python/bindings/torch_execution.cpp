// An execution on PyTorch's tensors, for the backend of `torch.compile`. What it does before the
// launch adds to every call's time, so it runs no Python code there, and makes no capsule.
#include "dlpack.hpp"
#include "engine/execution.hpp"

namespace opweld::python {
namespace {

class TorchExecution {
 public:
  /// `inputs` are positions among a call's arguments, by the engine's names. `outputs` have the
  /// functions that allocate a tensor of a shape. `prepare` makes a dense tensor on the engine's
  /// device of an argument that is not one.
  TorchExecution(const Engine& engine,
                 const std::vector<std::pair<std::string, std::size_t>>& inputs,
                 const std::vector<std::pair<std::string, nb::object>>& outputs, nb::object prepare)
      : tensor_type_(nb::module_::import_("torch").attr("Tensor")),
        api_(api_of(tensor_type_)),
        device_(engine.device()),
        execution_(engine.execution()),
        prepare_(std::move(prepare)),
        tensors_(inputs.size() + outputs.size()) {
    if (api_ == nullptr) fail("the backend needs PyTorch 2.10 or later");
    for (const auto& [name, position] : inputs) inputs_.push_back({name, position});
    for (const auto& [name, allocate] : outputs) outputs_.push_back({name, allocate});
    for (const Input& input : inputs_) buffers_.push_back({input.name, &tensors_[buffers_.size()]});
    for (const Output& output : outputs_)
      buffers_.push_back({output.name, &tensors_[buffers_.size()]});
  }
  TorchExecution(const TorchExecution&) = delete;
  TorchExecution& operator=(const TorchExecution&) = delete;

  /// Enqueues a run on the current stream, and returns the tensors that it will fill.
  nb::list start(const nb::tuple& arguments) {
    // PyTorch gives their memory only to later work on this stream.
    std::vector<nb::object> prepared;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const nb::object argument = arguments[inputs_[i].position];
      if (!is_plain_tensor(argument) || !fits(tensors_[i] = borrow(argument)))
        tensors_[i] = borrow(prepared.emplace_back(prepare_(argument)));
      has_shapes_ = has_shapes_ && tensors_[i].shape() == inputs_[i].shape;
    }
    const Stream stream = current_stream(*api_, device_);
    if (!has_shapes_ || stream != stream_of_next_) next_results_.reset();
    if (!has_shapes_) set_shapes();
    if (!next_results_) allocate_results(stream);
    nb::list results = *std::exchange(next_results_, std::nullopt);
    {
      const WithoutGil without_gil;
      enqueue(execution_, buffers_, stream);
    }
    // The GPU is busy now, so the next call's results cost no time. Large ones are not worth
    // keeping.
    if (device_.is_cuda() && result_bytes() <= most_bytes_kept) allocate_results(stream);
    return results;
  }

  void synchronize() { execution_.synchronize(); }

 private:
  struct Input {
    std::string name;
    std::size_t position;
    Extents shape;
  };

  struct Output {
    std::string name;
    nb::object allocate;
    nb::object shape;
  };

  static constexpr std::int64_t most_bytes_kept = 4 << 20;

  // PyTorch ties a tensor's memory to the stream that is current when it is allocated.
  void allocate_results(Stream stream) {
    nb::list results;
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const nb::object result = outputs_[i].allocate(outputs_[i].shape);
      tensors_[inputs_.size() + i] = borrow(result);
      results.append(result);
    }
    next_results_ = std::move(results);
    stream_of_next_ = stream;
  }

  std::int64_t result_bytes() const {
    std::int64_t bytes = 0;
    for (const Tensor& result : std::span(tensors_).last(outputs_.size()))
      bytes += result.view().size() * size_of(result.dtype());
    return bytes;
  }

  // DLPack cannot say that PyTorch negates a tensor lazily. It also counts as a write, which would
  // clear the copy-on-write mark by which a weight in the same memory is watched.
  bool is_plain_tensor(nb::handle argument) const {
    return nb::isinstance(argument, tensor_type_) && is_negated_(argument).is(Py_False) &&
           is_marked_(argument).is(Py_False);
  }

  bool fits(const Tensor& tensor) const {
    return tensor.device() == device_ && tensor.view().is_dense();
  }

  Tensor borrow(nb::handle tensor) const {
    nb::dlpack::dltensor borrowed;
    if (api_->borrow_from_python(tensor.ptr(), &borrowed) != 0) throw nb::python_error();
    return borrowed_tensor(borrowed);
  }

  void set_shapes() {
    std::map<std::string, Extents, std::less<>> shapes;
    for (std::size_t i = 0; i < inputs_.size(); ++i)
      shapes[inputs_[i].name] = inputs_[i].shape = tensors_[i].shape();
    execution_.set_shapes(shapes);
    for (Output& output : outputs_) output.shape = nb::cast(execution_.output_shape(output.name));
    has_shapes_ = true;
  }

  nb::object tensor_type_;
  nb::object is_negated_ = tensor_type_.attr("is_neg");
  nb::object is_marked_ = nb::module_::import_("torch._C").attr("_is_cow_tensor");
  const ExchangeApi* api_;
  Device device_;
  Execution execution_;
  nb::object prepare_;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  bool has_shapes_ = false;  ///< Whether the outputs' shapes are for those of `inputs_`.
  std::optional<nb::list> next_results_;  ///< If there are any, `tensors_` shows them.
  Stream stream_of_next_ = nullptr;
  std::vector<Tensor> tensors_;
  std::vector<NamedBuffer> buffers_;  ///< They point into the three lists above.
};

}  // namespace

void bind_torch_executions(nb::module_& module) {
  nb::class_<TorchExecution>(module, "TorchExecution")
      .def(nb::init<const Engine&, const std::vector<std::pair<std::string, std::size_t>>&,
                    const std::vector<std::pair<std::string, nb::object>>&, nb::object>())
      .def("start", &TorchExecution::start)
      .def("synchronize", &TorchExecution::synchronize, ReleasesGil());
}

}  // namespace opweld::python
