package stackreader

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/launcher/internal/stack"
)

// forEachPython runs a test on conda's interpreters, on Debian's, and on one in a venv.
func forEachPython(t *testing.T, test func(t *testing.T, python string)) {
	for _, name := range []string{"python3.10", "python3.11", "python3.12", "python3.13", "python3.14"} {
		t.Run(name, func(t *testing.T) { test(t, testenv.Tool(t, name, "bin", "python")) })
	}
	t.Run("Debian", func(t *testing.T) { test(t, testenv.Program(t, "/usr/bin/python3")) })
	t.Run("venv", func(t *testing.T) {
		dir := t.TempDir()
		if out, err := exec.Command(testenv.Program(t, "/usr/bin/python3"), "-m", "venv", "--without-pip", "--copies", dir).CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		test(t, filepath.Join(dir, "bin", "python"))
	})
	for _, python := range filepath.SplitList(*otherPythons) {
		t.Run(python, func(t *testing.T) { test(t, python) })
	}
}

var otherPythons = flag.String("pythons", "", "further interpreters to test, as in PATH")

type pythonThread struct {
	HoldsGIL bool
	Frames   []stack.Frame
}

func pySpy(t *testing.T, pid int) map[int]pythonThread {
	out, err := exec.Command(testenv.Tool(t, "py-spy", "bin", "py-spy"), "dump", "--json", "--full-filenames", "--pid", strconv.Itoa(pid)).Output()
	var dump []struct {
		ID       int  `json:"os_thread_id"`
		HoldsGIL bool `json:"owns_gil"`
		Frames   []struct {
			Name, Filename string
			Line           int
		}
	}
	if err := errors.Join(err, json.Unmarshal(out, &dump)); err != nil {
		t.Fatalf("py-spy: %v\n%s", err, out)
	}
	threads := map[int]pythonThread{}
	for _, thread := range dump {
		own := pythonThread{HoldsGIL: thread.HoldsGIL}
		for _, f := range thread.Frames {
			if f.Filename != "__init__" { // a stub that Python's own tracebacks leave out
				own.Frames = append(own.Frames, stack.Frame{Language: stack.Python, Function: f.Name, File: f.Filename, Line: f.Line})
			}
		}
		threads[thread.ID] = own
	}
	return threads
}

// sameFrame allows for py-spy, whose line in a generator expression is not always Python's own.
func sameFrame(a, b stack.Frame) bool {
	return a.Function == b.Function && a.File == b.File && (a.Line == b.Line || a.Function == "<genexpr>")
}

