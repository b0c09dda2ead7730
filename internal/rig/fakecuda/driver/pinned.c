// Pinned host memory.
#include "driver.h"

#include <sys/mman.h>

static struct pin {
  struct pin *next;
  char *start;
  size_t bytes;
  bool allocated; // by the driver, and not just registered
} *pins;

static struct pin **pin_at(const void *host, size_t bytes) {
  struct pin **p = &pins;
  while (*p && ((const char *)host < (*p)->start || (const char *)host + bytes > (*p)->start + (*p)->bytes)) p = &(*p)->next;
  return p;
}

bool is_pinned(const void *host, size_t bytes) { return *pin_at(host, bytes); }

static CUresult add_pin(struct pin pin) {
  pin.next = pins;
  pins = memcpy(malloc(sizeof pin), &pin, sizeof pin);
  live_objects++;
  return CUDA_SUCCESS;
}

static CUresult remove_pin(void *host, bool allocated) {
  struct pin **link = pin_at(host, 1), *p = *link;
  if (!p || p->start != host || p->allocated != allocated) return CUDA_ERROR_INVALID_VALUE;
  if (allocated) munmap(host, p->bytes);
  *link = p->next;
  free(p);
  live_objects--;
  return CUDA_SUCCESS;
}

API CUresult cuMemHostRegister(void *host, size_t bytes, unsigned int flags) {
  ENTER;
  if (setting("FAKECUDA_HOST_REGISTER", "unsupported")) return CUDA_ERROR_NOT_SUPPORTED;
  if (!bytes || flags > 3 || is_pinned(host, 1)) return CUDA_ERROR_INVALID_VALUE;
  return add_pin((struct pin){.start = host, .bytes = bytes});
}

API CUresult cuMemHostUnregister(void *host) {
  ENTER;
  return remove_pin(host, false) ?: await_held();
}

API CUresult cuMemHostAlloc(void **host, size_t bytes, unsigned int flags) {
  ENTER;
  if (!bytes || flags > 3) return CUDA_ERROR_INVALID_VALUE;
  void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  *host = memset(start, 0xa5, bytes);
  return add_pin((struct pin){.start = start, .bytes = bytes, .allocated = true});
}

API CUresult cuMemFreeHost(void *host) {
  ENTER;
  return remove_pin(host, true) ?: await_held();
}
