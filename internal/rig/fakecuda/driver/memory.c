// Device memory, and its sharing between processes.
//
// An allocation is a memfd. Its device address lies in a range that is never mapped, so the host faults on touching
// it; the stand-in reaches the bytes at a fixed distance from there. No address is ever used twice.
#include "driver.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

static const size_t space_size = (size_t)64 << 30, page = 64 << 10, junk = 0xa5, max_junk = 4 << 20;
static char *space;
static size_t space_used;

// The first page of each memfd.
struct header {
  uint64_t serial;
  atomic_int imports;
};

struct handle {
  uint64_t serial, bytes;
  CUuuid uuid;
  int pid, fd, index;
};
_Static_assert(sizeof(struct handle) <= sizeof(CUipcMemHandle), "a handle must fit");

static struct block {
  struct block *next;
  CUcontext context;
  CUdeviceptr start;
  struct handle handle;
  struct header *header;
  int opens; // zero unless imported
} *blocks;

static struct block **block_at(CUdeviceptr address) {
  struct block **b = &blocks;
  while (*b && address - (*b)->start >= (*b)->handle.bytes) b = &(*b)->next;
  return b;
}

bool in_device_space(uint64_t address) { return space && address - (uintptr_t)space < space_size; }

void *backing(CUdeviceptr address, size_t bytes) {
  struct block *b = *block_at(address);
  if (!b || b->context != current() || bytes > b->start + b->handle.bytes - address) return NULL;
  return (char *)(uintptr_t)address + space_size;
}

static void *reserve(void *at, size_t bytes) {
  return mmap(at, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
}

// attach gives a memfd, or private zeros if fd is -1, a device address with unmapped pages on both sides.
static struct block *attach(int fd, struct handle handle, struct header *header) {
  if (!space && (space = reserve(NULL, 2 * space_size)) == MAP_FAILED) abort();
  size_t span = (handle.bytes / page + 2) * page;
  if (span > space_size - space_used - page) return NULL;
  char *start = space + space_used + page;
  int flags = MAP_FIXED | (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED);
  if (mmap(start + space_size, handle.bytes, PROT_READ | PROT_WRITE, flags, fd, fd < 0 ? 0 : page) == MAP_FAILED) return NULL;
  space_used += span;
  live_objects++;
  struct block *b = malloc(sizeof *b);
  *b = (struct block){.next = blocks, .context = current(), .start = (uintptr_t)start, .handle = handle, .header = header};
  return blocks = b;
}

static void detach(struct block **link) {
  struct block *b = *link;
  reserve((char *)(uintptr_t)b->start + space_size, b->handle.bytes);
  munmap(b->header, page);
  live_objects--;
  *link = b->next;
  free(b);
}

static struct header *map_header(int fd) { return mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0); }

API CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  static uint64_t serial;
  ENTER;
  if (!bytes) return CUDA_ERROR_INVALID_VALUE;
  size_t capacity = strtoull(getenv("FAKECUDA_MEMORY") ?: "4294967296", NULL, 10);
  if (bytes > capacity - current()->allocated) return CUDA_ERROR_OUT_OF_MEMORY;

  int fd = memfd_create("fakecuda", MFD_CLOEXEC);
  if (fd < 0 || ftruncate(fd, page + bytes)) return misuse("no memfd: %m");
  struct handle handle = {++serial, bytes, current()->uuid, getpid(), fd, current()->index};
  struct block *b = attach(fd, handle, map_header(fd));
  if (!b) return misuse("the address space is used up");
  b->header->serial = serial;
  current()->allocated += bytes;
  // Filling whole workspaces would take a large job gigabytes that it never uses.
  memset(backing(b->start, bytes), junk, bytes < max_junk ? bytes : max_junk);
  *address = b->start;
  return CUDA_SUCCESS;
}

API CUresult cuMemFree(CUdeviceptr address) {
  ENTER;
  struct block **link = block_at(address), *b = *link;
  if (!b || b->start != address || b->opens) return CUDA_ERROR_INVALID_VALUE;
  if (b->header->imports) return misuse("memory is freed while another process has it open");
  b->header->serial = 0;
  b->context->allocated -= b->handle.bytes;
  close(b->handle.fd);
  detach(link);
  // A driver may or may not wait for the device here, so a caller can count on neither.
  return await_held();
}

API CUresult cuPointerGetAttributes(unsigned int count, CUpointer_attribute *attributes, void **data, CUdeviceptr address) {
  ENTER;
  struct block *b = *block_at(address);
  for (unsigned i = 0; i < count; i++) {
    switch (attributes[i]) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: *(unsigned *)data[i] = b ? CU_MEMORYTYPE_DEVICE : 0; break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)data[i] = b ? b->context->ordinal : -2; break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(CUdeviceptr *)data[i] = b ? b->start : 0; break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)data[i] = b ? b->handle.bytes : 0; break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
  }
  return CUDA_SUCCESS;
}

API CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
  ENTER;
  if (setting("FAKECUDA_IPC", "unsupported")) return CUDA_ERROR_NOT_SUPPORTED;
  struct block *b = *block_at(address);
  if (!b || b->opens) return CUDA_ERROR_INVALID_VALUE;
  if (b->start != address) return misuse("an inner pointer is exported, which importers would take for the base");
  if (b->handle.bytes % (2 << 20)) return misuse("an export is no multiple of 2 MiB, so it may expose its neighbours");
  memset(handle, 0, sizeof *handle);
  memcpy(handle, &b->handle, sizeof b->handle);
  return CUDA_SUCCESS;
}

API CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle opaque, unsigned int flags) {
  ENTER;
  struct handle handle;
  memcpy(&handle, &opaque, sizeof handle);
  if (flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS || !handle.serial) return CUDA_ERROR_INVALID_VALUE;
  if (handle.pid == getpid()) return CUDA_ERROR_INVALID_CONTEXT;
  bool same_gpu = memcmp(&handle.uuid, &current()->uuid, sizeof handle.uuid) == 0;
  if (!same_gpu && (current()->mig || setting("FAKECUDA_IPC", "same-gpu") ||
                    (setting("FAKECUDA_IPC", "pairs") && handle.index / 2 != current()->index / 2) ||
                    (setting("FAKECUDA_IPC", "one-way") && handle.index < current()->index)))
    return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;

  for (struct block *b = blocks; b; b = b->next) {
    if (!b->opens || b->handle.pid != handle.pid || b->handle.serial != handle.serial) continue;
    if (b->context != current()) return CUDA_ERROR_INVALID_CONTEXT;
    b->opens++;
    *address = b->start;
    return CUDA_SUCCESS;
  }

  char path[64];
  snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.pid, handle.fd);
  int fd = open(path, O_RDWR | O_CLOEXEC);
  if (fd < 0) return CUDA_ERROR_MAP_FAILED;
  struct header *header = map_header(fd);
  struct block *b = NULL;
  if (header != MAP_FAILED && header->serial == handle.serial)
    b = attach(!same_gpu && setting("FAKECUDA_IPC", "broken") ? -1 : fd, handle, header);
  close(fd);
  if (!b) return CUDA_ERROR_MAP_FAILED;
  b->opens = 1;
  header->imports++;
  *address = b->start;
  return CUDA_SUCCESS;
}

API CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  ENTER;
  struct block **link = block_at(address), *b = *link;
  if (!b || b->start != address || !b->opens) return CUDA_ERROR_INVALID_VALUE;
  if (--b->opens) return CUDA_SUCCESS;
  b->header->imports--;
  detach(link);
  return await_held();
}
