package wireup_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// makeImage makes a directory that Apptainer can run, with a shell and the program $2. The rest of an MPI library is
// mounted from the host.
const makeImage = `mkdir "$1" && cd "$1" && mkdir -p dev etc lib proc root sys tmp var/tmp && touch etc/passwd etc/group
cp "$2" sum
cp $(ldd sum /bin/sh | awk '$2 == "=>" && $3 ~ "^/(usr|lib)" { print $3 }' | sort -u) lib
cp --parents /bin/sh /lib*/ld-linux*.so.? .`

// A containerSite has two GPUs on node1, and an image. Its ranks find Apptainer only as $RUNTIME.
type containerSite struct {
	*site
	image string
}

func newContainerSite(t *testing.T, m mpi) containerSite {
	t.Helper()
	runtime := testenv.Tool(t, "apptainer", "bin", "apptainer")
	s := containerSite{site: newSite(t, "node1")}
	s.image = filepath.Join(s.Dir, "image")
	s.Shell(t, testcluster.Head, makeImage, s.image, m.compile(t, sumSource))
	s.Setenv(t, "node1", fakenvml.Env(t, map[string]fakenvml.Host{"node1": fakenvml.WithGPUs(2)})...)
	s.Setenv(t, testcluster.Head, "RUNTIME="+runtime, "IMAGE="+s.image, "APPTAINER_BIND="+testenv.Tool(t, m.environment),
		"APPTAINER_NO_PRIVS=1") // root's containers get no capabilities, like a user's
	return s
}

// runNested runs a line on two ranks, in a script that the command does not name.
func (s containerSite) runNested(line string, flags ...string) outcome {
	s.t.Helper()
	for name, text := range map[string]string{"outer.sh": "sh inner.sh", "inner.sh": line, "own.env": "OWN=yes"} {
		if err := os.WriteFile(filepath.Join(s.Dir, name), []byte(text+"\n"), 0o600); err != nil {
			s.t.Fatal(err)
		}
	}
	return s.run(append(flags, "-H", "node1:2", "--gpu-ids", "index", "--wdir", s.Dir, "sh", "outer.sh")...)
}

func TestHeavyRanksInContainersAreOneJob(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	for _, m := range []mpi{mpich5, openMPI5} {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			s := newContainerSite(t, m)
			for flags, hasOwnMemory := range map[string]bool{"--clean$(echo env)": false, "--contain": true, "--compat": true} {
				t.Log(flags)
				var want []string
				for rank := range 2 {
					local := fmt.Sprintf("%d of 2", rank)
					if hasOwnMemory && m == mpich5 {
						local = "0 of 1"
					}
					want = append(want, fmt.Sprintf("rank %d of 2, %s on node1: sum 1, GPU %[1]d", rank, local))
				}
				s.runNested(`$RUNTIME exec --pwd / ` + flags + ` $IMAGE /sum`).wantLines(want...)
			}
		})
	}
}

func TestHeavyContainersGetTheRanksLatestVariables(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	s := newContainerSite(t, mpich5)
	const show = ` --pwd / $IMAGE sh -c 'echo $RANK ${CUDA_VISIBLE_DEVICES-unset} $OWN'`
	for _, test := range []struct {
		line  string
		flags []string
		want  []string
	}{
		{"CUDA_VISIBLE_DEVICES=$RANK $RUNTIME exec -e", nil, []string{"0 0", "1 1"}},
		{"unset CUDA_VISIBLE_DEVICES; $RUNTIME exec", nil, []string{"0 unset", "1 unset"}},
		{"CUDA_VISIBLE_DEVICES=$RANK $RUNTIME exec --env-file own.env", nil, []string{"0 0 yes", "1 1 yes"}},
		{"SINGULARITY_ENV_FILE=own.env $RUNTIME exec", nil, []string{"0 0,1 yes", "1 0,1 yes"}},
		{"APPTAINERENV_CUDA_VISIBLE_DEVICES=$RANK $RUNTIME exec -e", nil, []string{"0 0", "1 1"}},
		{"CUDA_VISIBLE_DEVICES='$(echo code)' $RUNTIME exec", nil, []string{"0 $(echo code)", "1 $(echo code)"}},
		{"apptainer=$RUNTIME; $apptainer exec --cleanenv --env-file own.env", nil, []string{"0 0,1 yes", "1 0,1 yes"}},
		{"$RUNTIME exec -e", []string{"-x", "OWN=secret", "-x", "RANK=7"}, []string{"7 0,1", "7 0,1"}},
	} {
		t.Log(test.line)
		s.runNested(test.line+show, append(test.flags, "--torch")...).wantLines(test.want...)
	}
	s.runNested(`env SINGULARITY_ENV""_FILE=own.env $RUNTIME exec`+show).wantEnd(255, "name it in APPTAINER_ENV_FILE too")
}

func TestHeavyContainerThatAModuleStartsGetsTheVariables(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	s := newContainerSite(t, mpich5)
	const module = `import os, subprocess
subprocess.run(["apptainer", "exec", "--cleanenv", "--env-file", "own.env", "--pwd", "/", os.environ["IMAGE"], "/sum"], close_fds=False)
`
	for name, text := range map[string]string{"main.py": "import contained\n", "contained.py": module} {
		if err := os.WriteFile(filepath.Join(s.Dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	s.runNested(testenv.Program(t, python)+" -B main.py", "-x", "PATH="+testenv.Tool(t, "apptainer", "bin")+":"+os.Getenv("PATH")).
		wantLines("rank 0 of 2, 0 of 2 on node1: sum 1, GPU 0", "rank 1 of 2, 1 of 2 on node1: sum 1, GPU 1")
}
