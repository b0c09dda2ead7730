// Exports what CPython 3.MINOR would. Read as 3.11, its list of interpreters is a circle.
#include <stdio.h>
#include <unistd.h>

void *circle[4] = {circle};
#ifndef NO_RUNTIME
void *_PyRuntime[128] = {[5] = circle};
#endif
long PyCode_Type, Py_Version = 3 << 24 | MINOR << 16;

int main(void) {
	puts("ready");
	fflush(stdout);
	pause();
}
