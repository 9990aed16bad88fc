#include "opweld/c_api.h"

#include "c_api/arguments.hpp"
#include "core/option_names.hpp"
#include "opweld/opweld.hpp"
#include "serving/dlpack.hpp"

using namespace opweld;
using namespace opweld::c_api;

struct opweld_engine {
  Engine engine;
  std::vector<opweld_port> inputs;
  std::vector<opweld_port> outputs;
};

struct opweld_execution {
  Engine engine;
  Execution execution;
};

struct opweld_batcher {
  Batcher batcher;
};

struct opweld_future {
  Future future;
};

namespace {

[[gnu::constructor]] void start_library() { set_front_end(FrontEnd::c); }

thread_local std::string last_error;

class TimedOut : public Error {
 public:
  using Error::Error;
};

opweld_status failure(opweld_status status, const char* message) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    last_error.clear();
  }
  return status;
}

template <class Body>
opweld_status status_of(const Body& body) noexcept {
  try {
    body();
    return OPWELD_STATUS_OK;
  } catch (const QueueFull& error) {
    return failure(OPWELD_STATUS_QUEUE_FULL, error.what());
  } catch (const Cancelled& error) {
    return failure(OPWELD_STATUS_CANCELLED, error.what());
  } catch (const TimedOut& error) {
    return failure(OPWELD_STATUS_TIMED_OUT, error.what());
  } catch (const Error& error) {
    return failure(OPWELD_STATUS_REFUSED, error.what());
  } catch (const std::exception& error) {
    return failure(OPWELD_STATUS_INTERNAL, error.what());
  } catch (...) {
    return failure(OPWELD_STATUS_INTERNAL, "an exception of an unknown type");
  }
}

std::vector<opweld_port> ports_of(const std::vector<TensorSpec>& specs) {
  std::vector<opweld_port> ports;
  for (const TensorSpec& spec : specs) {
    const auto& [min, opt, max] = spec.range;
    ports.push_back({spec.name.c_str(), min.begin(), opt.begin(), max.begin(),
                     static_cast<std::int32_t>(min.size()), serving::to_dlpack(spec.dtype),
                     spec.optional, spec.is_shape});
  }
  return ports;
}

void list_ports(const std::vector<opweld_port>& all, const opweld_port** ports, int32_t* count) {
  non_null(count, "count");
  *non_null(ports, "ports") = all.data();
  *count = static_cast<int32_t>(all.size());
}

}  // namespace

int32_t opweld_c_api_version() { return OPWELD_C_API_VERSION; }
const char* opweld_last_error() { return last_error.c_str(); }

opweld_status opweld_engine_open(const char* model, const opweld_option* options, int32_t count,
                                 opweld_engine** engine) {
  return status_of([&] {
    non_null(engine, "engine");
    const Engine opened =
        open_engine(non_null(model, "model"), engine_options(array_at(options, count, "options")));
    *engine = new opweld_engine{opened, ports_of(opened.inputs()), ports_of(opened.outputs())};
  });
}

void opweld_engine_free(opweld_engine* engine) { delete engine; }

opweld_status opweld_engine_inputs(const opweld_engine* engine, const opweld_port** ports,
                                   int32_t* count) {
  return status_of([&] { list_ports(non_null(engine, "engine")->inputs, ports, count); });
}

opweld_status opweld_engine_outputs(const opweld_engine* engine, const opweld_port** ports,
                                    int32_t* count) {
  return status_of([&] { list_ports(non_null(engine, "engine")->outputs, ports, count); });
}

opweld_status opweld_engine_device(const opweld_engine* engine, DLDevice* device) {
  return status_of([&] {
    *non_null(device, "device") = serving::to_dlpack(non_null(engine, "engine")->engine.device());
  });
}

opweld_status opweld_engine_run(const opweld_engine* engine, const opweld_named_tensor* inputs,
                                int32_t input_count, void* stream, DLManagedTensor** outputs,
                                int32_t output_count) {
  return status_of([&] {
    const std::vector<TensorSpec>& specs = non_null(engine, "engine")->engine.outputs();
    if (array_at(outputs, output_count, "outputs").size() > specs.size() || output_count == 0)
      fail("the engine has {} outputs, but output_count is {}", specs.size(), output_count);
    const Tensors found =
        engine->engine.run(borrowed(array_at(inputs, input_count, "inputs")), {stream});
    std::vector<Exported> results;
    for (const TensorSpec& spec : std::span(specs).first(output_count))
      results.push_back(exported(found.at(spec.name)));
    for (std::size_t i = 0; i < results.size(); ++i) outputs[i] = results[i].release();
  });
}

