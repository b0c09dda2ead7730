// This stands in for both libcuda and libnccl, as their threads look from outside.
#include <time.h>
#include <unistd.h>

// CUDA spins while it waits for a kernel, and a signal does not end the wait.
void cuStreamSynchronize(int seconds) {
	for (time_t end = time(0) + seconds; time(0) < end;) {
	}
}

void *ncclProxyService(void *unused) {
	for (;;) {
		pause();
	}
}
