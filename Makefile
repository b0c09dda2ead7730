.PHONY: build demo test test-heavy test-race soak soak-verdicts bench bench-gpus bench-jobs bench-launch bench-recovery bench-handover clean

# git refuses to describe a clone that another user owns, and that would fail the build. Trimmed paths let clones share a cache.
export GOFLAGS += -buildvcs=false -trimpath

build:
	go build -o bin/ ./cmd/...
	go build -o bin/examples/ ./examples/...

# Rehearses the seven-node job on this machine.
demo:
	go build -o bin/ ./cmd/gorun
	go build -o bin/examples/ ./examples/allreduce
	bin/gorun --launcher local -n 40 --hostfile examples/nodes.txt bin/examples/allreduce

# Tests of whole jobs spend much of their time waiting, so more of them run at once than there are CPUs.
# The tests of large jobs run alone, here and in test-heavy, because they would hold up all the others.
test:
	go test -vet=off -parallel 6 -skip LargeJobs ./...
	go test -vet=off -run LargeJobs ./collective

# The launcher's packages take longest, so they start first.
# The second command runs Slurm's tests again on Slurm 24.11. Those that try two process trackers try only one there.
test-heavy:
	GORUN_TEST_HEAVY=1 go test -vet=off -p 3 -run "^TestHeavy" -skip LargeJobs -timeout 20m $$(grep -rl --include "*_test.go" "^func TestHeavy" . | xargs -n 1 dirname | sort -ru)
	GORUN_TEST_HEAVY=1 GORUN_TEST_SLURM=24.11 go test -vet=off -run "Slurm|Scancel|Srun|OtherLaunchers" -skip /linuxproc $$(grep -rl --include "*_test.go" StartSlurm . | xargs -n 1 dirname | sort -u)
	GORUN_TEST_HEAVY=1 go test -vet=off -run HeavyLargeJobs ./collective

test-race:
	go test -race -short -vet=off -parallel 4 ./collective/... ./transport/... ./launcher/...

# Jobs with a random fault at a random moment, half of them with a spare host. Needs root and OpenSSH's server.
SOAK_JOBS ?= 300
soak: soak-verdicts
	GORUN_TEST_HEAVY=1 go test ./launcher/internal/jobtest -run Soak -count 1 -timeout 3h -v -soak.jobs $(SOAK_JOBS)

# Jobs with a fault of the program, a card, a host or a link, each of which must get the right verdict.
VERDICT_JOBS ?= 1000
soak-verdicts:
	GORUN_TEST_HEAVY=1 go test ./launcher/internal/jobtest -run HeavyVerdicts -count 1 -timeout 3h -v -soak.verdicts $(VERDICT_JOBS)

bench: bench-gpus bench-jobs bench-launch bench-recovery bench-handover

bench-jobs:
	go test ./launcher/internal/jobtest -run '^$$' -bench RecordCost -benchtime 500x
	go test ./launcher/internal/jobtest -run '^$$' -bench Listing -benchtime 20x

# LAUNCH_FLAGS may choose other comparisons, as in --compare start,output or --commands. See launchbench --help.
bench-launch:
	go build -o bin/ ./cmd/gorun
	go build -o bin/bench/ ./internal/rig/launchbench/...
	internal/rig/testcluster/with-cluster 64 bin/bench/launchbench $(LAUNCH_FLAGS)

# The stand-in for NVML is compiled against a module's header, and the cluster has a home of its own.
bench-gpus:
	go build -o bin/ ./cmd/gorun
	go build -o bin/bench/ ./internal/rig/launchbench
	GOMODCACHE=$$(go env GOMODCACHE) internal/rig/testcluster/with-cluster 64 bin/bench/launchbench --gpus --rounds 15

bench-recovery:
	go build -o bin/ ./cmd/gorun
	go build -o bin/bench/ ./internal/rig/launchbench
	internal/rig/testcluster/with-cluster 69 bin/bench/launchbench --recovery

bench-handover:
	go build -o bin/ ./cmd/gorun
	go build -o bin/bench/ ./internal/rig/launchbench
	GOMODCACHE=$$(go env GOMODCACHE) internal/rig/testcluster/with-cluster 2 bin/bench/launchbench --handover --rounds 20

clean:
	rm -rf bin dist gpu-kit

include $(wildcard .make/*.mk)
