// Modules and launches. The PTX gives each kernel's parameters; the code that runs is the host build of its source,
// which is linked into this library. Threads run one after another, so kernels cannot wait for each other.
#include "driver.h"

#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>

#include "threads.h"

// Both supported ABIs pass the first eight floats in their own registers, and each integer in the next 8-byte place.
// So one type calls any kernel whose parameters are scalars.
enum { max_floats = 8 };
#define TIMES_8(T) T, T, T, T, T, T, T, T
typedef void kernel(TIMES_8(double), TIMES_8(uint64_t), TIMES_8(uint64_t));
#define EACH_8(a) (a)[0], (a)[1], (a)[2], (a)[3], (a)[4], (a)[5], (a)[6], (a)[7]

struct CUmod_st {
  CUcontext context; // null once unloaded
  char *ptx;
};

struct CUfunc_st {
  CUmodule module;
  kernel *code;
  int count;
  unsigned shared_limit;
  struct {
    char kind;
    int bits;
  } parameters[max_parameters];
};

struct index threadIdx, blockIdx, blockDim, gridDim;

API CUresult cuModuleLoadDataEx(CUmodule *module, const void *ptx, unsigned int count, CUjit_option *options, void **values) {
  ENTER;
  char *log = NULL;
  size_t log_size = 0;
  for (unsigned i = 0; i < count; i++) {
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER)
      log = values[i];
    else if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
      log_size = (uintptr_t)values[i];
    else
      return CUDA_ERROR_INVALID_VALUE;
  }
  if (!strstr(ptx, ".version") || !strstr(ptx, ".target")) {
    snprintf(log, log_size, "fatal: missing .version or .target directive");
    return CUDA_ERROR_INVALID_PTX;
  }
  *module = malloc(sizeof **module);
  **module = (struct CUmod_st){current(), strdup(ptx)};
  live_objects++;
  return await_held();
}

API CUresult cuModuleUnload(CUmodule module) {
  ENTER;
  if (module->context != current()) return CUDA_ERROR_INVALID_HANDLE;
  module->context = NULL; // not freed, so that later use is caught
  free(module->ptx);
  live_objects--;
  return await_held();
}

static kernel *host_build(const char *name) {
  Dl_info self;
  dladdr(&threadIdx, &self);
  return (kernel *)dlsym(dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD), name);
}

API CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  ENTER;
  if (module->context != current()) return CUDA_ERROR_INVALID_HANDLE;
  char entry[256];
  snprintf(entry, sizeof entry, ".entry %s(", name);
  const char *at = strstr(module->ptx, entry);
  if (!at) return CUDA_ERROR_NOT_FOUND;

  CUfunction f = calloc(1, sizeof *f);
  f->module = module;
  // Static shared memory counts against the default.
  const char *shared = strstr(at, "\t.shared "), *next = strstr(at + 1, ".entry ");
  f->shared_limit = (48 << 10) - (shared && (!next || shared < next) ? atoi(strchr(shared, '[') + 1) : 0);
  if (!(f->code = host_build(name))) return misuse("the stand-in was built without the source of %s", name);
  int floats = 0;
  for (const char *end = strchr(at, ')'); (at = strstr(at + 1, ".param")) && at < end; f->count++) {
    if (f->count == max_parameters ||
        sscanf(at, ".param .%c%d", &f->parameters[f->count].kind, &f->parameters[f->count].bits) != 2 ||
        (floats += f->parameters[f->count].kind == 'f') > max_floats)
      return misuse("the stand-in cannot pass the parameters of %s", name);
  }
  *function = f;
  return await_held(); // with lazy loading, this is when the kernel is loaded
}

API CUresult cuFuncSetAttribute(CUfunction f, CUfunction_attribute attribute, int value) {
  enum { max_shared = 227 << 10 }; // an H100's
  ENTER;
  if (!f || f->module->context != current()) return CUDA_ERROR_INVALID_HANDLE;
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value < 0 || value > max_shared) return CUDA_ERROR_INVALID_VALUE;
  f->shared_limit = value;
  return CUDA_SUCCESS;
}

static CUresult run_kernel(struct work *w);

API CUresult cuLaunchKernel(CUfunction f, unsigned int grid_x, unsigned int grid_y, unsigned int grid_z,
                            unsigned int block_x, unsigned int block_y, unsigned int block_z, unsigned int shared_bytes,
                            CUstream stream, void **parameters, void **extra) {
  ENTER;
  if (!f || f->module->context != current()) return CUDA_ERROR_INVALID_HANDLE;
  uint64_t threads = (uint64_t)block_x * block_y * block_z;
  if (!grid_x || !grid_y || !grid_z || grid_x > INT32_MAX || grid_y > 65535 || grid_z > 65535 || !threads ||
      threads > 1024 || block_z > 64 || shared_bytes > f->shared_limit || extra || (f->count && !parameters))
    return CUDA_ERROR_INVALID_VALUE;
  shared_bytes_launched += shared_bytes;
  struct work w = {.step = run_kernel, .launch = {f, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, {0}}};
  for (int i = 0; i < f->count; i++) memcpy(&w.launch.values[i], parameters[i], f->parameters[i].bits / 8);
  return enqueue(stream, w);
}

// A fault in a kernel becomes an error, as on a GPU. Any other is the Go runtime's to handle.
static __thread __attribute__((tls_model("initial-exec"))) sigjmp_buf *running;
static struct sigaction displaced[NSIG];

static void on_fault(int signal, siginfo_t *info, void *context) {
  if (running) siglongjmp(*running, signal);
  displaced[signal].sa_sigaction(signal, info, context);
}

__attribute__((constructor)) static void catch_faults(void) {
  // gcc's alignment check traps with SIGILL on amd64 and SIGTRAP on arm64.
  const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP};
  for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
    sigfillset(&action.sa_mask);
    sigaction(signals[i], &action, &displaced[signals[i]]);
  }
}

#define FOR_EACH(index, extent)                    \
  for (index.z = 0; index.z < extent.z; index.z++)   \
    for (index.y = 0; index.y < extent.y; index.y++) \
      for (index.x = 0; index.x < extent.x; index.x++)

static CUresult run_kernel(struct work *w) {
  const struct launch *launch = &w->launch;
  CUfunction f = launch->function;
  if (!f->module->context) return misuse("a module was unloaded while its kernel was queued");
  uint64_t integers[max_parameters] = {0};
  double floats[max_floats] = {0};
  for (int i = 0, integer = 0, real = 0; i < f->count; i++) {
    uint64_t value = launch->values[i];
    if (f->parameters[i].kind == 'f') {
      memcpy(&floats[real++], &value, sizeof value);
      continue;
    }
    if (is_pinned((void *)(uintptr_t)value, 1)) return misuse("a kernel is given host memory");
    if (in_device_space(value) && !(value = (uintptr_t)backing(value, 1)))
      return misuse("parameter %d of a kernel points to no allocation of its device", i);
    integers[integer++] = value;
  }

  gridDim = (struct index){launch->grid[0], launch->grid[1], launch->grid[2]};
  blockDim = (struct index){launch->block[0], launch->block[1], launch->block[2]};
  sigjmp_buf escape;
  int signal = sigsetjmp(escape, 1);
  if (!signal) {
    running = &escape;
    FOR_EACH(blockIdx, gridDim) FOR_EACH(threadIdx, blockDim) f->code(EACH_8(floats), EACH_8(integers), EACH_8(integers + 8));
  }
  running = NULL;
  return signal ? misuse("a kernel made a bad or misaligned access (signal %d)", signal) : CUDA_SUCCESS;
}
