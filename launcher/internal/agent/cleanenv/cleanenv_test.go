package cleanenv

import (
	"bufio"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/environ"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// program maps the files that its arguments name, says that it is ready, and waits. With the argument "hide" it hides
// itself as another user's process is hidden. With $RETITLE it first writes over its variables, as setproctitle does.
// Under the name sudo it hides itself too, and runs its arguments without any variable, unless the first is -E.
const program = `#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>
int main(int argc, char **argv, char **env) {
  int isSudo = !strcmp(argv[0], "./sudo"), keeps = isSudo && !strcmp(argv[1], "-E");
  if (isSudo || argc > 1 && !strcmp(argv[1], "hide")) prctl(PR_SET_DUMPABLE, 0);
  if (isSudo && !fork()) {
    if (!keeps) clearenv();
    execvp(argv[1 + keeps], argv + 1 + keeps);
  }
  for (int i = 1; i < argc; i++) mmap(NULL, 1, PROT_READ, MAP_SHARED, open(argv[i], O_RDONLY), 0);
  if (getenv("RETITLE")) for (; *env; env++) memset(*env, 0, strlen(*env));
  write(1, "\n", 1);
  pause();
}
#ifdef STATIC_MPI
const char *name = "MPI_Comm_rank", *variable = "PMI_FD";
#endif
`

func buildPrograms(t *testing.T) (dir string) {
	t.Helper()
	dir = t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "p.c"), []byte(program), 0o600); err != nil {
		t.Fatal(err)
	}
	build := exec.Command("sh", "-c", `gcc -o plain p.c && gcc -s -DSTATIC_MPI -o static p.c && for name in mpi cuda; do
		gcc -shared -o lib$name.so.1 -x c /dev/null && gcc -o $name p.c -L. -Wl,--no-as-needed,-rpath,"$PWD" -l:lib$name.so.1 || exit
		done; cp cuda nvidia-smi && for name in docker sudo python3; do cp plain $name; done && mkdir mpi4py && touch nvidiactl mpi4py/MPI.so`)
	build.Dir = dir
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return dir
}

// startRank runs a shell's text as a rank, and returns once all its programs are ready. The rank's reports are added to got.
func startRank(t *testing.T, dir, text string, got *[]wire.CleanStart) *Rank {
	t.Helper()
	shell := exec.Command("sh", "-c", text)
	shell.Dir, shell.SysProcAttr = dir, &syscall.SysProcAttr{Setpgid: true}
	shell.Env = []string{"GORUN_RANK=0", "RANK=0", "PMI_FD=9", "CUDA_VISIBLE_DEVICES=1"}
	pipe, _ := shell.StdoutPipe()
	if err := shell.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = syscall.Kill(-shell.Process.Pid, syscall.SIGKILL)
		_ = shell.Wait()
	})
	ready := bufio.NewScanner(pipe)
	for range strings.Count(text, "./") {
		if !ready.Scan() {
			t.Fatal("a program did not start")
		}
	}
	no := func() bool { return false }
	return &Rank{
		Needs: environ.AllLibraries, Command: code.Command{WorkDir: dir, Getenv: os.Getenv},
		PID: func() int { return shell.Process.Pid }, HasJoined: no, ranksHaveMet: no,
		Report: func(start wire.CleanStart) { *got = append(*got, start) },
	}
}

// lookAsUser takes a look on a thread that has given up its capabilities, since nothing is hidden from root.
func lookAsUser(t *testing.T, r *Rank) {
	t.Helper()
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // the thread ends with the goroutine
		err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0])
		r.look(proctree.Scan())
		done <- err
	}()
	if err := <-done; err != nil {
		t.Fatal(err)
	}
}

