// Streams, and when their work runs.
//
// Work runs as late as the real driver may run it: when something waits for it, so that a missing wait gives wrong
// data. Work that others can see without waiting for the stream runs unasked, after a while. With
// FAKECUDA_TIMING=early everything runs as soon as it can, which shows a buffer that is reused too soon.
#include "driver.h"

#include <pthread.h>
#include <signal.h>

static CUstream busy; // the streams that have work

// advance runs all the wanted work that can run, and reports whether there was any.
static bool advance(void) {
  bool advanced = false;
  for (CUstream *link = &busy, s; (s = *link);) {
    act_for(s->context);
    for (struct work *w; (w = s->first) && (sticky || s->done < s->wanted); free(w)) {
      CUresult result = sticky ?: w->step(w);
      if (result == CUDA_ERROR_NOT_READY) break;
      sticky = sticky ?: result;
      s->first = w->next;
      s->done++;
      advanced = true;
    }
    act_for(NULL);
    if (s->first)
      link = &s->next;
    else
      *link = s->next;
  }
  return advanced;
}

static bool in_background;

// background stands for the GPU, which goes on while no thread is in the driver.
static void *background(void *unused) {
  enum { first_delay = 25 }; // rounds, which come to half a millisecond
  __attribute__((cleanup(unlock))) CUresult entered = lock(false);
  for (unsigned idle = first_delay; in_background; idle = advance() ? 0 : idle + 1) {
    back_off(idle);
    in_background = false;
    for (CUstream s = busy; s; s = s->next) in_background |= !reached((struct mark){s, s->due});
  }
  return unused;
}

static void start_background(void) {
  // Signals for the process are left to the program's threads.
  sigset_t blocked, before;
  sigfillset(&blocked);
  const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP};
  for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&blocked, faults[i]);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  pthread_t thread;
  if (pthread_create(&thread, NULL, background, NULL)) abort();
  pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

// make_due sees to it that the work before a mark runs, whether or not anything waits for it.
static void make_due(struct mark mark) {
  if (mark.stream->done >= mark.count) return;
  if (mark.stream->due < mark.count) mark.stream->due = mark.count;
  if (!in_background) start_background();
  in_background = true;
}

bool reached(struct mark mark) {
  if (!mark.stream) return true;
  if (mark.stream->wanted < mark.count) mark.stream->wanted = mark.count;
  return mark.stream->done >= mark.count;
}

CUresult await(struct mark mark) {
  for (unsigned idle = 0; !reached(mark);) {
    if (advance())
      idle = 0;
    else
      back_off(idle++);
  }
  return sticky;
}

// The first query of unfinished work never finds it done.
CUresult query(struct mark mark) {
  if (mark.stream && mark.stream->wanted < mark.count) {
    synchronizations++;
    make_due(mark);
  } else {
    advance();
  }
  return sticky ?: reached(mark) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

// While a thread waits for the whole device, a driver may keep the others from queuing work.
static int draining;

CUresult await_held(void) {
  draining++;
  for (CUstream s = busy; s;) {
    if (s->context == current() && s->done < s->held) {
      await((struct mark){s, s->held});
      s = busy;
    } else {
      s = s->next;
    }
  }
  draining--;
  return sticky;
}

CUstream resolve(CUstream stream) {
  const uintptr_t legacy = 1;
  if ((uintptr_t)stream <= legacy) return &current()->default_stream;
  return stream->context == current() ? stream : NULL;
}

CUresult enqueue(CUstream stream, struct work work) {
  for (unsigned idle = 0; draining; idle++) back_off(idle);
  if (!(stream = resolve(stream))) return CUDA_ERROR_INVALID_HANDLE;
  struct work *w = malloc(sizeof *w);
  *w = work;
  if (stream->first) {
    stream->last->next = w;
  } else {
    stream->first = w;
    stream->next = busy;
    busy = stream;
  }
  stream->last = w;
  struct mark end = {stream, ++stream->queued};
  if (work.holds) stream->held = end.count;
  bool early = setting("FAKECUDA_TIMING", "early");
  while (early && !reached(end) && advance()) {}
  if (early || work.signals) make_due(end);
  return CUDA_SUCCESS;
}

API CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned int flags, int priority) {
  (void)priority; // a hint, on which no order may rest
  ENTER;
  if (flags != CU_STREAM_NON_BLOCKING) return misuse("blocking streams are not modelled");
  *stream = calloc(1, sizeof **stream);
  (*stream)->context = current();
  live_objects++;
  return CUDA_SUCCESS;
}

API CUresult cuStreamDestroy(CUstream stream) {
  ENTER;
  if (!stream || resolve(stream) != stream) return CUDA_ERROR_INVALID_HANDLE;
  if (stream->first) return misuse("a stream is destroyed with work that nobody waited for");
  stream->context = NULL; // not freed, so that later use is caught
  live_objects--;
  return CUDA_SUCCESS;
}

API CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
  ENTER;
  *context = (resolve(stream) ?: stream)->context;
  return *context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

API CUresult cuStreamSynchronize(CUstream stream) {
  ENTER;
  if (!(stream = resolve(stream))) return CUDA_ERROR_INVALID_HANDLE;
  synchronizations++;
  return await((struct mark){stream, stream->queued});
}

API CUresult cuStreamQuery(CUstream stream) {
  ENTER;
  if (!(stream = resolve(stream))) return CUDA_ERROR_INVALID_HANDLE;
  return query((struct mark){stream, stream->queued});
}
