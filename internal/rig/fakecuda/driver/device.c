// Start-up, devices, contexts and errors.
#include "driver.h"

#include <ctype.h>
#include <pthread.h>
#include <stdarg.h>
#include <unistd.h>

enum { max_devices = 64, max_pushed = 8 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static bool initialized;
CUresult sticky;
static struct CUctx_st devices[max_devices];
static int device_count;

static __thread CUcontext pushed[max_pushed];
static __thread int depth;
static __thread CUcontext acting;

uint64_t bytes_to_host, live_objects, synchronizations, shared_bytes_launched;

API uint64_t fakeBytesToHost(void) { return bytes_to_host; }
API uint64_t fakeLiveObjects(void) { return live_objects; }
API uint64_t fakeSynchronizations(void) { return synchronizations; }
API uint64_t fakeSharedBytes(void) { return shared_bytes_launched; }

CUcontext current(void) { return acting ?: depth ? pushed[depth - 1] : NULL; }
void act_for(CUcontext context) { acting = context; }

void back_off(unsigned rounds) {
  pthread_mutex_unlock(&mutex);
  usleep(rounds < 100 ? 20 * (rounds + 1) : 2000);
  pthread_mutex_lock(&mutex);
}

CUresult lock(bool need_context) {
  pthread_mutex_lock(&mutex);
  if (!initialized) return CUDA_ERROR_NOT_INITIALIZED;
  if (!need_context) return CUDA_SUCCESS;
  return current() && current()->retained ? sticky : CUDA_ERROR_INVALID_CONTEXT;
}

void unlock(CUresult *entered) {
  (void)entered;
  pthread_mutex_unlock(&mutex);
}

CUresult misuse(const char *format, ...) {
  char message[512];
  va_list args;
  va_start(args, format);
  vsnprintf(message, sizeof message, format, args);
  va_end(args);
  fprintf(stderr, "fakecuda: misuse: %s\n", message);
  return sticky = CUDA_ERROR_ILLEGAL_ADDRESS;
}

bool setting(const char *name, const char *value) {
  const char *actual = getenv(name);
  return actual && strcmp(actual, value) == 0;
}

static void add_device(const char *name, int index) {
  CUcontext device = &devices[device_count];
  *device = (struct CUctx_st){.index = index, .ordinal = device_count++, .mig = strncmp(name, "MIG-", 4) == 0};
  device->default_stream.context = device;
  int digits = 0;
  for (const char *c = name + 4; *c && digits < 32; c++) {
    if (!isxdigit(*c)) continue;
    char *byte = &device->uuid.bytes[digits++ / 2];
    *byte = (char)((unsigned char)*byte << 4 | (isdigit(*c) ? *c - '0' : tolower(*c) - 'a' + 10));
  }
}

// The host's GPUs are those that the stand-in NVML reports: a card, or each of its MIG slices.
static char gpus[max_devices][64];
static int driver_release;

static int read_gpus(void) {
  char host[256] = "", path[4096], line[512], kind[16], name[64];
  gethostname(host, sizeof host - 1);
  FILE *file = NULL;
  for (int any_host = 0; !file && any_host < 2; any_host++) {
    snprintf(path, sizeof path, "%s/%s.host", getenv("FAKE_NVML_DIR") ?: "", any_host ? "" : host);
    file = fopen(path, "re");
  }
  if (!file) return 0;
  int count = 0;
  while (count < max_devices && fgets(line, sizeof line, file) && sscanf(line, "%15s %63s", kind, name) == 2) {
    sscanf(line, "driver %*d %*d %*d %*d %*d %d", &driver_release);
    bool slice = strcmp(kind, "slice") == 0;
    if (slice && strncmp(gpus[count - 1], "GPU-", 4) == 0) count--;
    if (slice || strcmp(kind, "card") == 0) strcpy(gpus[count++], name);
  }
  fclose(file);
  return count;
}

// find returns the GPU that an entry of CUDA_VISIBLE_DEVICES names, by index or by a unique prefix, or -1.
static int find(const char *entry, int count) {
  if (isdigit(*entry)) return atoi(entry) < count ? atoi(entry) : -1;
  int found = -1;
  for (int i = 0; *entry && i < count; i++) {
    if (strncmp(gpus[i], entry, strlen(entry)) != 0) continue;
    if (found >= 0) return -1;
    found = i;
  }
  return found;
}

// show adds a GPU as the driver would: a MIG slice hides every whole card and, before R570, every later slice.
static void show(int index) {
  bool slice = strncmp(gpus[index], "MIG-", 4) == 0, after_slice = device_count > 0 && devices[0].mig;
  if (after_slice && (!slice || driver_release < 570)) return;
  if (slice && !after_slice) device_count = 0;
  add_device(gpus[index], index);
}

static void discover(void) {
  int count = read_gpus();
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  if (!visible) {
    for (int i = 0; i < count; i++) show(i);
    return;
  }
  // As with the real driver, a bad entry ends the list in silence.
  char *list = strdup(visible), *rest = list;
  for (int index; rest && device_count < max_devices && (index = find(strsep(&rest, ","), count)) >= 0;)
    show(index);
  free(list);
}

API CUresult cuInit(unsigned int flags) {
  if (flags) return CUDA_ERROR_INVALID_VALUE;
  pthread_mutex_lock(&mutex);
  if (!initialized) discover();
  initialized = device_count > 0;
  pthread_mutex_unlock(&mutex);
  return initialized ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

static CUresult describe(CUresult error, const char **name, const char **text) {
#define DESCRIBE(code, words) \
  case code: *name = #code, *text = words; return CUDA_SUCCESS
  switch (error) {
    DESCRIBE(CUDA_ERROR_INVALID_VALUE, "invalid argument");
    DESCRIBE(CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
    DESCRIBE(CUDA_ERROR_NO_DEVICE, "no device is visible");
    DESCRIBE(CUDA_ERROR_INVALID_CONTEXT, "invalid context");
    DESCRIBE(CUDA_ERROR_MAP_FAILED, "mapping failed");
    DESCRIBE(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "no peer access");
    DESCRIBE(CUDA_ERROR_INVALID_PTX, "the PTX did not compile");
    DESCRIBE(CUDA_ERROR_NOT_FOUND, "no such symbol");
    DESCRIBE(CUDA_ERROR_ILLEGAL_ADDRESS, "illegal memory access");
    DESCRIBE(CUDA_ERROR_LAUNCH_FAILED, "unspecified launch failure");
    DESCRIBE(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle");
    DESCRIBE(CUDA_ERROR_NOT_SUPPORTED, "not supported");
  default:
    *name = *text = NULL;
    return CUDA_ERROR_INVALID_VALUE;
  }
}

API CUresult cuGetErrorName(CUresult error, const char **name) {
  const char *text;
  return describe(error, name, &text);
}

API CUresult cuGetErrorString(CUresult error, const char **text) {
  const char *name;
  return describe(error, &name, text);
}

#define ENTER_FOR(device) \
  ENTER_WITHOUT_CONTEXT;  \
  if (device < 0 || device >= device_count) return CUDA_ERROR_INVALID_DEVICE

API CUresult cuDeviceGetCount(int *count) {
  ENTER_WITHOUT_CONTEXT;
  *count = device_count;
  return CUDA_SUCCESS;
}

API CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  ENTER_FOR(ordinal);
  *device = ordinal;
  return CUDA_SUCCESS;
}

API CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
  ENTER_FOR(device);
  snprintf(name, size, "Stand-in GPU");
  return CUDA_SUCCESS;
}

API CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
  ENTER_FOR(device);
  *uuid = devices[device].uuid;
  return CUDA_SUCCESS;
}

API CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  ENTER_FOR(device);
  devices[device].retained++;
  *context = &devices[device];
  return CUDA_SUCCESS;
}

API CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  ENTER_FOR(device);
  if (!devices[device].retained) return CUDA_ERROR_INVALID_CONTEXT;
  devices[device].retained--;
  return CUDA_SUCCESS;
}

API CUresult cuCtxPushCurrent(CUcontext context) {
  ENTER_WITHOUT_CONTEXT;
  if (context < devices || context >= devices + device_count) return CUDA_ERROR_INVALID_CONTEXT;
  if (depth == max_pushed) return misuse("contexts are pushed and never popped");
  pushed[depth++] = context;
  return CUDA_SUCCESS;
}

API CUresult cuCtxPopCurrent(CUcontext *context) {
  ENTER_WITHOUT_CONTEXT;
  if (!depth) return CUDA_ERROR_INVALID_CONTEXT;
  *context = pushed[--depth];
  return CUDA_SUCCESS;
}
