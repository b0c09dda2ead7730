#!/bin/bash
# Tests gorun's GPU path on this machine with the programs beside this script, in under 8 minutes.
# With --quick it uses small sizes, at which the goals for speed do not apply. It also gives each step ten times
# as long, because the tests run it on busy machines.
set -uo pipefail
cd "$(dirname "$0")" || exit

case "$*" in
"") patience=1 big=256M suite=(-large) bench=() points=() ;;
--quick) patience=10 big=1M suite=(-test.short) bench=(--sizes '8,64K' --batch-time 100us) points=(--points 90 --features 50) ;;
*) echo "usage: $0 [--quick]" >&2 && exit 2 ;;
esac

work=$(mktemp -d) || exit
trap 'rm -rf "$work"' EXIT
summary=() status=0

# step NAME SECONDS COMMAND... keeps the command's output in $work/out. All the limits add up to 460 seconds.
step() {
  local name=$1 limit=$(($2 * patience)) start=$SECONDS verdict=ok
  shift 2
  echo "=== $name"
  ("$@") 2>&1 | tee "$work/out" || verdict=FAILED status=1
  summary+=("$(printf '%-7s %4d s  %s' $verdict $((SECONDS - start)) "$name")")
}

# Every command of a step ends when the step's time is up.
gorun() { timeout --foreground --kill-after 2 $((start + limit > SECONDS ? start + limit - SECONDS : 1)) ./gorun "$@"; }
job() { gorun --grace 1s --gpu-busy ignore --gpu-share -q "$@"; }

first_gpu() { gorun map --gpu-busy avoid -n 1 --format json | grep -oE '(GPU|MIG)-[^"]+' | sed -n 1p; }

# Given no number of ranks, gorun starts one for each GPU.
count_gpus() { ./gorun map --gpu-busy ignore --format json 2>/dev/null | grep -oE '(GPU|MIG)-[^"]+' | sort -u | wc -l; }
at_least() { echo $((gpus > $1 ? gpus : $1)); }

discover() { gorun topo && first_gpu; }

launch() {
  # shellcheck disable=SC2016
  job -n "$(at_least 2)" sh -c 'echo "rank $GORUN_RANK has ${CUDA_VISIBLE_DEVICES:?no GPU}"'
}

links() {
  gorun topo --format json >"$work/machine.json" &&
    job -n "$(at_least 2)" ./gpu.test -test.v -test.run '^TestLinkedGPUsUseIPC$' -machine "$work/machine.json"
}

suite() { job "$@" ./gpu.test -test.run '^TestSuite$' "${suite[@]}"; }

# On one GPU, NCCL takes two ranks only from 2.30, and only if asked.
sharing() { NCCL_MULTI_RANK_GPU_ENABLE=1 "$@"; }

# nccl_job RANKS PROGRAM... runs by NCCL. Once apart is set, each rank poses as a host of its own, which any NCCL lets share
# a GPU. Its data then goes through sockets on this machine.
apart=()
nccl_job() { GORUN_GPU_BACKEND=nccl sharing job --grace 10s -n "$1" "${apart[@]}" "${@:2}"; }
pose_as_hosts() {
  # shellcheck disable=SC2016
  apart=(sh -c 'NCCL_HOSTID=rank$GORUN_RANK NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 exec "$@"' sh)
}

# nccl_test NAME FLAG... runs a test of gpu.test on two ranks.
nccl_test() { GORUN_TEST_HEAVY=1 nccl_job 2 ./gpu.test -test.run "^$1\$" "${@:2}"; }

# NCCL need not be there. Any other refusal is a failure, except that of a shared GPU, which the next step gets round.
try_nccl() {
  nccl_job "$(at_least 2)" ./gpu-allreduce 2>&1 | tee "$work/nccl" &&
    grep -qE "by NCCL: correct|NCCL is not installed|is too old${1:+|$1}" "$work/nccl"
}

nccl_suite() {
  nccl_job "$(at_least 2)" ./gpu.test -test.run '^TestSuite$' "${suite[@]}" -path NCCL && nccl_job "$(at_least 2)" ./train
}

several_comms() {
  nccl_test TestAnotherLibraryFreesDuringNCCLCalls -path NCCL && nccl_test TestHeavyNCCLCloseDoesNotAwaitALateRank
}

# The job fails, as it should. What counts is that the other rank's kernel ends.
killed_rank() {
  nccl_test TestRankUnderNCCL -path NCCL -nccl-fault 'is killed' 2>&1 | tee "$work/killed"
  grep -q "rank 0 has its GPU back" "$work/killed"
}

