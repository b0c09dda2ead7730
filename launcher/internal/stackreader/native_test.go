package stackreader

import (
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/stackreader/addrspace"
)

// euStack returns an address within each call of each thread.
func euStack(t *testing.T, pid int) map[int][]uint64 {
	command := exec.Command(testenv.Program(t, "eu-stack"), "-a", "-p", strconv.Itoa(pid))
	command.Env = []string{} // with no debuginfod server to ask
	out, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	threads, id := map[int][]uint64{}, 0
	for _, match := range regexp.MustCompile(`(?m)^TID (\d+)|^#\d+ +(0x\w+)( - 1)?`).FindAllStringSubmatch(string(out), -1) {
		address, _ := strconv.ParseUint(match[2], 0, 64)
		switch {
		case match[1] != "":
			id, _ = strconv.Atoi(match[1])
		case match[3] != "":
			threads[id] = append(threads[id], address-1)
		default:
			threads[id] = append(threads[id], address)
		}
	}
	return threads
}

func TestHeavyNativeAgreesWithEuStack(t *testing.T) {
	testenv.Heavy(t)
	tangle := []string{"rest", "handler", "tangle", "main"}
	for name, c := range map[string]struct {
		compiler, source, flags string
		calls                   []string
	}{
		"C":             {"gcc", "stuck.c", "-O2", tangle},
		"C unoptimised": {"gcc", "stuck.c", "-O0 -no-pie", tangle},
		"C static":      {"gcc", "stuck.c", "-O2 -static", tangle},
		"C stripped":    {"gcc", "stuck.c", "-O2 -s", []string{"pause", "qsort_r"}},
		"C++":           {"g++", "stuck.cpp", "-O2", []string{"mesh::Solver::exchange", "main"}},
		"Fortran":       {"gfortran", "stuck.f90", "-O0", []string{"ocean::advect", "timestep", "MAIN__", "main"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t, compile(t, c.compiler, c.source, strings.Fields(c.flags)...), "tangle")
			wantCalls(t, s.readUntil("pause", "clock_nanosleep"), c.calls...)
			tasks, _ := liveTasks(s.Process.Pid)
			for _, task := range tasks {
				eventually(func() bool { return readTask(task.pid, task.id).state == stack.Sleeping })
			}
			s.signal(syscall.SIGSTOP)
			s.await(stack.Stopped)
			space, err := addrspace.Open(s.Process.Pid)
			if err != nil {
				t.Fatal(err)
			}
			got := map[int][]uint64{}
			for _, task := range tasks {
				eventually(func() bool { return readTask(task.pid, task.id).state == stack.Stopped })
			}
			for _, found := range readNativeStacks(t.Context(), tasks, space) {
				got[found.task.id] = found.calls
				if found.err != nil && !strings.Contains(found.err.Error(), "are a guess") {
					t.Error(found.err)
				}
			}
			if diff := cmp.Diff(euStack(t, s.Process.Pid), got); diff != "" {
				t.Errorf("-eu-stack +ours:\n%s", diff)
			}
		})
	}
}

func TestNativeProgram(t *testing.T) {
	program := compile(t, "gcc", "stuck.c", "-O1")
	t.Run("identical threads are listed once", func(t *testing.T) {
		s := start(t, program, "tangle")
		if !eventually(func() bool { p := s.read(stack.Full); return len(p.Threads) == 2 && p.Threads[1].Others == 2 }) {
			t.Errorf("got %+v", s.read(stack.Full))
		}
		if p := s.read(stack.PythonOnly); p.Threads != nil || !strings.Contains(p.Missing, "no Python") {
			t.Errorf("got %+v", p)
		}
	})
	t.Run("at any instruction, the kernel's too", func(t *testing.T) {
		needSampler(t)
		s := start(t, program, "watch_clock")
		for range *reads {
			p := s.read(stack.Full)
			if p.Threads[0].Missing != errNoSample.Error() { // On an overloaded machine it may get no CPU in time.
				wantCalls(t, p, "watch_clock", "main")
			}
		}
	})
	t.Run("past assembly without a table", func(t *testing.T) {
		needSampler(t)
		if runtime.GOARCH != "amd64" {
			t.Skip("only amd64's stacks are searched")
		}
		p := start(t, program, "multiply").readUntil("kernel")
		wantCalls(t, p, "kernel", "multiply", "main")
		if !strings.Contains(p.Threads[0].Missing, "no unwind table") {
			t.Errorf("got %+v", p)
		}
	})
	t.Run("a frame pointer of 0 does not end the stack", func(t *testing.T) {
		needSampler(t)
		if runtime.GOARCH != "amd64" {
			t.Skip("the test program has only amd64 assembly")
		}
		wantCalls(t, start(t, program, "zero_frame_pointer").readUntil("inner_kernel"), "outer_kernel", "zero_frame_pointer", "main")
	})
	t.Run("the main thread has exited", func(t *testing.T) {
		s := start(t, program, "leave_main_thread")
		s.await(stack.Exiting)
		if p := s.read(stack.Full); p.State == stack.Exiting || p.Missing != "its main thread has exited" {
			t.Fatalf("got %+v", p)
		}
		wantCalls(t, s.readUntil("pause"), "rest", "worker")
	})
	t.Run("too deep", func(t *testing.T) {
		needSampler(t)
		main := start(t, program, "recurse").readUntil("spin").Threads[0]
		if len(main.Frames) != maxFrames || main.Missing != "it is more than 256 calls deep" {
			t.Errorf("got %d frames, because %q", len(main.Frames), main.Missing)
		}
	})
	t.Run("uninterruptible", func(t *testing.T) {
		s := start(t, compile(t, "gcc", "stuck.c", "-O0"), "in_vfork")
		s.await(stack.Uninterruptible)
		p := s.read(stack.Full)
		if p.State != stack.Uninterruptible {
			t.Errorf("got %+v", p)
		}
		wantCalls(t, p, "in_vfork", "main")
		_ = s.input.Close()
		s.await(stack.Exiting)
	})
	t.Run("gone", func(t *testing.T) {
		s := start(t, program, "spin")
		s.signal(syscall.SIGKILL)
		s.await(stack.Exiting)
		if p := s.read(stack.Full); p.Missing != "it has exited" {
			t.Errorf("got %+v", p)
		}
	})
	t.Run("not dumpable", func(t *testing.T) {
		if os.Getuid() == 0 {
			t.Skip("root reads any process")
		}
		if p := start(t, program, "hide").read(stack.Full); !strings.Contains(p.Missing, "does not let gorun read it") {
			t.Errorf("got %+v", p)
		}
	})
	t.Run("deleted", func(t *testing.T) {
		needSampler(t)
		s := start(t, program, "spin")
		if err := os.Remove(program); err != nil {
			t.Fatal(err)
		}
		wantCalls(t, s.readUntil("spin"), "spin", "main")
	})
}

