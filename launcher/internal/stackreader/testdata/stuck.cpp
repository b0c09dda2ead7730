#include <cstdio>
#include <unistd.h>
#include <vector>

namespace mesh {
template <typename T> struct Solver {
	__attribute__((noinline)) void exchange(std::vector<T> &) {
		std::puts("ready");
		std::fflush(stdout);
		for (;;) pause();
	}
};
} // namespace mesh

int main() {
	std::vector<double> cells(8);
	mesh::Solver<double>().exchange(cells);
}
