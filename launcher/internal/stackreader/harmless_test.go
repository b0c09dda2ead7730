package stackreader

import (
	"io"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/launcher/internal/stack"
)

// checkTransfers reads the stacks of a C and a Python program, which check the results of their own system calls.
func checkTransfers(t *testing.T, readsOfEach int) {
	check := func(t *testing.T, s *subject) {
		withNativeFrames := 0
		for range readsOfEach {
			p := s.read(stack.Full)
			if p.State == stack.Exiting {
				break
			}
			if len(p.Threads) > 1 && len(p.Threads[1].Frames) > 0 && p.Threads[1].Frames[0].Language == stack.Native {
				withNativeFrames++
			}
		}
		_ = s.input.Close()
		if verdict, _ := io.ReadAll(s.output); string(verdict) != "intact\n" {
			t.Fatalf("after %d reads: %s", withNativeFrames, verdict)
		}
		if withNativeFrames < readsOfEach/2 {
			t.Errorf("only %d of %d reads gave the native frames of a writing thread", withNativeFrames, readsOfEach)
		}
	}
	t.Run("C", func(t *testing.T) {
		t.Parallel()
		check(t, start(t, compile(t, "gcc", "transfers.c", "-O1", "-pthread")))
	})
	t.Run("Python", func(t *testing.T) {
		t.Parallel()
		check(t, start(t, testenv.Program(t, "/usr/bin/python3"), "testdata/transfers.py"))
	})
}

func TestReadsChangeNoSystemCall(t *testing.T) { checkTransfers(t, *reads) }

func TestHeavyTenThousandReadsChangeNoSystemCall(t *testing.T) {
	testenv.Heavy(t)
	checkTransfers(t, 5000)
}

func TestHeavyReadsWithoutSamplersChangeNoSystemCall(t *testing.T) {
	testenv.Heavy(t)
	forbidSamplers(t)
	checkTransfers(t, 100)
}

func TestStoppedProcessStaysStopped(t *testing.T) {
	t.Parallel()
	s := start(t, compile(t, "gcc", "stuck.c", "-O0"), "spin")
	needSampler(t)
	s.readUntil("spin")
	s.signal(syscall.SIGSTOP)
	s.await(stack.Stopped)
	p := s.read(stack.Full)
	wantCalls(t, p, "spin", "main")
	if p.State != stack.Stopped || s.task().state != stack.Stopped {
		t.Errorf("got %+v", p)
	}
}
