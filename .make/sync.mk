.PHONY: bench-sync

bench: bench-sync

bench-sync:
	go build -o bin/ ./cmd/gorun
	go build -o bin/bench/ ./internal/rig/launchbench
	internal/rig/testcluster/with-cluster 32 bin/bench/launchbench --sync-copy --rounds 2
	internal/rig/testcluster/with-cluster 8 bin/bench/launchbench --sync-edit --rounds 9
