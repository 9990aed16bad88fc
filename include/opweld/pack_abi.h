/* The C boundary of a pack. opweld implements both sides; a pack's author needs none of this.
 *
 * Requests and answers are protobuf messages (docs/formats.md). No pointer that one side passes is
 * kept by the other after the call returns, and no exception crosses. */
#ifndef OPWELD_PACK_ABI_H
#define OPWELD_PACK_ABI_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A loader takes packs of its own version and of every earlier one. */
#define OPWELD_ABI_VERSION 1

/* Every function returns one of these. Unless it is OPWELD_OK, the reply is a message. */
#define OPWELD_OK 0
#define OPWELD_REFUSED 1
#define OPWELD_BUG 2

/* A run of bytes that the receiver does not own. */
typedef struct opweld_bytes {
  const char* data;
  uint64_t size;
} opweld_bytes;

/* Receives an answer or an error message. The pack calls `write` at most once, and the caller
 * copies the bytes. */
typedef struct opweld_reply {
  void* context;
  void (*write)(void* context, opweld_bytes bytes);
} opweld_reply;

/* As opweld::View. */
typedef struct opweld_view {
  void* data;
  int32_t dtype;
  int32_t layout;
  int32_t rank;
  float scale;
  int64_t shape[8];
  int64_t strides[8];
} opweld_view;

/* The body of a parallel loop, for the items from `begin` up to `end`. */
typedef void (*opweld_task)(void* context, int64_t begin, int64_t end);

/* One run of a callback. */
typedef struct opweld_frame {
  const opweld_view* tensors; /* Inputs, then outputs. */
  uint64_t tensor_count;
  void* workspace;
  void* stream;
  void (*parallel_for)(int64_t count, int64_t grain, opweld_task task, void* context);
  const int64_t* numbers; /* One for each that the tactic lists. */
} opweld_frame;

/* The functions of a pack. `op` is a position in the list that `describe` gives. Every function may
 * be called from any thread, but a callback from only one at a time. */
typedef struct opweld_pack_api {
  uint32_t abi_version;
  uint32_t size;       /* Of this struct. */
  opweld_bytes bundle; /* Valid while the pack is loaded. */
  int32_t (*describe)(opweld_reply reply);
  int32_t (*signature)(uint32_t op, opweld_bytes request, opweld_reply reply);
  int32_t (*tactics)(uint32_t op, opweld_bytes request, opweld_reply reply);
  /* These run a callback. The caller owns `*callback`, and ends it with `close`. */
  int32_t (*open)(uint32_t op, opweld_bytes request, opweld_bytes tactic, void** callback,
                  opweld_reply reply);
  int32_t (*candidates)(void* callback, const opweld_frame* frame, opweld_reply reply);
  int32_t (*prepare)(void* callback, const opweld_frame* frame, opweld_bytes choice,
                     opweld_reply reply);
  int32_t (*run)(void* callback, const opweld_frame* frame, opweld_reply reply);
  void (*close)(void* callback);
} opweld_pack_api;

/* A pack's entry point. The table is static. */
const opweld_pack_api* opweld_pack(void);

/* Adds a pack's operators to the dispatcher of the PyTorch that the process has loaded. It returns
 * null, or a message that lasts until the next call. After a success, another call does nothing. */
const char* opweld_register_torch(void);

#ifdef __cplusplus
}
#endif

#endif
