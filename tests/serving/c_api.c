/* The whole C API, on an engine for the CPU whose y is table[ids], where row i is 2i and 2i + 1. */
#include <opweld/c_api.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void expect(int holds, int line) {
  if (holds) return;
  fprintf(stderr, "line %d failed; the last error is: %s\n", line, opweld_last_error());
  exit(1);
}
#define EXPECT(condition) expect(condition, __LINE__)
#define OK(call) EXPECT((call) == OPWELD_STATUS_OK)
#define REFUSED(call, text) \
  EXPECT((call) == OPWELD_STATUS_REFUSED && strstr(opweld_last_error(), text))

static DLTensor vector_of(int64_t* ids, int64_t* count) {
  return (DLTensor){ids, {kDLCPU, 0}, 1, {kDLInt, 64, 1}, count, NULL, 0};
}

static opweld_engine* opens_and_describes(const char* path) {
  opweld_engine* engine = NULL;
  REFUSED(opweld_engine_open("missing.engine", NULL, 0, &engine), "does not exist");
  REFUSED(opweld_engine_open(NULL, NULL, 0, &engine), "model is null");
  REFUSED(opweld_engine_open(path, &(opweld_option){"speed", "1"}, 1, &engine), "no option speed");
  REFUSED(opweld_engine_open(path, &(opweld_option){"tf32", "1"}, 1, &engine),
          "tf32: it is true or false");
  REFUSED(opweld_engine_open(path, &(opweld_option){"shape", "ids=2"}, 1, &engine),
          "to use the option \"shape\", open the model");
  EXPECT(engine == NULL);
  OK(opweld_engine_open(path, &(opweld_option){"device", "cpu"}, 1, &engine));

  const opweld_port* ports;
  int32_t count;
  DLDevice device;
  OK(opweld_engine_inputs(engine, &ports, &count));
  EXPECT(count == 1 && strcmp(ports->name, "ids") == 0 && ports->dtype.bits == 64);
  EXPECT(ports->rank == 1 && ports->min_shape[0] == 1 && ports->max_shape[0] == 8);
  OK(opweld_engine_outputs(engine, &ports, &count));
  EXPECT(count == 1 && ports->dtype.code == kDLFloat && ports->opt_shape[1] == 2);
  OK(opweld_engine_device(engine, &device));
  EXPECT(device.device_type == kDLCPU);
  return engine;
}

static void runs(const opweld_engine* engine) {
  int64_t ids[] = {99, 3, 99, 5}, count = 2, stride = 2;
  DLTensor tensor = vector_of(ids, &count);
  const opweld_named_tensor inputs[] = {{"ids", &tensor}, {"ids", &tensor}};
  DLManagedTensor* y = NULL;
  REFUSED(opweld_engine_run(engine, inputs, 1, NULL, &y, 1), "the index 99 is outside");
  REFUSED(opweld_engine_run(engine, inputs, 2, NULL, &y, 1), "ids is given twice");
  REFUSED(opweld_engine_run(engine, inputs, 1, NULL, &y, 0), "has 1 outputs");
  REFUSED(opweld_engine_run(NULL, inputs, 1, NULL, &y, 1), "engine is null");
  tensor.dtype.lanes = 4;
  REFUSED(opweld_engine_run(engine, inputs, 1, NULL, &y, 1), "ids: its element type");
  EXPECT(y == NULL);

  tensor = vector_of(ids, &count);
  tensor.strides = &stride;
  tensor.byte_offset = sizeof ids[0];
  OK(opweld_engine_run(engine, inputs, 1, NULL, &y, 1));
  EXPECT(y->dl_tensor.ndim == 2 && y->dl_tensor.shape[0] == 2 && y->dl_tensor.strides[0] == 2);
  EXPECT(memcmp(y->dl_tensor.data, (float[]){6, 7, 10, 11}, 16) == 0);
  y->deleter(y);
}

static void enqueues(opweld_execution* execution) {
  int64_t id = 4, count = 1, shape[2];
  float y[2];
  DLTensor input = vector_of(NULL, &count);
  const DLTensor output = {y, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 0};
  const opweld_named_tensor buffers[] = {{"ids", &input}, {"y", &output}};
  OK(opweld_execution_set_shapes(execution, buffers, 1));
  REFUSED(opweld_execution_output_shape(execution, "y", shape, 1), "y is [1,2], but rank is 1");
  OK(opweld_execution_output_shape(execution, "y", shape, 2));
  REFUSED(opweld_execution_enqueue(execution, buffers, 2, NULL), "ids: its data is null");
  input.data = &id;
  OK(opweld_execution_enqueue(execution, buffers, 2, NULL));
  OK(opweld_execution_synchronize(execution));
  EXPECT(y[0] == 8 && y[1] == 9);
}

static void count_end(void* counter) { ++*(atomic_int*)counter; }

static void batches(const opweld_engine* engine) {
  enum { requests = 200 };
  opweld_batcher* batcher;
  REFUSED(opweld_batcher_create(&engine, 1, &(opweld_option){"max_rows", "x"}, 1, &batcher),
          "max_rows: 'x' is not an integer");
  REFUSED(opweld_batcher_create(&engine, 1, &(opweld_option){"max_rows", "0"}, 1, &batcher),
          "the option \"max_rows\" must be 1 or more");
  OK(opweld_batcher_create(&engine, 1, &(opweld_option){"output", "y"}, 1, &batcher));
  opweld_future* futures[requests];
  int is_cancelled[requests];
  atomic_int ended = 0;
  for (int i = 0; i < requests; ++i) {
    int64_t id = i % 11, count = 1;
    const DLTensor tensor = vector_of(&id, &count);
    OK(opweld_batcher_submit(batcher, &(opweld_named_tensor){"ids", &tensor}, 1, count_end, &ended,
                             &futures[i]));
    is_cancelled[i] = i % 7 == 6 && opweld_future_cancel(futures[i]);
  }
  opweld_stats stats;
  OK(opweld_batcher_stats(batcher, &stats));
  EXPECT(stats.submitted == requests);
  opweld_batcher_free(batcher);
  EXPECT(ended == requests);
  for (int i = 0; i < requests; ++i) {
    DLManagedTensor* y;
    if (is_cancelled[i]) {
      EXPECT(opweld_future_wait(futures[i], 0) == OPWELD_STATUS_CANCELLED);
    } else if (i % 11 == 10) {
      REFUSED(opweld_future_wait(futures[i], -1), "the index 10 is outside");
    } else {
      REFUSED(opweld_future_output(futures[i], "z", &y), "no output z; it has y");
      OK(opweld_future_output(futures[i], "y", &y));
      EXPECT(*(float*)y->dl_tensor.data == 2 * (i % 11));
      y->deleter(y);
    }
    opweld_future_free(futures[i]);
  }
}

int main(int count, char** arguments) {
  EXPECT(count == 2 && opweld_c_api_version() == OPWELD_C_API_VERSION);
  opweld_engine* engine = opens_and_describes(arguments[1]);
  runs(engine);
  batches(engine);
  opweld_execution* execution;
  OK(opweld_execution_create(engine, &execution));
  opweld_engine_free(engine);
  enqueues(execution);
  opweld_execution_free(execution);
  return 0;
}
