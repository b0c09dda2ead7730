.PHONY: bench bench-collectives

# Benchmarks that run side by side measure each other.
ifneq ($(filter bench,$(MAKECMDGOALS)),)
.NOTPARALLEL:
endif

bench: bench-collectives

# For example: make bench-collectives BENCH_FLAGS='--settings host --ops waitall,scan --sizes 100,50K'
bench-collectives:
	go build -o bin/ ./cmd/gorun ./internal/rig/compare ./internal/rig/compare/calls
	bin/compare $(BENCH_FLAGS)
