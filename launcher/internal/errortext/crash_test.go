package errortext

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

func TestCrashFinder(t *testing.T) {
	noise := strings.Repeat("frame #1: c10::Error\n", 50)
	traceback := "Traceback (most recent call last):\n  File \"t.py\", line 9, in <module>\n    main()\n  File \"t.py\", line 4, in main\n    x = y[3]\n        ~^^^\nIndexError: out of range\n"
	exception := "  File \"t.py\", line 4, in main\n    x = y[3]\nIndexError: out of range"
	byTorch := func(text string) string {
		return "[rank1]: " + strings.ReplaceAll(strings.TrimSuffix(text, "\n"), "\n", "\n[rank1]: ")
	}
	for name, c := range map[string]struct{ stderr, want string }{
		"nothing":  {"loss 0.3\nno panic: here\n", ""},
		"python":   {"epoch 1\n" + traceback + noise, exception},
		"progress": {"\r 10%\r 20%|##" + traceback, exception},
		"torch":    {byTorch(traceback) + "\n" + noise, byTorch(exception)},
		"survived": {traceback + strings.Repeat(noise, 5), ""},
		"teardown": {traceback + "Exception ignored in: <function close>\n" + strings.ReplaceAll(traceback, "Index", "Key") + "terminate called without an active exception\n", exception},
		"c++":      {"terminate called after throwing an instance of 'E'\n  what():  bad mesh\n" + noise, "terminate called after throwing an instance of 'E'\n  what():  bad mesh"},
		"assert":   {"a: a.c:3: main: Assertion `n > 0' failed.\r\n" + noise, "a: a.c:3: main: Assertion `n > 0' failed."},
		"fortran":  {"At line 5 of file a.f90\nFortran runtime error: End of file\n" + noise, "At line 5 of file a.f90\nFortran runtime error: End of file"},
		"go": {
			"panic: no\n\ngoroutine 1 [running]:\npanic({0x1})\n\truntime/panic.go:8 +0x1\nmain.f()\n\t/a/main.go:7 +0x2\nmain.main()\n\t/a/main.go:3 +0x2\n" + strings.Repeat(noise, 100),
			"panic: no\nmain.f()\n\t/a/main.go:7 +0x2",
		},
	} {
		for _, size := range []int{1, 7, len(c.stderr)} {
			var f CrashFinder
			for part := range slices.Chunk([]byte(c.stderr), size) {
				f.Feed(part)
			}
			if got := strings.Join(f.Cause(), "\n"); got != c.want {
				t.Errorf("%s, in parts of %d: got %q, want %q", name, size, got, c.want)
			}
		}
	}
}

// These lines are from PyTorch 2.11, shortened.
func TestWatchdogTimeOutIsTheCauseOfWhatFollows(t *testing.T) {
	var finder CrashFinder
	finder.Feed([]byte(`[rank1]:[E102 ProcessGroupNCCL.cpp:689] [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=10)
terminate called after throwing an instance of 'c10::DistBackendError'
[rank1]: Traceback (most recent call last):
[rank1]:   File "/proj/ddp.py", line 91, in <module>
[rank1]: torch.distributed.DistBackendError: NCCL communicator was aborted on rank 1.
`))
	if ClassifyPeerError(finder.Cause(), nil) != wire.PeerTimedOut {
		t.Errorf("the cause is %q", finder.Cause())
	}
}

// A finder skips nothing if it is fed one line at a time.
func TestSkippedLinesChangeNothing(t *testing.T) {
	t.Parallel()
	lines := []string{
		"", "loss 0.3", "\r 10%\r 20%", "Exception ignored in: <function close>", `  File "t.py", line 4`, "    x = y[3]", "KeyError: 3",
		"main.f()", "\t/a/main.go:7", watchdogTimeout, tracebackStart, strings.Repeat("step\n", recentLines-3) + "done",
	}
	for _, p := range crashPatterns {
		lines = append(lines, p.prefix+p.contains)
	}
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(texts ...string) string { return texts[random.IntN(len(texts))] }
	for range 2000 {
		var whole, byLine CrashFinder
		for range 3 {
			var text string
			for range random.IntN(8) {
				text += pick("", "", "[rank1]: ", "a", "bar\r") + pick("ok", pick(lines...)) + pick("\n", "\n", "\r\n", "")
			}
			whole.Feed([]byte(text))
			for line := range strings.Lines(text) {
				byLine.Feed([]byte(line))
			}
			if got, want := fmt.Sprint(whole), fmt.Sprint(byLine); got != want {
				t.Fatalf("after %q:\ngot  %s\nwant %s", text, got, want)
			}
		}
	}
}

func BenchmarkCrashFinder(b *testing.B) {
	log := []byte(strings.Repeat("2026-03-04 10:11:12,345 INFO [rank 3] step 1200/50000: loss=2.3141 lr=3.0e-04 tokens/s=41234\n", 700))
	b.SetBytes(int64(len(log)))
	var f CrashFinder
	for b.Loop() {
		f.Feed(log)
	}
}
