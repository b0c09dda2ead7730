.PHONY: bench-mpi-start

MPI_START_ROUNDS ?= 9

# Needs root, for the cluster of namespaces, and what .ci/install provides.
bench-mpi-start:
	CI=true go test ./launcher/internal/wireup -run '^$$' -bench '^BenchmarkStart$$' -benchtime $(MPI_START_ROUNDS)x -timeout 30m
	CI=true go test ./launcher/internal/wireup -run '^$$' -bench '^BenchmarkWithoutMPI$$' -benchtime 51x
