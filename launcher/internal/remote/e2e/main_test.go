// Package e2e runs gorun itself on clusters with real OpenSSH servers and a real Slurm.
package e2e

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	head = testcluster.Head
	// hang is how long a command may run. It is generous because tests share the machine.
	hang = 3 * time.Minute
)

// A site is a cluster with gorun at the same path on every host.
type site struct {
	*testcluster.Cluster
	t     *testing.T
	gorun string
}

func newSite(t *testing.T, hosts ...string) *site {
	t.Parallel()
	return &site{testcluster.Start(t, hosts...), t, testenv.Build(t, "cmd/gorun")}
}

// in returns the site for a subtest's use.
func (s *site) in(t *testing.T) *site { return &site{s.Cluster, t, s.gorun} }

// write saves a file, given by a path from the home directory, and returns its full path.
func (s *site) write(name, text string) string {
	s.t.Helper()
	if !filepath.IsAbs(name) {
		name = filepath.Join(s.Home, name)
	}
	// While a test that is forking holds the file open, it cannot be run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
		s.t.Fatal(err)
	}
	return name
}

func (s *site) logins(host string) int {
	return strings.Count(s.SSHLog(s.t, host), "Accepted publickey")
}

// A result is a command that has ended.
type result struct {
	t              *testing.T
	stdout, stderr string
	state          *os.ProcessState
}

// run runs gorun on the head.
func (s *site) run(args ...string) result { return s.finish(s.Command(head, s.gorun, args...)) }

func (s *site) finish(cmd *testcluster.Cmd) result {
	s.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.Dir = &stdout, &stderr, s.Dir
	if err := cmd.Start(); err != nil {
		s.t.Fatal(err)
	}
	return s.await(cmd, &stdout, &stderr)
}

func (s *site) await(cmd *testcluster.Cmd, stdout, stderr interface{ String() string }) result {
	s.t.Helper()
	watchdog := time.AfterFunc(hang, s.Close)
	err := cmd.Wait()
	if _, failed := errors.AsType[*exec.ExitError](err); !watchdog.Stop() || err != nil && !failed {
		s.t.Fatalf("%q hung or broke: %v\n%s", cmd.Args, err, stderr)
	}
	return result{s.t, stdout.String(), stderr.String(), cmd.ProcessState}
}

// exits checks the status, and that stderr holds each phrase.
func (r result) exits(status int, phrases ...string) result {
	r.t.Helper()
	if r.state.ExitCode() != status {
		r.t.Fatalf("ended with %v, want status %d\n%s%s", r.state, status, r.stdout, r.stderr)
	}
	for _, phrase := range phrases {
		if !strings.Contains(r.stderr, phrase) {
			r.t.Errorf("stderr lacks %q:\n%s", phrase, r.stderr)
		}
	}
	return r
}

func (r result) lines() []string {
	return slices.Sorted(strings.FieldsFuncSeq(r.stdout, func(c rune) bool { return c == '\n' }))
}

// prints checks the lines of stdout, in any order.
func (r result) prints(want ...string) result {
	r.t.Helper()
	if want = slices.Sorted(slices.Values(want)); !slices.Equal(r.lines(), want) {
		r.t.Errorf("printed %q, want %q\n%s", r.lines(), want, r.stderr)
	}
	return r
}

// bothClients runs a test with the built-in client and with OpenSSH's.
func (s *site) bothClients(test func(s *site, launcher string)) {
	for _, name := range []string{"ssh", "openssh"} {
		s.t.Run(name, func(t *testing.T) { test(s.in(t), "--launcher="+name) })
	}
}
