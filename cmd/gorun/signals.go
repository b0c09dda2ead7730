package main

// Go's runtime installs handlers even for signals that the process was started with ignored, except for HUP and INT.
// Only a C constructor runs early enough to see which those were.

/*
#include <signal.h>
#include <stddef.h>

static sigset_t ignored_at_start;

__attribute__((constructor)) static void note_ignored_signals(void) {
	for (int number = 1; number < NSIG; number++) {
		struct sigaction action;
		if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN) {
			sigaddset(&ignored_at_start, number);
		}
	}
}

static int was_ignored(int number) { return sigismember(&ignored_at_start, number); }
*/
import "C"

import (
	"os/signal"
	"syscall"
)

// init ignores those signals again. Package launcher does not handle a signal that is ignored.
func init() {
	for _, number := range []syscall.Signal{syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGTSTP, syscall.SIGUSR1, syscall.SIGUSR2} {
		if C.was_ignored(C.int(number)) == 1 {
			signal.Ignore(number)
		}
	}
}
