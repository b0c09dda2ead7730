.PHONY: bench-sweep

bench: bench-sweep

bench-sweep:
	go build -o bin/ ./cmd/gorun
	go build -o bin/bench/ ./internal/rig/launchbench
	GOMODCACHE=$$(go env GOMODCACHE) internal/rig/testcluster/with-cluster 4 bin/bench/launchbench --sweep --rounds 3
