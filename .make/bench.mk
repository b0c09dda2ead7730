.PHONY: bench bench-collectives bench-calls

# Benchmarks that run side by side measure each other.
ifneq ($(filter bench,$(MAKECMDGOALS)),)
.NOTPARALLEL:
endif

bench: bench-collectives bench-calls

# For example: make bench-collectives BENCH_FLAGS='--settings host --ops allreduce --sizes 1M'
bench-collectives:
	go build -o bin/ ./cmd/gorun ./cmd/gorun-bench
	go run ./internal/rig/compare $(BENCH_FLAGS)

# For example: make bench-calls CALLS_FLAGS='--settings host --ops waitall,scan --sizes 100,50K'
bench-calls:
	go build -o bin/ ./cmd/gorun ./internal/rig/compare ./internal/rig/compare/calls
	bin/compare --wide $(CALLS_FLAGS)
