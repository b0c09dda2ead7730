// Prints its registers as a perf sample has them, from within a callback, and waits to be read.
#include <alloca.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>
#include <unistd.h>

__attribute__((noipa)) int compare(const void *a, const void *b) {
	ucontext_t context = {0};
	getcontext(&context);
	for (int i = 0; i < 31; i++) printf("%llu ", context.uc_mcontext.regs[i]);
	printf("%llu %llu\n", context.uc_mcontext.sp, context.uc_mcontext.pc);
	fflush(stdout);
	exit(read(0, &context, 1));
}

__attribute__((noipa)) int solve(int size) {
	char *cells = alloca(size);
	qsort(cells, 2, 1, compare);
	return cells[0];
}

int main(int argc, char **argv) { return solve(argc * 100000) + 1; }
