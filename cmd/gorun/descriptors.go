package main

// The kernel doubles a process's table of descriptors whenever that is full, from 64 up. In a process with several threads,
// each doubling waits some milliseconds for all CPUs. A launcher of 60 hosts, or an agent of 16 ranks, would pay that while
// its job starts. Only a C constructor runs before Go's runtime has made its threads.

/*
#include <fcntl.h>
#include <unistd.h>

__attribute__((constructor)) static void enlarge_descriptor_table(void) {
	int last = fcntl(STDERR_FILENO, F_DUPFD, 1023);
	if (last >= 0) {
		close(last);
	}
}
*/
import "C"
