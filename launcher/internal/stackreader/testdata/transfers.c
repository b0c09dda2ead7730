// Each thread repeats a system call that a stop or a signal would cut short, and checks every result and every byte.
// The program prints the first wrong result and exits. If there is none, it prints "intact" when its input ends.
#define _GNU_SOURCE
#include <errno.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum { size = 1 << 20, jobs = 8 };

static char pattern[size];
static _Atomic int started;

static void expect(const char *call, long got, long want) {
	if (got == want) return;
	printf("%s returned %ld, not %ld (errno %d)\n", call, got, want, errno);
	fflush(stdout);
	_exit(1);
}

static void send_block(int fd) {
	expect("write", write(fd, pattern, size), size);
	usleep(2000);
}

static void receive_block(int fd) {
	char block[size];
	expect("recv", recv(fd, block, size, MSG_WAITALL), size);
	expect("memcmp after recv", memcmp(block, pattern, size), 0);
}

static void read_block(int fd) {
	char block[size];
	for (long done = 0, n; done < size; done += n) expect("read > 0", (n = read(fd, block + done, size - done)) > 0, 1);
	expect("memcmp after read", memcmp(block, pattern, size), 0);
}

static void wait_for_events(int fd) { expect("epoll_wait", epoll_wait(fd, &(struct epoll_event){0}, 1, 1), 0); }

static void wait_for_time(int fd) {
	struct timespec time = {0, 500000};
	expect("sigtimedwait", sigtimedwait(&(sigset_t){0}, NULL, &time) < 0 ? errno : 0, EAGAIN);
	expect("nanosleep", nanosleep(&time, NULL), 0);
	expect("recv with a timeout", recv(fd, &(char){0}, 1, 0) < 0 ? errno : 0, EAGAIN);
}

struct job { void (*step)(int); int fd; };

static void *repeat(void *argument) {
	struct job *job = argument;
	job->step(job->fd);
	started++;
	for (;;) job->step(job->fd);
}

int main(void) {
	for (int i = 0; i < size; i++) pattern[i] = i % 251;
	int pipes[2], local[2], idle[2], listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	socklen_t length = sizeof address;
	expect("setup", pipe(pipes) || socketpair(AF_UNIX, SOCK_STREAM, 0, local) || socketpair(AF_UNIX, SOCK_STREAM, 0, idle) ||
		setsockopt(idle[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 1000}, sizeof(struct timeval)) ||
		bind(listener, (void *)&address, length) || listen(listener, 1) || getsockname(listener, (void *)&address, &length) ||
		connect(client, (void *)&address, length), 0);
	struct job all[jobs] = {
		{send_block, pipes[1]}, {read_block, pipes[0]}, {send_block, local[1]}, {receive_block, local[0]},
		{send_block, client}, {receive_block, accept(listener, NULL, NULL)}, {wait_for_events, epoll_create1(0)}, {wait_for_time, idle[0]},
	};
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 4 * size);
	for (int i = 0; i < jobs; i++) pthread_create(&(pthread_t){0}, &attributes, repeat, &all[i]);
	while (started < jobs) usleep(1000);
	puts("ready");
	fflush(stdout);
	getchar();
	puts("intact");
	fflush(stdout);
	_exit(0);
}
