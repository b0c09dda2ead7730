// What the stand-in's files share. One lock guards all of its state.
#pragma once

#define _GNU_SOURCE
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api.h"

#define API __attribute__((visibility("default")))

enum { max_parameters = 16 };

struct launch {
  CUfunction function;
  unsigned grid[3], block[3];
  uint64_t values[max_parameters];
};

// A mark is a place in a stream: the end of its first so many pieces of work.
struct mark {
  CUstream stream;
  uint64_t count;
};

struct work {
  struct work *next;
  // step does the work, under the lock. While it returns CUDA_ERROR_NOT_READY it is called again and again.
  CUresult (*step)(struct work *);
  bool signals; // something other than a wait for the stream can see that it ran, so it must run unasked
  bool holds;   // it waits for something outside the GPU
  CUdeviceptr dst, src;
  void *host;
  size_t bytes;
  uint32_t value;
  int (*foreign)(void *host);
  struct mark after;
  struct launch launch;
};

struct CUstream_st {
  CUcontext context; // null once destroyed
  CUstream next;     // among those that have work
  struct work *first, *last;
  // Counts of work: all there has been, what has run, what must run now, and what must run before long.
  uint64_t queued, done, wanted, due;
  uint64_t held; // the count at the last work that holds
};

// A device and its primary context.
struct CUctx_st {
  CUuuid uuid;
  int index; // among all of the host's GPUs
  int ordinal, retained;
  bool mig;
  size_t allocated;
  struct CUstream_st default_stream;
};

// The counters that tests read.
extern uint64_t bytes_to_host, live_objects, synchronizations, shared_bytes_launched;

// ENTER holds the lock until the function returns, and returns at once unless a usable context is current.
#define ENTER                                                      \
  __attribute__((cleanup(unlock))) CUresult entered = lock(true); \
  if (entered) return entered
#define ENTER_WITHOUT_CONTEXT                                       \
  __attribute__((cleanup(unlock))) CUresult entered = lock(false); \
  if (entered) return entered

CUresult lock(bool need_context);
void unlock(CUresult *entered);
CUcontext current(void);
// act_for makes a context current until it is called with null, to run a stream's work on any thread.
void act_for(CUcontext context);
// back_off sleeps without the lock, the longer the more rounds have passed with nothing done.
void back_off(unsigned rounds);
// sticky is the error that has ended CUDA in this process, if any.
extern CUresult sticky;

// misuse reports what the real driver leaves undefined or answers with a dead context. Every later call fails.
CUresult misuse(const char *format, ...) __attribute__((format(printf, 1, 2)));

// setting reports whether an environment variable has the given value.
bool setting(const char *name, const char *value);

// backing returns where the stand-in reaches a range of the current context's memory, or null if it is not one.
void *backing(CUdeviceptr address, size_t bytes);
// in_device_space reports whether an address is one that only device memory can have, now or once.
bool in_device_space(uint64_t address);
bool is_pinned(const void *host, size_t bytes);

// resolve returns the current context's stream of that handle, or null.
CUstream resolve(CUstream stream);
CUresult enqueue(CUstream stream, struct work work);
// reached asks for the work before a mark to run, and reports whether it has.
bool reached(struct mark mark);
// await returns once a mark is reached. It lets go of the lock meanwhile.
CUresult await(struct mark mark);
// query is await for those who poll.
CUresult query(struct mark mark);
// await_held waits for the work of the current context that waits for something outside the GPU.
CUresult await_held(void);
