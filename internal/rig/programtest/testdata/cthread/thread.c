#include <pthread.h>
#include <unistd.h>

#include "_cgo_export.h"

/* With no launcher, a wait that nothing could end fails in well under a second. */
static void *run(void *unused) {
	sleep(2);
	sendNow();
	return unused;
}

void sendLater(void) {
	pthread_t thread;
	pthread_create(&thread, NULL, run, NULL);
}
