package wireup_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

const (
	allowClean = "--allow-clean-env"
	// hiddenClean is env -i in a form that gorun cannot read in a script.
	hiddenClean = "$(echo env) -i PATH=$PATH "
)

func (s *site) runText(text string, flags ...string) outcome {
	s.t.Helper()
	return s.run(append(flags, "-H", "node1:2", "sh", "-c", text)...)
}

func TestMPIProgramsWithoutTheirVariablesDoNotSucceed(t *testing.T) {
	t.Parallel()
	s, sum := newSite(t, "node1"), mpich4.compile(t, sumSource)
	const alone = "rank 0 of 1, 0 of 1 on node1: sum 0, GPU none"
	s.run("-H", "node1:2", "env", "-i", sum).wantEnd(2, "node1: env -i starts", "job of one rank", allowClean)
	s.run("-H", "node1:2", testenv.Program(t, python), "-c", "import subprocess, sys; subprocess.run(sys.argv[1:], env={})", sum).
		wantEnd(1, " on node1 ", "without the rank's variables", allowClean)

	s.run("-H", "node1:2", allowClean, "env", "-i", sum).wantLines(alone, alone)
	s.run("-H", "node1:2", "--mpi", "none", "env", "-i", sum).wantLines(alone, alone)
	s.run("-H", "node1:1", "env", "-i", sum).wantLines(alone)
	s.runText("env -i "+sum+"; "+sum+" >/dev/null").wantLines(alone, alone)
}

func TestGoProgramsWithoutTheirVariablesDoNotSucceed(t *testing.T) {
	t.Parallel()
	s, sum := newSite(t, "node1"), testenv.Build(t, "launcher/internal/wireup/testdata/gosum")
	const alone = "0: sum 0, 1 here"
	s.run("-H", "node1:2", "env", "-i", sum).wantEnd(1, ` on node1 started "gosum" without the rank's variables`, allowClean)
	// Rank 1 goes on until rank 0 is gone, and is left to finish.
	late := s.runText("cd " + t.TempDir() + "; env -i " + sum + `
		[ $GORUN_RANK = 1 ] || { echo $$ >pid; exit; }
		until [ -s pid ] && [ ! -e /proc/$(cat pid) ]; do sleep 0.01; done; sleep 0.1; echo finished >&2`)
	late.wantEnd(1, `rank 0 on node1 started "gosum" without`, "finished")

	s.run("-H", "node1:2", allowClean, "env", "-i", sum).wantLines(alone, alone)
	s.runText("env -i "+sum+"; "+sum+" >/dev/null").wantLines(alone, alone)
}

// In these jobs no program ends by itself before gorun has had the time to find it.
func TestHeavyRunningProgramsWithoutTheirVariables(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	cases := map[string]func(*testing.T, *site){
		"OpenMPI": func(t *testing.T, s *site) {
			s.runText("exec "+hiddenClean+"HOME=$HOME TMPDIR="+t.TempDir()+" "+openMPI4.compile(t, actSource)+" wait").
				wantEnd(1, ` on node1 started "act" without the rank's variables`, "job of one rank", allowClean)
		},
		"static MPICH": func(t *testing.T, s *site) {
			act := filepath.Join(t.TempDir(), "act")
			s.Shell(t, "node1", `"$1" -s -o "$2" "$3" -l:libmpich.a -l:libhwloc.so.15 -l:libucp.so.0 -l:libucs.so.0 -lm -Wl,--as-needed`,
				mpich4.program(t, "mpicc"), act, filepath.Join(testenv.Root(), actSource))
			s.Shell(t, "node1", `! ldd "$1" | grep libmpi`, act)
			// UCX would leave shared memory behind if it were ended while it starts.
			s.runText("exec "+hiddenClean+"UCX_TLS=self "+act+" wait").wantEnd(1, `started "act" without the rank's variables`)
		},
		"PyTorch": func(t *testing.T, s *site) {
			s.runText("exec "+hiddenClean+testenv.Program(t, python)+" -c 'import torch, signal; signal.pause()'", "--torch", "--mpi", "none").
				wantEnd(1, `started "python3" without the rank's variables`)
		},
		"CUDA": func(t *testing.T, s *site) {
			device := filepath.Join(t.TempDir(), "nvidiactl") // CUDA maps this device once it uses a GPU
			if err := os.WriteFile(device, []byte{0}, 0o600); err != nil {
				t.Fatal(err)
			}
			s.Setenv(t, "node1", fakenvml.Env(t, map[string]fakenvml.Host{"node1": fakenvml.WithGPUs(2)})...)
			s.run("-H", "node1:1", "env", "-i", testenv.Program(t, python), "-c",
				"import mmap, signal, sys; f = open(sys.argv[1], 'r+b'); m = mmap.mmap(f.fileno(), 1); signal.pause()", device).
				wantEnd(1, "rank 0 on node1", "may use any GPU")
		},
	}
	for name, test := range cases {
		t.Run(name, func(t *testing.T) { test(t, newSite(t, "node1")) })
	}
}
