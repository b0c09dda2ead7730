// Package collectivetest runs code for several ranks inside one process, so that go test needs no launcher.
//
// Each rank is a goroutine with a real communicator, which uses the same shared memory and sockets as under gorun.
// As under gorun, the first error, a mismatch or a deadlock fails the other ranks' calls instead of leaving them waiting.
// Unlike there, the ranks share the process's variables.
package collectivetest

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/collective/internal/inprocess"
)

// Run calls rank on each of size ranks of one host, waits for them all, and fails the test with the first error.
func Run(t testing.TB, size int, rank func(c *collective.Comm) error) {
	t.Helper()
	RunHosts(t, make([]int, max(size, 0)), rank)
}

// RunHosts is like [Run], with rank i on the pretend host hostOf[i]. Hosts talk TCP over the loopback interface.
func RunHosts(t testing.TB, hostOf []int, rank func(c *collective.Comm) error) {
	t.Helper()
	if err := Do(t.Context(), hostOf, rank); err != nil {
		t.Fatal(err)
	}
}

// Do is like [RunHosts] but returns the first error, for examples and for tests that expect one.
// Ending ctx fails the ranks' calls. Each communicator is closed when rank returns.
func Do(ctx context.Context, hostOf []int, rank func(c *collective.Comm) error) error {
	if len(hostOf) == 0 {
		return errors.New("collectivetest: a job needs at least one rank")
	}
	names := slices.Compact(slices.Sorted(slices.Values(hostOf)))
	job := inprocess.Job{Config: core.DefaultConfig()}
	for _, name := range hostOf {
		host, _ := slices.BinarySearch(names, name)
		job.HostOf = append(job.HostOf, host)
	}
	return job.Run(ctx, func(c *core.Comm) error { return rank((*collective.Comm)(c)) })
}
