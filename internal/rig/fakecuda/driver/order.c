// Events, which order a stream with other streams and with the host.
#include "driver.h"

struct CUevent_st {
  CUcontext context; // null once destroyed
  struct mark mark;
};

#define ENTER_WITH(event) \
  ENTER;                  \
  if (!event || event->context != current()) return CUDA_ERROR_INVALID_HANDLE

API CUresult cuEventCreate(CUevent *event, unsigned int flags) {
  ENTER;
  if (flags != CU_EVENT_DISABLE_TIMING) return misuse("only events without timing are modelled");
  *event = calloc(1, sizeof **event);
  (*event)->context = current();
  live_objects++;
  return CUDA_SUCCESS;
}

API CUresult cuEventDestroy(CUevent event) {
  ENTER_WITH(event);
  event->context = NULL; // not freed, so that later use is caught
  live_objects--;
  return CUDA_SUCCESS;
}

API CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER_WITH(event);
  if (!(stream = resolve(stream))) return CUDA_ERROR_INVALID_HANDLE;
  event->mark = (struct mark){stream, stream->queued};
  return CUDA_SUCCESS;
}

API CUresult cuEventSynchronize(CUevent event) {
  ENTER_WITH(event);
  synchronizations++;
  return await(event->mark);
}

static CUresult wait_event(struct work *w) { return reached(w->after) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY; }

API CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned int flags) {
  ENTER_WITH(event);
  return flags ? CUDA_ERROR_INVALID_VALUE : enqueue(stream, (struct work){.step = wait_event, .after = event->mark});
}
