#include "driver.h"

#include "hooks.h"

static CUresult run_foreign(struct work *w) { return w->foreign(w->host); }

API int fakeEnqueue(void *stream, int (*step)(void *state), void *state) {
  ENTER;
  return enqueue(stream, (struct work){.step = run_foreign, .signals = true, .holds = true, .foreign = step, .host = state});
}

API void *fakeBacking(uint64_t address, size_t bytes) { return backing(address, bytes); }

API void *fakeCurrentDevice(char uuid[16]) {
  if (current()) memcpy(uuid, &current()->uuid, sizeof current()->uuid);
  return current();
}

API int fakeAwaitDevice(void) {
  ENTER;
  return await_held();
}

static CUresult fail(struct work *w) {
  (void)w;
  return CUDA_ERROR_LAUNCH_FAILED;
}

API int fakeFail(CUstream stream) {
  ENTER_WITHOUT_CONTEXT;
  if (!stream || !stream->context) return CUDA_ERROR_INVALID_HANDLE;
  act_for(stream->context);
  CUresult result = enqueue(stream, (struct work){.step = fail});
  act_for(NULL);
  return result;
}
