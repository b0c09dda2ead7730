// Leaves threads in waits that have different timeouts.
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>

static void wait_hours(clockid_t clock, long hours) {
	pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	pthread_condattr_t attributes;
	pthread_cond_t never;
	struct timespec deadline;
	pthread_condattr_init(&attributes);
	pthread_condattr_setclock(&attributes, clock);
	pthread_cond_init(&never, &attributes);
	clock_gettime(clock, &deadline);
	deadline.tv_sec += 3600 * hours;
	pthread_mutex_lock(&mutex);
	for (;;) {
		hours ? pthread_cond_timedwait(&never, &mutex, &deadline) : pthread_cond_wait(&never, &mutex);
	}
}

void *untimed(void *unused) { return wait_hours(CLOCK_REALTIME, 0), unused; }
void *realtime(void *unused) { return wait_hours(CLOCK_REALTIME, 1), unused; }
void *monotonic(void *hours) { return wait_hours(CLOCK_MONOTONIC, (long)hours), hours; }
void polling(void) { poll(NULL, 0, 3600 * 1000); }

int main(void) {
	pthread_t thread;
	pthread_create(&thread, NULL, untimed, NULL);
	pthread_create(&thread, NULL, realtime, NULL);
	pthread_create(&thread, NULL, monotonic, (void *)3);
	pthread_create(&thread, NULL, monotonic, (void *)2);
	puts("ready");
	fflush(stdout);
	polling();
}
