package main

// Under "ulimit -v" Go's runtime fails before main, so only a C constructor is early enough to help.
// For the same reason, its message cannot be an event.
// The runtime reserves 1.2 GB of addresses, and glibc would add 72 MB for each thread's heap and stack.
// glibc also takes "ulimit -s", which is raised for the ranks' sake, as the size of each of gorun's threads' stacks.

/*
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

enum { least_kib = 1500000, ample_kib = 16000000, small_stack = 1 << 20, usual_stack = 8 << 20, status_usage = 2 };

static void set_thread_stacks(size_t bytes) {
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, bytes);
	pthread_setattr_default_np(&attributes);
	pthread_attr_destroy(&attributes);
}

__attribute__((constructor)) static void fit_address_space(void) {
#ifdef M_ARENA_MAX
	mallopt(M_ARENA_MAX, 1); // with or without a limit, since a heap of its own also makes each thread slower to start
#endif
	struct rlimit limit;
	if (getrlimit(RLIMIT_STACK, &limit) == 0 && limit.rlim_cur > usual_stack) {
		set_thread_stacks(usual_stack);
	}
	if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur / 1024 >= ample_kib) {
		return;
	}
	if (limit.rlim_cur / 1024 < least_kib) {
		fprintf(stderr, "gorun: the address space is limited to %lu KiB (ulimit -v, or the scheduler's vmem), and gorun needs %d, "
			"though it uses little memory; raise the limit\n", (unsigned long)(limit.rlim_cur / 1024), least_kib);
		_exit(status_usage);
	}
	set_thread_stacks(small_stack);
}
*/
import "C"
