#!/bin/bash
# Tests gorun's GPU path on this machine with the programs beside this script, in under 8 minutes.
# With --quick it uses small sizes, at which the goals for speed do not apply.
set -uo pipefail
cd "$(dirname "$0")" || exit

case "$*" in
"") big=256M suite=(-large) bench=() points=() ;;
--quick) big=1M suite=() bench=(--sizes '8,1M' --batch-time 100us) points=(--points 90 --features 50) ;;
*) echo "usage: $0 [--quick]" >&2 && exit 2 ;;
esac

work=$(mktemp -d) || exit
trap 'rm -rf "$work"' EXIT
summary=() status=0

# step NAME SECONDS COMMAND... keeps the command's output in $work/out. All the limits add up to 460 seconds.
step() {
  local name=$1 limit=$2 start=$SECONDS verdict=ok
  shift 2
  echo "=== $name"
  ("$@") 2>&1 | tee "$work/out" || verdict=FAILED status=1
  summary+=("$(printf '%-7s %4d s  %s' $verdict $((SECONDS - start)) "$name")")
}

# Every command of a step ends when the step's time is up.
gorun() { timeout --foreground --kill-after 2 $((start + limit > SECONDS ? start + limit - SECONDS : 1)) ./gorun "$@"; }
job() { gorun --grace 1s --gpu-share -q "$@"; }

first_gpu() { gorun map -n 1 --format json | grep -oE '(GPU|MIG)-[^"]+' | sed -n 1p; }

discover() { gorun topo && first_gpu; }

launch() {
  # shellcheck disable=SC2016
  job -n 2 sh -c 'echo "rank $GORUN_RANK has ${CUDA_VISIBLE_DEVICES:?no GPU}"'
}

suite() { job "$@" ./gpu.test -test.run '^TestSuite$' "${suite[@]}"; }

# The yardstick is a copy within a GPU, which no link between two can match, so here both ranks share one.
big_allreduce() { CUDA_VISIBLE_DEVICES=$(first_gpu) job -n 2 ./gorun-bench --gpu "${bench[@]}" --sizes $big allreduce; }

# A 2-rank allreduce moves as many bytes as two plain copies do. Speed depends on the machine, so a miss is no failure.
judge_speed() {
  awk '$1 == "allreduce" {
    time = $(NF - 5)
    gain = $(NF - 1) / time
    cost = time / (2 * $NF)
    printf "%-7s %.1f times as fast as host staging (goal: 10 or more)\n", (gain >= 10 ? "met" : "MISSED"), gain
    printf "%-7s %.2f times the time of its copies (goal: 2 or less)\n", (cost <= 2 ? "met" : "MISSED"), cost
  }' "$work/out"
}

paths() {
  job -n 2 ./apsp "${points[@]}" --neighbors 6 --output "$work/gpu.npy" | tee "$work/apsp" &&
    grep -q "2 on GPUs" "$work/apsp" &&
    gorun -n 2 --no-gpu ./apsp "${points[@]}" --neighbors 6 --output "$work/cpu.npy" &&
    cmp "$work/gpu.npy" "$work/cpu.npy"
}

step "NVML discovery" 15 discover
step "launch" 15 launch
step "suite, 2 ranks" 60 suite -n 2
step "suite, 4 ranks" 90 suite -n 4
step "suite, 2 rehearsed hosts × 2 ranks" 100 suite --launcher local --host a:2,b:2
step "benchmark" 70 job -n 2 ./gorun-bench --gpu "${bench[@]}" allreduce bcast alltoall
step "allreduce of $big on one GPU" 60 big_allreduce
summary+=("$(judge_speed)")
step "gpu-allreduce" 20 job -n 2 ./gpu-allreduce
step "apsp, the same on GPUs and CPUs" 30 paths

echo "=== summary, after $SECONDS s"
printf '%s\n' "${summary[@]}"
exit $status
