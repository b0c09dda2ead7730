// Stays in the function that its argument names.
#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

static volatile long count;

static void ready(void) { puts("ready"); fflush(stdout); }

KEPT void rest(void) { for (;;) pause(); }
KEPT void spin(void) { ready(); for (;;) count++; }
KEPT void watch_clock(void) { ready(); for (struct timespec now;;) clock_gettime(CLOCK_MONOTONIC, &now); }

KEPT void *worker(void *unused) { rest(); return unused; }
KEPT void handler(int signal) { ready(); rest(); count++; }
KEPT int compare(const void *a, const void *b) { return raise(SIGUSR1); }

// tangle has threads, a frame of varying size, a realigned one, a callback and a signal's handler.
KEPT void tangle(void) {
	for (int i = 0; i < 3; i++) pthread_create(&(pthread_t){0}, NULL, worker, NULL);
	signal(SIGUSR1, handler);
	char aligned[64] __attribute__((aligned(64)));
	qsort(alloca(count + 100000), 2, 1, compare);
	puts(aligned);
}

KEPT void recurse(void) { if (count++ < 1000) recurse(); else spin(); count--; }

// Like a BLAS kernel, this has no unwind table and uses every register. Below it lies an old return address.
#ifdef __x86_64__
void kernel(void *litter);
__asm__(".text; .type kernel, @function; kernel: push %rdi; sub $512, %rsp; mov $1, %rbp; 1: jmp 1b; .size kernel, .-kernel");
KEPT void *litter(void) { return __builtin_return_address(0); }
KEPT void multiply(void) { ready(); kernel(litter()); count++; }

// Neither of these has an unwind table, and they use rbp as an ordinary register that happens to hold 0.
void outer_kernel(void);
__asm__(".text; .type inner_kernel, @function; inner_kernel: push %rbp; mov %rsp, %rbp; 1: jmp 1b; .size inner_kernel, .-inner_kernel;"
	".type outer_kernel, @function; outer_kernel: push %rbp; xor %ebp, %ebp; call inner_kernel; ret; .size outer_kernel, .-outer_kernel");
KEPT void zero_frame_pointer(void) { ready(); outer_kernel(); count++; }
#else
void multiply(void) {}
void zero_frame_pointer(void) {}
#endif

// in_vfork sleeps uninterruptibly until its standard input ends.
KEPT void in_vfork(void) {
	ready();
	if (vfork() == 0) _exit(read(0, &(char){0}, 1));
}

KEPT void hide(void) { prctl(PR_SET_DUMPABLE, 0); ready(); rest(); }

// The buffer of after_deep_calls still holds the return addresses of calls that have ended.
KEPT void finished(int depth) { if (depth > 0) finished(depth - 1); count++; }
KEPT void with_buffer(void) { char buffer[4096]; count += read(0, buffer, 1); }
KEPT void after_deep_calls(void) { ready(); finished(50); with_buffer(); count++; }

// busy_wait calls functions in turn, as MPI's progress loop does, above the remains of calls that have ended.
KEPT void poll_one(void) { count++; }
KEPT void poll_other(void) { count--; }
KEPT void progress(void) { volatile char buffer[512]; for (buffer[0] = 0;; buffer[0]++) { poll_one(); poll_other(); } }
KEPT void busy_wait(void) { ready(); finished(50); progress(); count++; }

KEPT void yield_often(void) { for (;;) sched_yield(); }
KEPT void yielding_wait(void) { finished(50); ready(); yield_often(); count++; }

// busy_after_call changes nothing on its stack, where its last call still seems to be under way.
KEPT void busy_after_call(void) { finished(50); ready(); for (;;) count++; }

KEPT void leave_main_thread(void) {
	pthread_create(&(pthread_t){0}, NULL, worker, NULL);
	ready();
	pthread_exit(NULL);
}

int main(int argc, char **argv) {
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); // for the oracle, under Yama
#define MODE(name) if (!strcmp(argv[1], #name)) name();
	MODE(spin) MODE(multiply) MODE(zero_frame_pointer) MODE(watch_clock) MODE(tangle) MODE(recurse) MODE(in_vfork) MODE(hide)
	MODE(after_deep_calls) MODE(busy_wait) MODE(yielding_wait) MODE(busy_after_call) MODE(leave_main_thread)
	return 0;
}
