package code

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/environ"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

func TestCleanStarts(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for name, text := range map[string]string{
		"sum.c":     "int main(void) { return 0; }",
		"clean.sh":  "#!/bin/sh\nexec env -i PATH=$PATH \"$@\"",
		"self.sh":   "#!/bin/sh\nsudo ./self.sh",
		"rank.sh":   "#!/bin/sh\nexport RANK=$1\npython3 train.py",
		"train.py":  "import model",
		"model.py":  "import torch.nn as nn",
		"plain.py":  "import os",
		"driver.py": "import subprocess\nsubprocess.run(['./sum'], env={'PATH': os.environ['PATH']})",
		"argv.py":   "import subprocess, sys\nsubprocess.run(sys.argv[1:], env={})",
		"copy.py":   "import os, subprocess\nsubprocess.run(['./sum'], env={**os.environ, 'A': 'b'})",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text+"\n"), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	build := exec.Command("sh", "-c", "gcc -shared -o libmpi.so.40 -x c /dev/null && gcc -o sum sum.c -L. -Wl,--no-as-needed -l:libmpi.so.40")
	build.Dir = dir
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	getenv := func(name string) string { return map[string]string{"PATH": "/usr/bin:/bin"}[name] }
	for text, want := range map[string]string{
		"env -i ./sum": "only: env -i ./sum",
		"env - A=b timeout 9 ./sum > log.$GORUN_RANK":   "only: env -i ./sum",
		"env -i CUDA_VISIBLE_DEVICES=0 ./sum":           "only: env -i ./sum",
		"cd /; cd " + dir + "; nice env -i sh -c ./sum": "only: env -i ./sum",
		"./clean.sh ./sum":                              "only: env -i ./sum",
		"sudo -u nobody ./sum; echo done":               "only: sudo ./sum",
		"sudo --preserve-env=PATH python3 train.py":     "only: sudo train.py",
		"env -i python3 -c 'from mpi4py import MPI'":    "only: env -i python",
		"sudo apptainer exec app.sif /sum":              "only: sudo ",
		"docker pull app; docker run -u $(id -u) app":   "only: docker run ",
		"podman run -e HOME app /sum":                   "only: podman run ",

		"env -i GORUN_RANK=$GORUN_RANK ./sum":        "only: env -i ./sum",
		"env -i PMI_RANK=$PMI_RANK python3 train.py": "only: env -i train.py",
		"su - bob -c ./sum":                          "only: su ./sum",
		"runuser -l bob --command 'nice ./sum'":      "only: runuser ./sum",
		"sudo su bob -c ./sum":                       "only: sudo ./sum",
		"doas -u bob ./sum":                          "only: doas ./sum",

		"cd . && sudo ./sum || exit 1":                        "only: sudo ./sum",
		"if [ -z $A ]; then echo usage; exit; fi; sudo ./sum": "only: sudo ./sum",
		"test -d . || { echo; exit; }; RUN=sudo; $RUN ./sum":  "only: sudo ./sum",

		// A branch may not be taken.
		"RUN=; if [ -n $A ]; then RUN='sudo nsys profile'; fi; $RUN ./sum": "",
		"[ $(id -u) = 0 ] || export RUN=sudo; $RUN ./sum":                  "",
		"[ -n $A ] &&\n RUN='docker run app'; $RUN ./sum":                  "",
		"case $A in a) RUN=;; b) RUN=sudo;; esac; $RUN ./sum":              "",
		"if [ -n $A ]; then sudo ./sum; else python3 plain.py; fi":         "",
		"[ -z $A ] && exec python3 plain.py; sudo ./sum":                   "",
		"function unused { sudo ./sum; }; python3 plain.py":                "",

		// The script may set the variables again.
		"sudo sh -c '. ./saved.env; ./sum'": "",
		"sudo ./rank.sh 3":                  "",

		"./sum; env -i ./sum":   "beside: env -i ./sum",
		"python3 driver.py":     "beside: env= in driver.py ./sum",
		"python3 argv.py ./sum": "beside: env= in argv.py ./sum",

		`K=; for v in $NAMES; do K+=" $v=${!v}"; done; env -i $K ./sum`:       "",
		`K=; for v in $NAMES; do K="$K -e $v=${!v}"; done; docker run $K app`: "",
		"sudo --preserve-env=$(cat names) ./sum":                              "",
		"docker run app torchrun --nnodes 2 t.py":                             "",
		"docker compose run app":                                              "",

		"env A=b ./sum":                            "",
		"env -u LD_PRELOAD ./sum":                  "",
		"env -i hostname":                          "",
		"env -i":                                   "",
		"env -i make; ./sum":                       "",
		"env -i PMI_FD=$PMI_FD ./sum":              "",
		"env -i $KEPT ./sum":                       "",
		"su bob -c ./sum":                          "",
		"su bob -c 'ls -l; ./sum'":                 "",
		"runuser -u bob -- ./sum -l":               "",
		"sudo -E ./sum":                            "",
		"sudo nvidia-smi -pm 1; ./sum":             "",
		"sudo cp ./sum /opt":                       "",
		"sudo ldd ./sum":                           "",
		"sudo python3 plain.py":                    "",
		"./self.sh":                                "",
		"python3 copy.py":                          "",
		"docker run app nvidia-smi":                "",
		"docker run -d redis":                      "",
		"docker run builder make; ./sum":           "",
		"docker run -e RANK app":                   "",
		"n=$GORUN_LOCAL_RANK; docker run app $n":   "",
		"docker run --gpus device=$GORUN_GPUS app": "",
		"docker run --env-file <(env) app":         "",
		"docker run $OPTIONS app":                  "",
	} {
		command := Command{Program: wire.Program{Args: []string{"sh", "-c", text}}, WorkDir: dir, Getenv: getenv}
		got := ""
		if start := command.CleanStart(environ.MPI | environ.Torch); start.Libraries != 0 {
			got = fmt.Sprintf("%s: %s %s", map[bool]string{true: "only", false: "beside"}[start.IsOnlyWork], start.Wrapper, start.Program)
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
		if want != "" && !MayStartClean(command.Text("/bin/sh")) {
			t.Errorf("%s fails the quick test", text)
		}
	}
}
