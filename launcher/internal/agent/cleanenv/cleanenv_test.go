package cleanenv

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/environ"
)

// program maps the files that its arguments name, says that it is ready, and waits.
// With $RETITLE it first writes over its variables, as setproctitle does.
const program = `#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
int main(int argc, char **argv, char **env) {
  for (int i = 1; i < argc; i++) mmap(NULL, 1, PROT_READ, MAP_SHARED, open(argv[i], O_RDONLY), 0);
  if (getenv("RETITLE")) for (; *env; env++) memset(*env, 0, strlen(*env));
  write(1, "\n", 1);
  pause();
}
`

func TestWhatALookFinds(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "p.c"), []byte(program), 0o600); err != nil {
		t.Fatal(err)
	}
	build := exec.Command("sh", "-c", `gcc -o plain p.c && for name in mpi cuda; do
		gcc -shared -o lib$name.so.1 -x c /dev/null && gcc -o $name p.c -L. -Wl,--no-as-needed,-rpath,"$PWD" -l:lib$name.so.1 || exit
		done; cp cuda nvidia-smi && cp plain docker && cp mpi python3 && mkdir mpi4py && touch nvidiactl mpi4py/MPI.so`)
	build.Dir = dir
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for text, want := range map[string]string{
		"env -i ./mpi":                                               "job of one rank",
		"env -i ./mpi & ./plain":                                     "job of one rank",
		"env -i CUDA_VISIBLE_DEVICES=0 ./mpi":                        "job of one rank",
		"env -i ./python3 mpi4py/MPI.so":                             "job of one rank",
		"env -i CUDA_VISIBLE_DEVICES=0 ./mpi libcuda.so.1 nvidiactl": "job of one rank",
		"env -i A=b ./cuda nvidiactl":                                "any GPU",
		"./docker run --gpus all app":                                "any GPU",

		"./mpi":                            "",
		"RETITLE=1 ./mpi":                  "",
		"./docker run --gpus device=1 app": "",
		"./docker run --gpus all -e CUDA_VISIBLE_DEVICES app": "",
		"env -i ./plain":                                 "",
		"env -i ./cuda":                                  "", // as after importing PyTorch, which also loads MPI in some builds
		"env -i ./python3":                               "",
		"env -i ./nvidia-smi nvidiactl":                  "",
		"env -i PMIX_RANK=0 ./mpi":                       "",
		"env -i CUDA_VISIBLE_DEVICES=0 ./cuda nvidiactl": "",
		"env -i ./mpi & ./cuda":                          "",
	} {
		t.Run(text, func(t *testing.T) {
			shell := exec.Command("sh", "-c", text)
			shell.Dir, shell.Env, shell.SysProcAttr = dir, []string{"GORUN_RANK=0"}, &syscall.SysProcAttr{Setpgid: true}
			pipe, _ := shell.StdoutPipe()
			if err := shell.Start(); err != nil {
				t.Fatal(err)
			}
			defer func() {
				_ = syscall.Kill(-shell.Process.Pid, syscall.SIGKILL)
				_ = shell.Wait()
			}()
			ready := bufio.NewScanner(pipe)
			for range strings.Count(text, "./") {
				if !ready.Scan() {
					t.Fatal("a program did not start")
				}
			}
			got := ""
			r := &Rank{
				Needs: environ.AllLibraries, Command: code.Command{WorkDir: dir, Getenv: os.Getenv},
				PID:       func() int { return shell.Process.Pid },
				HasJoined: func() bool { return false }, Fail: func(text string) { got = text },
			}
			r.look()
			r.Exited()
			if !strings.Contains(got, want) || want == "" && got != "" {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestRankThatWorksOnIsNotFailedForAnEarlierProgram(t *testing.T) {
	t.Parallel()
	work := exec.Command("sleep", "600")
	if err := work.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() {
		_ = work.Process.Kill()
		_ = work.Wait()
	}()
	for ago, want := range map[time.Duration]bool{0: true, forgetTime: false} {
		hasFailed := false
		r := &Rank{
			Needs:     environ.AllLibraries,
			PID:       func() int { return work.Process.Pid },
			HasJoined: func() bool { return false }, Fail: func(string) { hasFailed = true },
		}
		r.suspect("started a tool")
		r.lastFound = r.lastFound.Add(-ago)
		r.look()
		r.Exited()
		if hasFailed != want {
			t.Errorf("%v after the program: failed is %v", ago, hasFailed)
		}
	}
}
