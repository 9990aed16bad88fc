/* Runs a text encoder from C, first alone and then through a batcher.
 *
 *   cc embed.c $(pkg-config --cflags --libs opweld) -o embed && ./embed MODEL */
#include <opweld/c_api.h>
#include <stdio.h>
#include <stdlib.h>

static void check(opweld_status status) {
  if (status == OPWELD_STATUS_OK) return;
  fprintf(stderr, "%s\n", opweld_last_error());
  exit(1);
}

static void print_and_free(DLManagedTensor* output) {
  const float* values = output->dl_tensor.data;
  printf("%g %g %g\n", values[0], values[1], values[2]);
  output->deleter(output);
}

int main(int count, char** arguments) {
  if (count != 2) {
    fprintf(stderr, "usage: embed MODEL\n");
    return 2;
  }
  opweld_engine* engine;
  const opweld_option options[] = {{"skip_padding", "true"}};
  check(opweld_engine_open(arguments[1], options, 1, &engine));

  int64_t ids[] = {1, 42, 2}, shape[] = {1, 3};
  const DLTensor tensor = {ids, {kDLCPU, 0}, 2, {kDLInt, 64, 1}, shape, NULL, 0};
  const opweld_named_tensor input = {"input_ids", &tensor};
  DLManagedTensor* output;
  check(opweld_engine_run(engine, &input, 1, NULL, &output, 1));
  print_and_free(output);

  opweld_batcher* batcher;
  opweld_future* future;
  const opweld_engine* engines[] = {engine};
  check(opweld_batcher_create(engines, 1, NULL, 0, &batcher));
  check(opweld_batcher_submit(batcher, &input, 1, NULL, NULL, &future));
  check(opweld_future_output(future, "last_hidden_state", &output));
  print_and_free(output);

  opweld_future_free(future);
  opweld_batcher_free(batcher);
  opweld_engine_free(engine);
  return 0;
}
