package jobtest

import (
	"bytes"
	"os/exec"
	"slices"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// addCardWithoutNVML gives a host the files that NVIDIA's kernel driver has for one card, but no library.
func (s *site) addCardWithoutNVML(host string) {
	s.cluster.Shell(s, host, `set -e
		mount -t tmpfs none /proc/driver
		card=/proc/driver/nvidia/gpus/0000:07:00.0
		mkdir -p $card /proc/driver/dev
		printf 'Model: A100\nGPU UUID: GPU-%s\nDevice Minor: 0\n' "$1" >$card/information
		cd /proc/driver/dev
		touch nvidia0 null zero urandom
		chmod 666 nvidia0
		for name in null zero urandom; do mount --bind /dev/$name $name; done
		mkdir shm
		mount --rbind . /dev`, "0a1b2c3d-0000-0000-0000-000000000007")
}

func TestHeavyCardWhoseUseCannotBeSeenIsNotGivenOut(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	if listed, _ := exec.Command("ldconfig", "-p").Output(); bytes.Contains(listed, []byte("libnvidia-ml")) {
		t.Skip("this machine has NVML")
	}
	s := sshSite(t)
	s.env = append(s.env, "GORUN_CLAIM_SCOPE="+s.dir)
	s.addCardWithoutNVML("node1")
	s.write("job.sh", "echo $CUDA_VISIBLE_DEVICES", 0o644)
	run := func(flags ...string) *job { return s.gorun(append(flags, "-H", "node1", "sh", "job.sh")...) }
	const cause = "node1: gorun cannot see whether others use its GPUs"
	for _, flag := range []string{"-n=1", "--gpu-busy=refuse", "--gpu-busy=wait", "--gpus-per-node=1"} {
		run(flag).wantRefused(cause, "--gpu-busy avoid or ignore")
	}
	s.gorun("sweep", "-H", "node1", "--dir=runs", "sh", "job.sh", ":::", "1").begin().wantExit(1, cause)
	wantAll(t, s.gorun("check", "-H", "node1").begin().wantExit(1).String(), "cannot see whether others")
	wantAll(t, s.printed("gpus", "-H", "node1", "--connect-timeout=60"), "cannot see whether others")

	for _, flag := range []string{"--gpu-busy=avoid", "--gpu-busy=ignore"} {
		run(flag).begin().wantExit(0).await("GPU-0a1b2c3d", 1)
	}
	run("--no-gpu").begin().wantExit(0)
	s.printed("-H", "node1", "hostname")
	s.printed("map", "-H", "node1")
	s.printed("-H", "node2", "sh", "job.sh")
	onHost := func(args ...string) {
		t.Helper()
		s.cluster.Shell(t, "node1", `cd "$1"; shift; env "$@" sh job.sh`, slices.Concat([]string{s.dir}, s.env, args)...)
	}
	gorun := testenv.Build(t, "cmd/gorun")
	onHost(gorun, "--launcher=local", "--gpus-per-node=2")
	onHost(gorun, "--gpu-busy=avoid", gorun)
	onHost("PBS_NODEFILE=/dev/null", "CUDA_VISIBLE_DEVICES=0", gorun, "-H", "localhost")
	s.cluster.Setenv(t, "node1", append(s.env, "SLURM_JOB_GPUS=0")...)
	run().begin().wantExit(0).await("GPU-0a1b2c3d", 1)
}
