/* Engines and batchers from C, and from any language that can call it. Link libopweld_c.
 *
 * A function that can fail returns a status, and changes its results only if that is
 * OPWELD_STATUS_OK. No exception leaves it, and it keeps no pointer that it was given unless it
 * says so. Objects may be freed in any order, and freeing null does nothing. Threads may share any
 * object but an execution. */
#ifndef OPWELD_C_API_H
#define OPWELD_C_API_H

#include <dlpack/dlpack.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* The version of this header. A later version only adds functions and options. */
#define OPWELD_C_API_VERSION 1
/* The version of the library, which must be at least that of the header. */
int32_t opweld_c_api_version(void);

/* What a function that can fail returns. */
typedef int32_t opweld_status;
#define OPWELD_STATUS_OK 0
#define OPWELD_STATUS_REFUSED 1    /* Bad input, or a missing file, device or library. */
#define OPWELD_STATUS_INTERNAL 2   /* A bug in opweld, or no memory. */
#define OPWELD_STATUS_QUEUE_FULL 3 /* The request may be submitted again. */
#define OPWELD_STATUS_CANCELLED 4  /* The request was cancelled. */
#define OPWELD_STATUS_TIMED_OUT 5  /* The request has not ended yet. */

/* The message of this thread's last failure. It is valid until the next failure. */
const char* opweld_last_error(void);

/* Opaque handles. Each has a function that frees it. */
typedef struct opweld_engine opweld_engine;
typedef struct opweld_execution opweld_execution;
typedef struct opweld_batcher opweld_batcher;
typedef struct opweld_future opweld_future;

/* An option of an engine or a batcher, as text. */
typedef struct opweld_option {
  const char* name;
  const char* value;
} opweld_option;

/* An input or output by name. Null strides mean a dense tensor. A shape input is a vector of
 * integers. */
typedef struct opweld_named_tensor {
  const char* name;
  const DLTensor* tensor;
} opweld_named_tensor;

/* Describes an input or output. It is valid as long as the engine is. */
typedef struct opweld_port {
  const char* name;
  const int64_t* min_shape; /* For a shape input, the three shapes bound its numbers. */
  const int64_t* opt_shape;
  const int64_t* max_shape; /* INT64_MAX where there is no bound. */
  int32_t rank;
  DLDataType dtype;
  int32_t is_optional;
  int32_t is_shape;
} opweld_port;

/* Opens an engine file, an ONNX file or a Hugging Face folder. The options are those of the command
 * line: device, precision, backend, name, graph_version; tf32, skip_padding and rebuild, as "true"
 * or "false"; and any number of pack and of shape, as "input_ids=1x1:8x128:64x512". */
opweld_status opweld_engine_open(const char* model, const opweld_option* options, int32_t count,
                                 opweld_engine** engine);
/* Frees the handle. Executions and batchers that use the engine keep it alive. */
void opweld_engine_free(opweld_engine* engine);

/* Lists the engine's inputs, or its outputs. */
opweld_status opweld_engine_inputs(const opweld_engine* engine, const opweld_port** ports,
                                   int32_t* count);
opweld_status opweld_engine_outputs(const opweld_engine* engine, const opweld_port** ports,
                                    int32_t* count);
/* Gives the device that the engine runs on. */
opweld_status opweld_engine_device(const opweld_engine* engine, DLDevice* device);

/* Runs to the end, on a CUDA stream or null. `outputs` gets the engine's first `output_count`
 * outputs, in order. They are dense, and on the host if all inputs are. Free each with its own
 * deleter. */
opweld_status opweld_engine_run(const opweld_engine* engine, const opweld_named_tensor* inputs,
                                int32_t input_count, void* stream, DLManagedTensor** outputs,
                                int32_t output_count);

/* Creates and frees an execution: the memory for one run at a time, on the caller's own buffers. */
opweld_status opweld_execution_create(const opweld_engine* engine, opweld_execution** execution);
void opweld_execution_free(opweld_execution* execution);

/* Sets the shapes of the next run. It reads only the inputs' shapes, and the numbers of shape
 * inputs. */
opweld_status opweld_execution_set_shapes(opweld_execution* execution,
                                          const opweld_named_tensor* inputs, int32_t count);
/* Gives an output's shape for the current input shapes. `rank` must be the output's. */
opweld_status opweld_execution_output_shape(const opweld_execution* execution, const char* name,
                                            int64_t* shape, int32_t rank);
/* Starts a run on dense inputs and outputs on the engine's device, which must outlive it. */
opweld_status opweld_execution_enqueue(opweld_execution* execution,
                                       const opweld_named_tensor* buffers, int32_t count,
                                       void* stream);
/* Waits for that run, and reports any fault that it found. */
opweld_status opweld_execution_synchronize(opweld_execution* execution);

/* Creates a batcher over one or more engines of one model. The options are max_rows, max_waiting
 * and max_waiting_bytes; and any number of output, and of pad, as "audio=0". */
opweld_status opweld_batcher_create(const opweld_engine* const* engines, int32_t engine_count,
                                    const opweld_option* options, int32_t option_count,
                                    opweld_batcher** batcher);
/* Waits until every request has ended, and frees the batcher. The futures stay valid. */
void opweld_batcher_free(opweld_batcher* batcher);

/* Queues a request with a copy of the inputs. Unless `on_end` is null or this call fails,
 * `on_end(context)` is called once, when the request has ended: on any thread, and perhaps before
 * this returns. */
opweld_status opweld_batcher_submit(const opweld_batcher* batcher,
                                    const opweld_named_tensor* inputs, int32_t count,
                                    void (*on_end)(void* context), void* context,
                                    opweld_future** future);

/* The counts of opweld::BatcherStats, and latencies in microseconds. */
typedef struct opweld_stats {
  int64_t submitted, completed, failed, cancelled, refused, waiting, batches;
  double p50, p90, p99, max;
} opweld_stats;
/* Gives the counts and latencies since the batcher was made. */
opweld_status opweld_batcher_stats(const opweld_batcher* batcher, opweld_stats* stats);

/* Waits at most `microseconds`, or without limit if that is negative. Returns the request's own
 * status, or OPWELD_STATUS_TIMED_OUT. */
opweld_status opweld_future_wait(const opweld_future* future, int64_t microseconds);
/* Waits, and gives one output, on the host. Free it with its own deleter. */
opweld_status opweld_future_output(const opweld_future* future, const char* name,
                                   DLManagedTensor** output);
/* Cancels the request unless it has begun to run. Returns whether it is cancelled. */
int32_t opweld_future_cancel(const opweld_future* future);
/* Frees the handle. That does not cancel the request. */
void opweld_future_free(opweld_future* future);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
