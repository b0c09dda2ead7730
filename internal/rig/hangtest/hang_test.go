package hangtest_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// arguments runs a program on some hosts. The timeout turns a hang that gorun missed into status 124.
func arguments(t *testing.T, hosts, program string) []string {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return []string{"--no-gpu", "--timeout=1m", "--stall-warning=1s", "--host", hosts, self, asRank, program}
}

// A watcher collects gorun's output, and calls a function once that matches a pattern.
type watcher struct {
	text    strings.Builder
	pattern *regexp.Regexp
	matched func()
}

func newWatcher(pattern string, matched func()) *watcher {
	return &watcher{pattern: regexp.MustCompile(pattern), matched: sync.OnceFunc(matched)}
}

func (w *watcher) Write(p []byte) (int, error) {
	w.text.Write(p)
	if w.pattern.MatchString(w.text.String()) {
		w.matched()
	}
	return len(p), nil
}

// expect runs each program over shared memory and across hosts. The report must match its pattern.
func expect(t *testing.T, wantStatus int, patterns map[string]string) {
	t.Parallel()
	gorun := testenv.Build(t, "cmd/gorun")
	var jobs sync.WaitGroup // they mostly sleep, so they need not wait for a core each as parallel tests do
	for program, pattern := range patterns {
		for _, hosts := range []string{"a:3", "a:2,b:1"} {
			jobs.Go(func() {
				t.Run(program+"/"+hosts, func(t *testing.T) {
					cmd := exec.Command(gorun, append([]string{"--launcher=local"}, arguments(t, hosts, program)...)...)
					cmd.Dir = t.TempDir()
					out := newWatcher(pattern, func() { _ = os.Mkdir(filepath.Join(cmd.Dir, reportedMark), 0o700) })
					cmd.Stdout, cmd.Stderr = out, out
					err := cmd.Run()
					if cmd.ProcessState.ExitCode() != wantStatus || !out.pattern.MatchString(out.text.String()) {
						t.Errorf("got %v, want status %d and a match of %s in\n%s", err, wantStatus, pattern, &out.text)
					}
				})
			})
		}
	}
	jobs.Wait()
}

func TestMismatchNamesBothRanksAndCalls(t *testing.T) {
	both := func(usual, odd string) string {
		return `mismatched collectives: rank [01] on a called ` + regexp.QuoteMeta(usual) + `, but rank 2 on [ab] called ` + regexp.QuoteMeta(odd)
	}
	const sum = "Allreduce #1 (float32 x 256, Sum)"
	expect(t, 1, map[string]string{
		"call":        both("Barrier #1", "Bcast #1 (float32 x 4, root 2)"),
		"count":       both(sum, "Allreduce #1 (float32 x 1048576, Sum)"),
		"count of 0":  both(sum, "Allreduce #1 (float32 x 0, Sum)"),
		"type":        both(sum, "Allreduce #1 (int32 x 256, Sum)"),
		"operator":    both(sum, "Allreduce #1 (float32 x 256, Max)"),
		"root":        both("Bcast #1 (float32 x 4, root 0)", "Bcast #1 (float32 x 4, root 2)"),
		"silent root": both("Bcast #1 (float32 x 4, root 2)", "Bcast #1 (float32 x 4, root 0)"),
	})
}

func TestDeadlock(t *testing.T) {
	const zeroFromOne = `deadlock: rank 0 on a waits in Recv \(float32 x 1, from rank 1, tag 7\); rank 1 .*; rank 2 `
	expect(t, 1, map[string]string{
		"all receive":               zeroFromOne,
		"wrong tag":                 zeroFromOne,
		"all wait":                  `deadlock: rank 0 on a waits in Irecv .*; rank 1 .*; rank 2 `,
		"all send":                  `deadlock: rank 0 on a waits in Send \(float32 x \d+, to rank 1, tag 7\); rank 1 .*; rank 2 `,
		"wildcards":                 `deadlock: ranks 0-2 on .* wait in Recv \(float32 x 1, from any rank`,
		"two receive":               `deadlock: rank 0 on a waits in Recv [^;]*; rank 2 on . waits in Recv`,
		"skips its row":             `deadlock: ranks 1-2 on .* wait in Barrier #2; rank 0 on a waits in Allreduce #1 .*; rank 1 on a has not entered Allreduce #1 on a communicator of 2`,
		"many communicators":        `deadlock: rank 0 on a waits in Recv \(float32 x 1, from rank 1, tag 7\) on a communicator of 3; rank 1 `,
		"beside blocked goroutines": zeroFromOne,
		"receive against a barrier": `deadlock: .* in Barrier #1; rank 2 on . waits in Recv`,
		"in a part":                 `deadlock: rank 0 on a waits in Recv \(float32 x 1, from rank 2, tag 7\) on a communicator of 2; rank 2 `,
	})
}

func TestRankLeavesWhileOthersWait(t *testing.T) {
	expect(t, 1, map[string]string{
		"leaves a collective": `rank 2 on . left the job while .* in Allreduce #1`,
		"leaves a receiver":   `rank 2 on . left the job while .* in Recv`,
		"never joins":         `rank 2 on . exited without (joining|calling Init)`,
	})
}

func TestJobsThatOnlySeemToHangFinish(t *testing.T) {
	expect(t, 0, map[string]string{
		"slow":                           `ranks 0-1 wait in Allreduce #2; rank 2 on . has not entered it`,
		"stopped":                        ``,
		"computes beside a request":      ``,
		"computes beside a collective":   ``,
		"starts a collective late":       ``,
		"second goroutine":               ``,
		"root leaves first":              ``,
		"listens while it works":         ``,
		"listens while it writes":        `written`,
		"a timer sends":                  `only another goroutine or a timer of rank 2 on . could end these waits`,
		"a deadline ends the wait":       ``,
		"tests for a rank that has left": `rank 0 on a waits in Irecv \(float32 x 1, from rank 2, tag 7\); rank 2 on . is (past Close|no longer running)`,
	})
}
