.PHONY: bench-sweep

# rate is empty tasks beside GNU parallel, busy is the use of the cards, and large is sweeps of up to two million tasks.
SWEEP_PARTS ?= rate,busy,large
SWEEP_ROUNDS ?= 3

bench: bench-sweep

bench-sweep:
	go build -o bin/ ./cmd/gorun
	go build -o bin/bench/ ./internal/rig/launchbench
	GOMODCACHE=$$(go env GOMODCACHE) internal/rig/testcluster/with-cluster 4 bin/bench/launchbench --sweep $(SWEEP_PARTS) --rounds $(SWEEP_ROUNDS)