opweld_status opweld_execution_create(const opweld_engine* engine, opweld_execution** execution) {
  return status_of([&] {
    non_null(execution, "execution");
    const Engine& own = non_null(engine, "engine")->engine;
    *execution = new opweld_execution{own, own.execution()};
  });
}

void opweld_execution_free(opweld_execution* execution) { delete execution; }

opweld_status opweld_execution_set_shapes(opweld_execution* execution,
                                          const opweld_named_tensor* inputs, int32_t count) {
  return status_of([&] {
    const Engine& engine = non_null(execution, "execution")->engine;
    execution->execution.set_shapes(shapes_in(array_at(inputs, count, "inputs"), engine));
  });
}

opweld_status opweld_execution_output_shape(const opweld_execution* execution, const char* name,
                                            int64_t* shape, int32_t rank) {
  return status_of([&] {
    const Extents found =
        non_null(execution, "execution")->execution.output_shape(non_null(name, "name"));
    if (array_at(shape, rank, "extents").size() != found.size())
      fail("{} is {}, but rank is {}", name, found, rank);
    std::ranges::copy(found, shape);
  });
}

opweld_status opweld_execution_enqueue(opweld_execution* execution,
                                       const opweld_named_tensor* buffers, int32_t count,
                                       void* stream) {
  return status_of([&] {
    non_null(execution, "execution")
        ->execution.enqueue(borrowed(array_at(buffers, count, "buffers")), stream);
  });
}

opweld_status opweld_execution_synchronize(opweld_execution* execution) {
  return status_of([&] { non_null(execution, "execution")->execution.synchronize(); });
}

opweld_status opweld_batcher_create(const opweld_engine* const* engines, int32_t engine_count,
                                    const opweld_option* options, int32_t option_count,
                                    opweld_batcher** batcher) {
  return status_of([&] {
    non_null(batcher, "batcher");
    std::vector<Engine> all;
    for (const opweld_engine* each : array_at(engines, engine_count, "engines"))
      all.push_back(non_null(each, "an engine")->engine);
    *batcher = new opweld_batcher{
        Batcher(all, batcher_options(array_at(options, option_count, "options")))};
  });
}

void opweld_batcher_free(opweld_batcher* batcher) { delete batcher; }

opweld_status opweld_batcher_submit(const opweld_batcher* batcher,
                                    const opweld_named_tensor* inputs, int32_t count,
                                    void (*on_end)(void*), void* context, opweld_future** future) {
  return status_of([&] {
    non_null(future, "future");
    Batcher::Callback callback;
    if (on_end != nullptr) callback = [on_end, context](const Future&) { on_end(context); };
    const Tensors request = borrowed(array_at(inputs, count, "inputs"));
    *future = new opweld_future{
        non_null(batcher, "batcher")->batcher.submit(request, std::move(callback))};
  });
}

opweld_status opweld_batcher_stats(const opweld_batcher* batcher, opweld_stats* stats) {
  return status_of([&] {
    const BatcherStats now = non_null(batcher, "batcher")->batcher.stats();
    const auto [p50, p90, p99, max] = now.latency;
    *non_null(stats, "stats") = {now.submitted, now.completed, now.failed,  now.cancelled,
                                 now.refused,   now.waiting,   now.batches, p50,
                                 p90,           p99,           max};
  });
}

opweld_status opweld_future_wait(const opweld_future* future, int64_t microseconds) {
  return status_of([&] {
    const Future& own = non_null(future, "future")->future;
    const std::chrono::microseconds time(std::min(microseconds, INT64_MAX / 1000));
    if (microseconds >= 0 && !own.wait_for(time)) throw TimedOut("the request has not ended yet");
    own.get();
  });
}

opweld_status opweld_future_output(const opweld_future* future, const char* name,
                                   DLManagedTensor** output) {
  return status_of([&] {
    non_null(output, "output");
    const Tensors outputs = non_null(future, "future")->future.get();
    const auto found = outputs.find(non_null(name, "name"));
    if (found == outputs.end())
      fail("the request has no output {}; it has {}", name,
           join(outputs, ", ", &Tensors::value_type::first));
    *output = exported(found->second).release();
  });
}

int32_t opweld_future_cancel(const opweld_future* future) {
  bool is_cancelled = false;
  status_of([&] { is_cancelled = non_null(future, "future")->future.cancel(); });
  return is_cancelled;
}

void opweld_future_free(opweld_future* future) { delete future; }