// checkOwnAccount compares the threads with what the interpreter has said of them.
func checkOwnAccount(t *testing.T, path string, p stack.Process) {
	want, got := map[int][]string{}, map[int][]string{}
	text, err := os.ReadFile(path)
	if err := errors.Join(err, json.Unmarshal(text, &want)); err != nil {
		t.Fatal(err)
	}
	for _, thread := range p.Threads[1:] {
		for _, frame := range thread.Frames {
			got[thread.ID] = append(got[thread.ID], frame.Function+":"+strconv.Itoa(frame.Line))
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-Python +ours:\n%s", diff)
	}
}

func TestHeavyPythonAgreesWithPySpy(t *testing.T) {
	testenv.Heavy(t)
	forEachPython(t, func(t *testing.T, python string) {
		account := filepath.Join(t.TempDir(), "account")
		s := start(t, python, "testdata/stuck.py", "spin", account)
		eventually(func() bool { p := s.read(stack.PythonOnly); return p.Threads != nil && p.Threads[0].HoldsGIL })
		checkOwnAccount(t, account, s.read(stack.PythonOnly))
		want := pySpy(t, s.Process.Pid)
		for _, depth := range []stack.Depth{stack.PythonOnly, stack.Full} {
			got := map[int]pythonThread{}
			for _, thread := range s.read(depth).Threads {
				got[thread.ID] = pythonThread{thread.HoldsGIL, slices.DeleteFunc(thread.Frames, func(f stack.Frame) bool { return f.Language != stack.Python })}
			}
			if diff := cmp.Diff(want, got, cmp.Comparer(sameFrame)); diff != "" || len(got) != 4 || !got[s.Process.Pid].HoldsGIL {
				t.Errorf("depth %d, %d threads, -py-spy +ours:\n%s", depth, len(got), diff)
			}
		}
	})
}

func TestHeavyPythonThatNeverStandsStill(t *testing.T) {
	testenv.Heavy(t)
	forEachPython(t, func(t *testing.T, python string) {
		s, torn := start(t, python, "testdata/stuck.py", "churn"), 0
		for range *reads {
			p := s.read(stack.PythonOnly)
			if strings.Contains(p.Threads[0].Missing, "kept changing") {
				torn++
				continue
			}
			if names := strings.Join(functions(p), " "); !regexp.MustCompile(`^(<genexpr> )?(descend )*(<module> )?churn <module>$`).MatchString(names) {
				t.Fatalf("a stack that never was: %s", names)
			}
		}
		if torn > *reads/2 {
			t.Errorf("%d of %d reads were inconsistent", torn, *reads)
		}
	})
}

func TestPythonThreadHasItsNativeCall(t *testing.T) {
	s := start(t, testenv.Program(t, "/usr/bin/python3"), "-c", "import os, signal\ndef wait(): print('ready', flush=True); signal.pause()\nwait()")
	if got := functions(s.readUntil("pause")); !slices.Equal(got, []string{"pause", "wait", "<module>"}) {
		t.Errorf("got %v", got)
	}
	s.signal(syscall.SIGSTOP)
	s.await(stack.Stopped)
	p := s.read(stack.PythonOnly)
	if want := (stack.Frame{Language: stack.Python, Function: "wait", File: "<string>", Line: 2}); p.State != stack.Stopped || p.Threads[0].Frames[0] != want || p.Threads[0].HoldsGIL {
		t.Errorf("got %+v", p)
	}
}

func TestInterpreterThatCannotBeRead(t *testing.T) {
	for minor, want := range map[string]string{
		"12 -DNO_RUNTIME": "does not export _PyRuntime",
		"15":              "it runs Python 3.15, and gorun reads Python 3.10 to 3.14",
		"13":              "of an unknown kind",
		"11":              "are damaged",
	} {
		s := start(t, compile(t, "gcc", "impostor.c", strings.Fields("-rdynamic -DMINOR="+minor)...))
		if p := s.read(stack.PythonOnly); !strings.Contains(p.Missing, want) || p.Threads != nil {
			t.Errorf("3.%s: got %+v, want %q", minor, p, want)
		}
		if p := s.readUntil("pause"); !strings.Contains(p.Missing, want) {
			t.Errorf("3.%s: beside native frames, got %q, want %q", minor, p.Missing, want)
		}
	}
}

// abandon leaves the state of a thread that has exited, while the main thread waits outside Python code.
const abandon = `
import ctypes, os, threading, time, _thread
libc = ctypes.CDLL(None)
def abandoned(): started.set(); libc.pthread_exit(None)
started = threading.Event()
_thread.start_new_thread(abandoned, ())
started.wait()
while len(os.listdir("/proc/self/task")) > 1: time.sleep(0.001)
print("ready", flush=True); libc.pause()
`

func TestPythonThreadOfUnknownIDIsListedApart(t *testing.T) {
	t.Parallel()
	p := start(t, testenv.Program(t, "/usr/bin/python3"), "-c", abandon).read(stack.PythonOnly)
	if len(p.Threads) != 2 || p.Threads[0].ID != p.PID || p.Threads[1].ID != 0 || p.Threads[1].Frames[0].Function != "abandoned" {
		t.Errorf("got %+v", p)
	}
}

// Some versions leave the parent's thread id in the state of the thread that forked.
func TestHeavyForkedPythonHasItsMainThread(t *testing.T) {
	testenv.Heavy(t)
	const script = `
import os, sys
def child(): print("ready", os.getpid(), sep="\n", flush=True); sys.stdin.read()
os.wait() if os.fork() else child()
`
	forEachPython(t, func(t *testing.T, python string) {
		line, _ := start(t, python, "-c", script).output.ReadString('\n')
		pid, _ := strconv.Atoi(strings.TrimSpace(line))
		p := Read(t.Context(), pid, stack.PythonOnly)
		wantCalls(t, p, "child", "<module>")
		if p.Threads[0].ID != pid {
			t.Errorf("got %+v", p)
		}
	})
}

func TestHeavySignalIsPendingUntilItsHandlerBegins(t *testing.T) {
	testenv.Heavy(t)
	const program = `import os, signal, time
def handle(*_):
    print("handling", flush=True)
    time.sleep(1000)
signal.signal(signal.SIGTERM, handle)
os.system("echo ready; cat")`
	forEachPython(t, func(t *testing.T, python string) {
		s := start(t, python, "-c", program)
		isPending := func() bool { return s.read(stack.PythonOnly).SignalPending }
		if isPending() {
			t.Error("a signal is pending before any was sent")
		}
		s.signal(syscall.SIGTERM)
		if !eventually(isPending) {
			t.Error("the signal is not pending")
		}
		_ = s.input.Close()
		if line, _ := s.output.ReadString('\n'); line != "handling\n" || isPending() {
			t.Errorf("it printed %q, and the signal is pending: %v", line, isPending())
		}
	})
}
