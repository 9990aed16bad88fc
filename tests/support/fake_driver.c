// A stand-in for libcuda.so.1, whose GPUs have no memory pools. The environment describes it:
//
//   FAKE_VERSION         its CUDA version, as 13000
//   FAKE_GPUS            each GPU's architecture, as "70 90"; its memory is the host's, and only copies run
//   FAKE_RECORDED_BYTES  how much of its first argument each launch prints, in hexadecimal
//   REAL_DRIVER          or else a real driver, to which every other call goes
//
// Whoever compiles it appends `CALL(name)` for each function that opweld imports.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { not_supported = 801, major_attribute = 75, minor_attribute = 76, pools_attribute = 115 };

typedef long Word;
#define WORDS Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, \
              Word k, Word l, Word m, Word n
#define IS(prefix) (strncmp(name, prefix, strlen(prefix)) == 0)

static void record(const unsigned char* argument, int bytes) {
  for (int i = 0; i < bytes; ++i) printf("%02x", argument[i]);
  puts("");
  fflush(stdout);
}

// For tests to read. A kernel in a graph does not count as launched.
_Atomic int launched_kernels, launched_graphs;

typedef struct {
  int count;
  Word copies[64][3];
} Graph;
static _Thread_local Graph* captured;

static void copy(const Word* words) { memmove((void*)words[0], (void*)words[1], words[2]); }

static void fake_work(const char* name, Word a, Word b, Word c) {
  const Word words[] = {a, b, c};
  if (IS("cuMemcpyAsync") && captured == NULL) copy(words);
  if (IS("cuMemcpyAsync") && captured != NULL) memcpy(captured->copies[captured->count++], words, sizeof words);
  if (IS("cuLaunchKernel") && captured == NULL) ++launched_kernels;
  if (IS("cuStreamBeginCapture")) captured = calloc(1, sizeof(Graph));
  if (IS("cuStreamEndCapture")) {
    *(Graph**)b = captured;
    captured = NULL;
  }
  if (IS("cuGraphInstantiate")) *(Word*)a = b;
  if (!IS("cuGraphLaunch")) return;
  ++launched_graphs;
  for (int i = 0; i < ((Graph*)a)->count; ++i) copy(((Graph*)a)->copies[i]);
}

static int fake(const char* name, Word a, Word b, Word c) {
  int gpus[2] = {0};
  const int count = sscanf(getenv("FAKE_GPUS"), "%d %d", &gpus[0], &gpus[1]);
  if (IS("cuInit")) return count > 0 ? 0 : 100;
  if (IS("cuDriverGetVersion")) *(int*)a = atoi(getenv("FAKE_VERSION"));
  if (IS("cuDeviceGetCount")) *(int*)a = count;
  if (IS("cuDeviceGetName")) strcpy((char*)a, "A fake");
  if (strcmp(name, "cuDeviceGet") == 0) *(int*)a = (int)b;
  if (IS("cuDeviceGetAttribute")) {
    const int gpu = gpus[(int)c];
    *(int*)a = (int)b == major_attribute ? gpu / 10 : (int)b == minor_attribute ? gpu % 10 : 1 << 16;
  }
  if (IS("cuMemAlloc_") || IS("cuMemHostAlloc")) *(void**)a = memset(aligned_alloc(256, (b + 255) / 256 * 256), 0, b);
  if (IS("cuMemFree_") || IS("cuMemFreeHost")) free((void*)a);
  fake_work(name, a, b, c);
  const char* recorded = getenv("FAKE_RECORDED_BYTES");
  if (IS("cuLaunchKernel") && recorded != NULL) record(*(unsigned char**)c, atoi(recorded));
  return 0;
}

static int call(const char* name, WORDS) {
  if (IS("cuMemPoolCreate")) return not_supported;
  if (IS("cuDeviceGetAttribute") && (int)b == pools_attribute) return *(int*)a = 0;
  const char* real = getenv("REAL_DRIVER");
  if (real == NULL) return fake(name, a, b, c);
  int (*function)(WORDS) = (int (*)(WORDS))dlsym(dlopen(real, RTLD_NOW), name);
  return function(a, b, c, d, e, f, g, h, i, j, k, l, m, n);
}

#define CALL(name) \
  int name(WORDS) { return call(#name, a, b, c, d, e, f, g, h, i, j, k, l, m, n); }
