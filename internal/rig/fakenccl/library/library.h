// What the stand-in's files share.
#pragma once

#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api.h"
#include "hooks.h"

#define API __attribute__((visibility("default")))

struct member {
  char host[64], uuid[16];
  int pid;
};

struct ncclComm {
  ncclUniqueId id; // holds the path of the folder in which the ranks meet
  int rank, size;
  void *context;
  struct member *members; // by rank, once all have joined
  _Atomic enum { JOINING, IDLE, QUEUING, FINALIZING, FINALIZED } phase;
  void *_Atomic caller; // stands for the thread of the latest call
  int polls;            // since the phase began
  struct work *pending; // while QUEUING
  uint64_t *sent, *received, works;
  atomic_int unfinished, error;
  atomic_bool ended; // never freed, so that later use is caught
};

// A signature is what the ranks of a call must agree on.
struct signature {
  char function[24];
  size_t count;
  int type, op, root;
};

// A transfer is a message, which passes through a file.
struct transfer {
  bool sends, written, done;
  int peer;
  int stage; // it starts once all transfers of earlier stages are done
  uint64_t number, address;
  size_t bytes;
  struct signature signature;
};

// Work is what one kernel of NCCL does. Where it reduces, one rank receives all inputs in stage 0 and combines them.
struct work {
  ncclComm_t comm;
  cudaStream_t stream;
  uint64_t number;
  struct transfer *transfers;
  int count;
  char *inputs; // where this rank combines: each rank's, and then the result at the start
  size_t input_bytes;
  bool combined;
};

// A transfer whose address is this or above names a place in its work's inputs.
static const uint64_t in_inputs = 1ull << 63;

// The stand-in driver's functions.
extern struct driver {
  __typeof__(fakeEnqueue) *enqueue;
  __typeof__(fakeBacking) *backing;
  __typeof__(fakeCurrentDevice) *current_device;
  __typeof__(fakeAwaitDevice) *await_device;
} driver;

// misuse reports what NCCL leaves undefined, and ends the process.
_Noreturn void misuse(const char *format, ...) __attribute__((format(printf, 1, 2)));
// fail records the text for ncclGetLastError.
ncclResult_t fail(ncclResult_t result, const char *text);
void trace(ncclComm_t comm, const char *function);
void check_idle(ncclComm_t comm, const char *function);

// publish writes a file that appears whole, in the communicator's folder.
void publish(const char *path, const void *head, size_t head_bytes, const void *body, size_t body_bytes);
int step(void *work);
size_t size_of(ncclDataType_t type);
void combine(struct signature signature, char *total, const char *next, size_t bytes);
