// What the stand-in offers beyond the driver's API, to tests and to the stand-in NCCL.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { fake_not_ready = 600 };

// fakeEnqueue queues another library's kernel, which may wait for other processes. step is called with the driver's
// lock held until it returns something other than fake_not_ready: zero, or the error that ends CUDA in this process.
int fakeEnqueue(void *stream, int (*step)(void *state), void *state);
// fakeBacking returns where a step reaches a range of device memory, or null if it is not one.
void *fakeBacking(uint64_t address, size_t bytes);
// fakeCurrentDevice returns the current context and writes its device's UUID, or returns null.
void *fakeCurrentDevice(char uuid[16]);
// fakeAwaitDevice waits for the whole device, as freeing memory does.
int fakeAwaitDevice(void);