func TestWhatALookFinds(t *testing.T) {
	t.Parallel()
	dir := buildPrograms(t)
	for text, want := range map[string]string{
		"env -i ./mpi":                                               "job of one rank",
		"env -i ./static":                                            "job of one rank",
		"env -i ./mpi & ./cuda":                                      "job of one rank",
		"env -i ./mpi & ./mpi":                                       "job of one rank",
		"env -i GORUN_RANK=0 PMI_RANK=0 ./mpi":                       "job of one rank",
		"env -i ./python3 libmpi.so.1 mpi4py/MPI.so":                 "job of one rank",
		"env -i CUDA_VISIBLE_DEVICES=0 ./mpi libcuda.so.1 nvidiactl": "job of one rank",
		"env -i sh -c 'RETITLE=1 ./mpi; true'":                       "job of one rank",
		"./sudo sh -c 'true && ./mpi hide'":                          "job of one rank",
		"env -i GORUN_RANK=0 ./cuda nvidiactl":                       "any GPU",
		"./docker run --gpus all app":                                "any GPU",
		"./plain & ./docker run --gpus device=1 app":                 "the same container",

		"./mpi":                                "",
		"./static":                             "",
		"./mpi hide":                           "",
		"./sudo -E sh -c 'true && ./mpi hide'": "",
		"./sudo ./plain hide":                  "",
		"RETITLE=1 ./mpi":                      "",
		"./docker run --gpus all -e CUDA_VISIBLE_DEVICES app": "",
		"env -i ./plain":                                 "",
		"env -i ./cuda":                                  "", // as after importing PyTorch, which also loads MPI in some builds
		"env -i ./python3 libmpi.so.1":                   "",
		"env -i ./nvidia-smi nvidiactl":                  "",
		"env -i PMIX_NAMESPACE=job ./mpi":                "",
		"env -i CUDA_VISIBLE_DEVICES=0 ./cuda nvidiactl": "",
	} {
		t.Run(text, func(t *testing.T) {
			var got []wire.CleanStart
			r := startRank(t, dir, text, &got)
			if strings.Contains(text, "hide") {
				lookAsUser(t, r)
			} else {
				r.look(proctree.Scan())
			}
			r.Exited()
			if (want == "") != (got == nil) || got != nil && !strings.Contains(got[0].Text, want) {
				t.Errorf("got %+v, want %q", got, want)
			}
		})
	}
}

func TestWhatIsReportedWhen(t *testing.T) {
	t.Parallel()
	dir := buildPrograms(t)
	var got []wire.CleanStart
	want := func(when string, states ...wire.CleanStartState) {
		t.Helper()
		if !slices.EqualFunc(got, states, func(start wire.CleanStart, state wire.CleanStartState) bool { return start.State == state }) {
			t.Errorf("%s: got %+v, want the states %v", when, got, states)
		}
		got = nil
	}
	startRank(t, dir, "exec env -i ./mpi", &got).look(proctree.Scan())
	want("in the first process", wire.CannotJoin)

	r := startRank(t, dir, "unset CUDA_VISIBLE_DEVICES; exec ./mpi nvidiactl", &got)
	r.look(proctree.Scan())
	want("in a first process that opens its GPU before it calls MPI_Init")
	r.Needs = environ.CUDA
	r.look(proctree.Scan())
	want("in such a process with no job to join", wire.CannotJoin)

	r = startRank(t, dir, "env -i ./mpi; true", &got)
	r.note(sighting{program: "mpi", lost: environ.MPI})
	want("at first")
	r.warnAt = r.warnAt.Add(-2 * warnAfter)
	r.look(proctree.Scan())
	r.look(proctree.Scan())
	want("later", wire.MayYetJoin)
	r.Exited()
	want("at the exit", wire.ExitedAlone)
	r.HasJoined = func() bool { return true }
	r.Exited()
	want("after it has joined")
}

func TestAConnectionToTheRanksPortClearsThemEvenAfterItsEnd(t *testing.T) {
	t.Parallel()
	var store net.Listener
	var w *Watcher
	for tries := 0; w == nil || w.ranksHaveMet(); tries++ { // an older connection may have had the same port
		var err error
		if store, err = net.Listen("tcp", "127.0.0.1:0"); err != nil || tries == 50 {
			t.Fatalf("after %d ports that count as connected to: %v", tries, err)
		}
		defer store.Close()
		w = &Watcher{port: store.Addr().(*net.TCPAddr).Port}
	}
	conn, err := net.Dial("tcp", store.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	_ = conn.Close()
	if !w.ranksHaveMet() {
		t.Error("the connection was not found")
	}
}

// A process seems to have no variables while it starts another program.
func TestProcessThatKeepsStartingProgramsIsNotSuspected(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	build := exec.Command("gcc", "-no-pie", "-o", filepath.Join(dir, "again"), "-x", "c", "-")
	build.Stdin = strings.NewReader(`#include <unistd.h>
const char *name = "MPI_Comm_rank", *variable = "PMI_FD";
int main(int argc, char **argv) {
  if (argc == 1) write(1, "\n", 1);
  execl(argv[0], argv[0], "again", NULL);
}`)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	var got []wire.CleanStart
	r := startRank(t, dir, "exec ./again", &got)
	for range 500 {
		r.look(proctree.Scan())
	}
	if got != nil {
		t.Errorf("got %+v", got)
	}
}