# The job fails, as it should. What counts is that an unprivileged agent hears of the Xid, and blames the program.
out_of_bounds() {
  job -n 1 --report "$work/report.json" ./gpu.test -test.run '^TestKernelWritesOutOfBounds$' 2>&1 | tee "$work/blamed"
  grep -q "the program is at fault: .* Xid" "$work/blamed" && grep -q '"fault": "program"' "$work/report.json"
}

# With one hardware queue, a stream that waited for the host would block all the others.
one_queue() { CUDA_DEVICE_MAX_CONNECTIONS=1 "$@"; }

# The yardstick is a copy within a GPU, which no link between two can match, so here both ranks share one.
big_allreduce() { CUDA_VISIBLE_DEVICES=$(first_gpu) job -n 2 ./gorun-bench --gpu "${bench[@]}" --sizes $big allreduce; }

# Speed depends on the machine, so a miss is no failure. The columns are those of gorun-bench, whose sizes are two words.
# A 2-rank allreduce moves as many bytes as two plain copies do.
judge_copies() {
  awk '$1 == "allreduce" {
    gain = $8 / $4
    cost = $4 / (2 * $9)
    printf "%-7s %.1f times as fast as host staging (goal: 10 or more)\n", (gain >= 10 ? "met" : "MISSED"), gain
    printf "%-7s %.2f times the time of its copies (goal: 1.5 or less)\n", (cost <= 1.5 ? "met" : "MISSED"), cost
  }' "$work/out"
}

judge_nccl() {
  awk '$1 == "allreduce" && NF == 11 { cost = $10 / $11 }
    END {
      if (cost) printf "%-7s %.2f times the time of NCCL (goal: 1 or less)\n", (cost <= 1 ? "met" : "MISSED"), cost
      else print "skipped the comparison: NCCL did not run two ranks on one GPU, which takes 2.30 or later"
    }' "$work/out"
}

paths() {
  job -n 2 ./apsp "${points[@]}" --neighbors 6 --output "$work/gpu.npy" | tee "$work/apsp" &&
    grep -q "2 on GPUs" "$work/apsp" &&
    gorun -n 2 --no-gpu ./apsp "${points[@]}" --neighbors 6 --output "$work/cpu.npy" &&
    cmp "$work/gpu.npy" "$work/cpu.npy"
}

export GORUN_GPU_BACKEND=native
step "NVML discovery" 10 discover
gpus=0
[[ $status == 0 ]] && gpus=$(count_gpus)
step "launch on $gpus GPUs" 10 launch
step "the driver lists a rank's process" 10 job -n 1 ./gpu.test -test.v -test.run '^TestDriverListsTheRank$'
step "CUDA IPC wherever the topology has a link" 30 links
step "suite, 2 ranks" 30 suite -n 2
step "suite, $(at_least 4) ranks" 50 suite -n "$(at_least 4)"
step "suite, 2 rehearsed hosts × 2 ranks" 50 suite --launcher local --host a:2,b:2
step "a wrapped stream, with one hardware queue" 15 one_queue job -n 2 ./gpu.test -test.run '^TestWrappedStream$'
step "a kernel that writes out of bounds is blamed on the program" 15 out_of_bounds
step "training" 15 job -n "$(at_least 2)" ./train
step "apsp, the same on GPUs and CPUs" 15 paths
summary+=("$(sed 's/^/        /' "$work/out")")
step "allreduce of $big on one GPU" 25 big_allreduce
summary+=("$(judge_copies)")
step "benchmark" 45 job -n "$(at_least 2)" ./gorun-bench --gpu "${bench[@]}" allreduce bcast alltoall
step "gpu-allreduce, by NCCL if it is there" 15 try_nccl "Duplicate GPU"
if grep -q "Duplicate GPU" "$work/nccl"; then
  pose_as_hosts
  step "gpu-allreduce by NCCL, with each rank posing as a host" 15 try_nccl
fi
if grep -q "by NCCL: correct" "$work/nccl"; then
  step "suite and training by NCCL" 45 nccl_suite
  step "several Comms by NCCL, and a late Close" 25 several_comms
  step "a killed rank under NCCL" 15 killed_rank
  step "NCCL on a wrapped stream, with one hardware queue" 15 one_queue nccl_test TestWrappedStream -path NCCL
  # Sockets are no fair rival.
  : >"$work/out"
  ((${#apart[@]})) || step "allreduce of $big on one GPU, beside NCCL" 25 sharing big_allreduce
  summary+=("$(judge_nccl)")
else
  summary+=("skipped NCCL: $(sed -n 's/.*and not NCCL: //p' "$work/nccl")")
fi

echo "=== summary, after $SECONDS s"
printf '%s\n' "${summary[@]}"
exit $status