// At -O0 every function needs its frame pointer, which the kernel does not show of a sleeping thread.
func TestSleepingThreadWithFramePointers(t *testing.T) {
	t.Parallel()
	s := start(t, compile(t, "gcc", "stuck.c", "-O0"), "after_deep_calls")
	s.await(stack.Sleeping)
	p := s.read(stack.Full)
	wantCalls(t, p, "with_buffer", "after_deep_calls", "main")
	if slices.Contains(functions(p), "finished") || p.Threads[0].Missing != "" {
		t.Errorf("got %+v", p)
	}
}

func TestRunningThreadThatCannotBeSampled(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("only amd64's stacks are watched")
	}
	forbidSamplers(t)
	for _, flag := range []string{"-O0", "-O2"} {
		program := compile(t, "gcc", "stuck.c", flag)
		s := start(t, program, "busy_wait")
		s.readUntil("progress", "poll_one", "poll_other")
		for range 10 {
			p := s.readUntil("progress", "poll_one", "poll_other", "finished")
			wantCalls(t, p, "progress", "busy_wait", "main")
			if slices.Contains(functions(p), "finished") || p.Threads[0].Missing != errNoSampler.Error() {
				t.Fatalf("%s: got %+v", flag, p)
			}
		}
		s.signal(syscall.SIGKILL)

		s = start(t, program, "yielding_wait")
		wantCalls(t, s.readUntil("sched_yield"), "sched_yield", "yield_often", "yielding_wait", "main")
		s.signal(syscall.SIGKILL)

		s = start(t, program, "busy_after_call")
		var p stack.Process
		if !eventually(func() bool { p = s.read(stack.Full); return p.Threads[0].Frames == nil }) || p.Threads[0].Missing != errNoSampler.Error() {
			t.Errorf("%s: a call that has ended is shown: %+v", flag, p)
		}
		s.signal(syscall.SIGKILL)
	}
}

// The demangler panics on this malformed C++ name. If a later version copes with it, the test needs another such name.
func TestPanicInAReaderIsReported(t *testing.T) {
	t.Parallel()
	s := start(t, compile(t, "gcc", "stuck.c", "-O1", "-Drest=_ZcvDwT_E1x"), "tangle")
	var p stack.Process
	if !eventually(func() bool {
		p = s.read(stack.Full)
		return strings.HasPrefix(p.Missing, "gorun's stack reader failed (TemplateParam ")
	}) {
		t.Fatalf("got %+v", p)
	}
	if p := s.read(stack.PythonOnly); !strings.Contains(p.Missing, "no Python") {
		t.Errorf("the next read gave %+v", p)
	}
}

func FuzzGoroutines(f *testing.F) {
	f.Add("2 @ 0x1 0x2\n#\t0x1\tmain.main+0x1c\t/proj/main.go:12\n")
	f.Fuzz(func(t *testing.T, profile string) {
		if threads := Goroutines(profile); len(threads) > strings.Count(profile, " @ ") {
			t.Errorf("got %+v", threads)
		}
	})
}

func TestGoroutines(t *testing.T) {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1)
	threads := Goroutines(profile.String())
	here := func(f stack.Frame) bool {
		return strings.HasSuffix(f.Function, "stackreader.TestGoroutines") && strings.HasSuffix(f.File, "native_test.go") && f.Line > 0
	}
	if !runsMain(threads[0]) || !slices.ContainsFunc(threads, func(t stack.Thread) bool { return slices.ContainsFunc(t.Frames, here) }) {
		t.Errorf("got %+v", threads)
	}
}
